"""Keep the records whose length in characters is within bounds."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.curation.filters.base import BatchFilter
from packline.curation.filters.messages import Messages, checked_scope, lengths_of
from packline.model.example_batch import HAS_TEXT
from packline.model.values.arrays import Ints
from packline.model.values.flags import Flags, flags_of, matching

_EXAMPLE = "such as {length: {min: 20, max: 5000}}"
_JSON_ESCAPE = r"\\ud[89ab]..\\u....|\\u....|\\."  # each stands for one character


class Length(BatchFilter):
    def settings(self, given: Any) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise ValueError(f"expected `min`, `max` or both, in characters, {_EXAMPLE}")
        if unknown := [key for key in given if key not in ("min", "max", "of")]:
            raise ValueError(f"expected `min`, `max` or `of`, not {unknown[0]!r:.40}, {_EXAMPLE}")
        least, most = given.get("min"), given.get("max")
        if least is None and most is None:
            raise ValueError(f"expected `min`, `max` or both, in characters, {_EXAMPLE}")
        for key, bound in (("min", least), ("max", most)):
            if bound is not None and (type(bound) is not int or bound < 0):
                raise ValueError(f"expected `{key}` to be a whole number of 0 or more, {_EXAMPLE}")
        if most is not None and (least or 0) > most:
            raise ValueError(f"expected `min` to be at most `max`, {_EXAMPLE}")
        return {"min": least, "max": most, "of": checked_scope(given.get("of", "record"))}

    def objections(self, examples: pa.RecordBatch, settings: Any) -> dict[int, str]:
        messages, scope = Messages(examples), settings["of"]
        least, most = settings["min"] or 0, np.inf if settings["max"] is None else settings["max"]
        if scope == "reply":
            records, lengths = messages.records, lengths_of(messages.answers)
            has_calls = flags_of(pc.greater(pc.list_value_length(messages.field("tool_calls")), 0))
            only_calls = has_calls & ~matching(messages.answers, HAS_TEXT)
            is_judged = (messages.is_chosen_reply & ~only_calls) | messages.is_document
        else:
            records = np.arange(len(examples))
            lengths = _totals(messages.records, _counted_lengths(messages, scope), len(examples))
            is_judged = np.ones(len(examples), np.bool_)
        found: dict[int, str] = {}
        for n in np.flatnonzero(is_judged & ((lengths < least) | (lengths > most))).tolist():
            place = messages.place(n).capitalize() if scope == "reply" else f"The {scope}"
            size = f"{lengths[n]:,} character" + "s" * int(lengths[n] != 1)
            bound = f"fewer than {least:,}" if lengths[n] < least else f"more than {most:,}"
            found.setdefault(int(records[n]), f"{place} has {size}, {bound}.")
        return found


def _counted_lengths(messages: Messages, scope: str) -> Ints:
    """What each message adds to the length of its record or prompt."""
    lengths = lengths_of(messages.texts)
    if scope == "prompt":
        return np.where((messages.is_user & ~messages.is_dispreferred) | messages.is_document, lengths, 0)
    calls = messages.field("tool_calls")
    each_call = lengths_of(calls.flatten().field("name")) + _json_lengths(calls.flatten().field("arguments"))
    lengths += _totals(pc.list_parent_indices(calls).to_numpy(), each_call, len(messages))
    lengths += lengths_of(messages.reasonings) + _json_lengths(messages.field("result"))
    return np.where(_is_copy(messages, lengths), 0, lengths)


def _json_lengths(texts: pa.Array) -> Ints:
    return lengths_of(pc.replace_substring_regex(texts, _JSON_ESCAPE, "."))


def _totals(owners: Ints, values: Ints, count: int) -> Ints:
    return np.bincount(owners, values, count).astype(np.int64)


def _is_copy(messages: Messages, lengths: Ints) -> Flags:
    """For each message, whether it is the rejected side's copy of the prompt that both sides share."""
    rejected = np.flatnonzero(messages.is_dispreferred)
    numbers = messages.numbers[rejected]
    chosen = messages.records.searchsorted(messages.records[rejected]) + numbers - 1
    is_same = flags_of(pc.equal(messages.texts.take(rejected), messages.texts.take(chosen)))
    differs = ~is_same | (lengths[rejected] != lengths[chosen]) | messages.is_dispreferred[chosen]
    is_last = np.append(numbers[1:] == 1, True)[: len(numbers)]
    differs |= is_last
    so_far = np.cumsum(differs)
    is_copy = np.zeros(len(messages), np.bool_)
    is_copy[rejected] = so_far == (so_far - differs)[np.arange(len(rejected)) - numbers + 1]
    return is_copy
