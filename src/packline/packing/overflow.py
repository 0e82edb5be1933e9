"""Decide how much of each sample is kept, given the length of a row."""

from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from packline.model.example import Kind
from packline.model.reasons import BAD_PAIR, NOTHING_TO_TRAIN, TOO_LONG, TRUNCATED, UNSUPPORTED
from packline.model.sample_images import SampleImages, outside_images
from packline.model.samples import Samples
from packline.model.values.arrays import Ints, rounded_up, sums
from packline.packing.pairs import are_alike, needs_a_mask, trained_span
from packline.packing.trimming import trimmed_length

Overflow = Literal["reject", "truncate", "trim", "split", "error"]

NO_LIMIT = (1 << 31) - 1  # far more tokens than the largest record has

_UNTRAINED = NOTHING_TO_TRAIN, "No token is trained. Check the replies, and their switches."
_NOT_ONE_REPLY = (
    "The trainer takes all that follows the prompt for the labelled reply, and this record has more there, "
    "such as a tool's result or a part that is switched off. End the record with its first reply."
)
_ALIKE = "The template prints both sides of the pair alike. Remove the record."
_UNMASKED = (
    "TRL trains all that follows a pair's prompt, and this one has more there than replies, such as a user's "
    "turn or a tool's result. End each side with its first reply, or set output.trainer to generic."
)


class Limit(NamedTuple):
    length: int
    label_only: int  # how many of a sample's tokens take no slot
    overflow: Overflow
    sides_apart: bool = False  # whether a pair's sides each get the whole length
    is_unmasked: bool = False  # whether the trainer stores no mask, and trains all that follows the prompt
    is_untokenized: bool = False  # if so, a record is kept whole or not at all
    multiple: int = 1  # each sample is padded to a multiple of this many slots


class Shortfall(NamedTuple):
    """A record that is rejected, or not kept whole."""

    sample: int  # one of the record's samples
    reason: str
    message: str


def slots_needed(samples: Samples, limit: Limit) -> tuple[Ints, Ints]:
    """Return the slots that each sample takes up, and the row length that each item needs."""
    # With no mask, anything printed after a reply's stop token would be trained, so it is cut off.
    slots = (trained_span(samples)[1] if limit.is_unmasked else samples.lengths) - limit.label_only
    padded, items = rounded_up(slots, limit.multiple), samples.item_offsets
    return slots, np.maximum.reduceat(padded, items[:-1]) if limit.sides_apart else sums(padded, items)


def apply_limit(samples: Samples, limit: Limit) -> tuple[Ints, list[Shortfall]]:
    """Return how many tokens of each sample are kept (0 if rejected), and the rejected or cut records."""
    if limit.is_untokenized:
        return _limit_records(samples, limit)
    kept, of_items = _limit_items(samples, limit)
    offsets, shortfalls = samples.record_offsets, []
    for record, found in groupby(of_items, lambda each: int(samples.records[each.sample])):
        own = slice(*offsets[record : record + 2].tolist())
        unfit = list(found)
        if len(kept[own]) == 1 or samples["shares_row"][unfit[0].sample]:
            shortfalls.append(unfit[0])
            continue
        if limit.overflow == "error":
            kept[own] = 0
        if kept[own].any():
            cut = sum(each.reason == TRUNCATED for each in unfit)
            shortfalls.append(
                Shortfall(unfit[-1].sample, TRUNCATED, _partly_kept(samples, own, kept, cut, limit))
            )
        else:
            shortfalls.append(unfit[0])
    return kept, shortfalls


def _limit_records(samples: Samples, limit: Limit) -> tuple[Ints, list[Shortfall]]:
    """A kept record's first sample stands for all its samples, and is given their total length."""
    offsets, kept, shortfalls = samples.record_offsets, np.zeros(len(samples), np.int64), []
    firsts, longest = offsets[:-1], np.maximum.reduceat(samples.lengths, offsets[:-1])
    kept[firsts] = sums(samples.lengths, offsets)
    is_idle = (sums(trained_span(samples)[2], offsets) == 0) & (samples["kind"][firsts] != Kind.PROMPT)
    for n in np.flatnonzero(is_idle | (longest > limit.length)).tolist():
        what = "prompt" if samples["kind"][firsts[n]] == Kind.PROMPT else "record"
        tokens = _tokens(samples, offsets[n + 1] - 1, longest[n])
        too_long = (
            TOO_LONG,
            f"The {what} has {tokens}, and pack.length is {limit.length:,}. Raise pack.length.",
        )
        shortfalls.append(Shortfall(int(firsts[n]), *(too_long if longest[n] > limit.length else _UNTRAINED)))
        kept[firsts[n]] = 0
    return kept, shortfalls


