"""For `packline init`: choose the length of a row, and what becomes of records that are longer."""

from collections.abc import Iterator

import numpy as np

from packline.model.example import Kind
from packline.model.reasons import TOO_LONG
from packline.packing.overflow import NO_LIMIT, Limit, Overflow
from packline.preview.survey import Survey
from packline.recipe.settings import MAX_LENGTH

_SHORTEST_ROW, _TEXT_ROW = 512, 4096
_COVERED = 0.998  # the share of surveyed records that must fit. The rest of max_rejected is a margin
_FEW = 0.01  # so few records may as well be rejected
_MOST_CANDIDATES = 8


def row_length(found: Survey) -> tuple[int, str]:
    """Choose the row length, a power of two or the model's context. Returns it with its YAML comment."""
    median, longest = int(np.median(found.lengths)), max(found.lengths)
    # Make room for the longest record too, unless it is an outlier.
    needed = min(longest, 2 * int(np.quantile(found.lengths, _COVERED, method="higher")))
    length = max(_SHORTEST_ROW, 1 << (needed - 1).bit_length())
    sampled = f"{len(found.lengths):,} sampled: median {median:,}, longest {longest:,}"
    context = found.model.context
    longest_row = min(context or MAX_LENGTH, _TEXT_ROW if found.kinds == {Kind.TEXT} else MAX_LENGTH)
    if found.kinds == {Kind.TEXT} and length > longest_row:
        note = "; a longer text goes on in the next"
    else:
        note = f". The model's context is {context:,}" if context else ". Keep it within the model's context"
    return min(length, longest_row), f"tokens in a row{note}. {sampled}"


def overflow_for(found: Survey, limit: Limit, *, may_truncate: bool) -> tuple[Overflow, str] | None:
    """A better `pack.overflow` than the default, if there is one. Returns it with its YAML comment."""
    records, too_long = len(found.lengths), found.under(limit).unfit[TOO_LONG]
    if Kind.CHAT in found.kinds:
        left = found.under(limit._replace(overflow="trim")).unfit[TOO_LONG]
        are_traces = 4 * found.many_turns >= records and 2 * left <= records
        if are_traces or (2 * left < too_long and too_long > _FEW * records):
            return "trim", "a chat that is too long loses whole turns from its end"
    if may_truncate and 2 * too_long > records:
        return "truncate", "most records are longer than the model's context, and lose their ends"
    return None


def shares_kept(found: Survey, limit: Limit) -> Iterator[str]:
    """A table of what each candidate length keeps."""
    longest = max(_SHORTEST_ROW, 1 << (max(found.lengths) - 1).bit_length())
    powers = [longest >> shift for shift in range(_MOST_CANDIDATES) if longest >> shift >= _SHORTEST_ROW]
    records, tokens = len(found.lengths), found.under(limit._replace(length=NO_LIMIT)).tokens
    yield f"What each pack.length keeps of the {records:,} sampled records, with overflow: {limit.overflow}"
    yield "     length  records    whole   tokens"
    for length in sorted({*powers, limit.length}):
        outcome = found.under(limit._replace(length=length))
        kept = records - outcome.unfit.total()
        shares = kept / records, (kept - outcome.cut) / records, outcome.tokens / (tokens or 1)
        is_beyond = length > (found.model.context or length)
        note = "  in the recipe" if length == limit.length else "  past the model's context" * is_beyond
        yield f"{length:>11,}{''.join(f'{share:>9.1%}' for share in shares)}{note}"