def _partly_kept(samples: Samples, own: slice, kept: Ints, cut: int, limit: Limit) -> str:
    longest = int(np.diff(samples.offsets[own.start : own.stop + 1]).max()) - limit.label_only
    tokens, whole = _tokens(samples, own.stop - 1, longest), int(np.count_nonzero(kept[own])) - cut
    return (
        f"The chat is split into samples. The longest has {tokens}, and a row holds {limit.length:,}. "
        f"Samples kept whole: {whole:,}. Cut to fit: {cut:,}."
        + " The other samples are left out, so their replies are not trained."
        * (not kept[own].all())
    )


def _tokens(samples: Samples, index: int, count: int) -> str:
    is_partial = "is_partial" in samples.per_sample and samples.per_sample["is_partial"][index].as_py()
    return f"{'over ' * bool(is_partial)}{count:,} tokens"


def _limit_items(samples: Samples, limit: Limit) -> tuple[Ints, list[Shortfall]]:
    firsts, sizes = samples.item_offsets[:-1], np.diff(samples.item_offsets)
    item, kinds = np.repeat(np.arange(len(sizes)), sizes), samples["kind"][firsts]
    slots, needed = slots_needed(samples, limit)
    too_long = (needed > limit.length) & ~((kinds == Kind.TEXT) & (limit.overflow in ("split", "trim")))
    if "is_partial" in samples.per_sample:
        too_long |= samples["is_partial"][firsts].astype(np.bool_)
    # Samples that share a row each get an equal part of it, plus whatever the other samples don't use.
    others = 0 if limit.sides_apart else needed[item] - rounded_up(slots, limit.multiple)
    allowed = (
        np.maximum(limit.length // sizes[item], limit.length - others) // limit.multiple * limit.multiple
    )
    kept = np.where(too_long[item], np.minimum(slots, allowed), slots) + limit.label_only
    kept = outside_images(samples, kept)
    is_cut = too_long & (limit.overflow == "truncate")
    if limit.overflow == "trim":
        for n in np.flatnonzero(too_long & (kinds == Kind.CHAT)).tolist():
            kept[firsts[n]] = length = trimmed_length(samples, int(firsts[n]), int(kept[firsts[n]]))
            is_cut[n] = length > 0
    trains = np.logical_and.reduceat(trained_span(samples)[0] < kept, firsts)
    alike, unmasked = np.zeros((2, len(sizes)), np.bool_)
    if Kind.PAIR in kinds:  # pairs are never mixed with other records
        alike = are_alike(samples, kept)
    if limit.is_unmasked:
        unmasked = trains & needs_a_mask(samples.take(np.arange(len(samples)), kept))

    pair = "pair's prompt, with its longer reply," if limit.sides_apart else "pair, with both sides,"
    shortfalls = []
    for n in np.flatnonzero(too_long | ~trains | alike | unmasked).tolist():
        what = {Kind.TEXT: "text", Kind.SEGMENTS: "text", Kind.CHAT: "chat", Kind.PAIR: pair}[kinds[n]]
        lengths = (
            f"The {what} has {_tokens(samples, firsts[n], needed[n])}, and a row holds {limit.length:,}."
        )
        if too_long[n] and not is_cut[n]:
            reason, message = TOO_LONG, f"{lengths} {_remedy(samples, int(firsts[n]), limit)}"
        elif too_long[n] and (alike[n] or not trains[n]):
            left = "its sides don't differ" if trains[n] else "it has no reply left"
            reason, message = NOTHING_TO_TRAIN, f"{lengths} Cut to fit, {left}."
        elif alike[n]:
            reason, message = BAD_PAIR, _ALIKE
        elif unmasked[n]:
            reason, message = (
                (BAD_PAIR, _UNMASKED) if kinds[n] == Kind.PAIR else (UNSUPPORTED, _NOT_ONE_REPLY)
            )
        elif too_long[n]:
            how = "Its last turns were dropped." if limit.overflow == "trim" else "The rest was cut."
            reason, message = TRUNCATED, f"{lengths} {how}"
        else:
            reason, message = _UNTRAINED
        shortfalls.append(Shortfall(int(firsts[n]), reason, message))
        if reason != TRUNCATED:
            kept[firsts[n] : firsts[n] + sizes[n]] = 0
    return kept, shortfalls


def _remedy(samples: Samples, index: int, limit: Limit) -> str:
    kind = samples["kind"][index]
    if kind == Kind.CHAT and limit.overflow == "trim":
        return "Not even its first trained reply fits. Raise pack.length."
    can_trim = kind == Kind.CHAT and trimmed_length(samples, index, limit.length + limit.label_only) > 0
    setting = "trim" if can_trim else "split or truncate" if kind == Kind.TEXT else "truncate"
    remedy = f"Raise pack.length, or set pack.overflow to {setting}."
    if "images" in samples.per_sample and (tokens := SampleImages.of(samples.slice(index, index + 1)).tokens):
        remedy += f" Its images take {tokens:,} tokens, which the recipe's `images` may lower."
    return remedy
