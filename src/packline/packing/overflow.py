"""Decide how much of each sample is kept, given the length of a row."""

from typing import Literal, NamedTuple

import numpy as np

from packline.model.arrays import Ints, sums
from packline.model.example import Kind
from packline.model.reasons import BAD_PAIR, NOTHING_TO_TRAIN, TOO_LONG, TRUNCATED
from packline.model.samples import Samples
from packline.packing.pairs import are_alike, needs_a_mask, trained_span

Overflow = Literal["reject", "truncate", "split", "error"]

NO_LIMIT = (1 << 31) - 1  # far more tokens than the largest record has

_ALIKE = "The template prints both sides of the pair alike. Remove the record."
_UNMASKED = (
    "TRL trains all that follows a pair's prompt, and this one has more there than replies, such as a user's "
    "turn or a tool's result. End each side with its first reply, or set output.trainer to generic."
)


class Limit(NamedTuple):
    length: int
    label_only: int  # how many of a sample's tokens take no slot
    overflow: Overflow
    sides_apart: bool = False  # whether a pair's sides each get the whole length, and have no stored mask


class Shortfall(NamedTuple):
    """An item that is rejected or truncated."""

    sample: int  # the item's first sample
    reason: str
    message: str


def slots_needed(samples: Samples, limit: Limit) -> tuple[Ints, Ints]:
    """Return the slots that each sample takes up, and the row length that each item needs."""
    if not limit.sides_apart:
        slots = samples.lengths - limit.label_only
        return slots, sums(slots, samples.item_offsets)
    # With no mask, anything printed after a reply's stop token would be trained, so it is cut off.
    slots = trained_span(samples)[1] - limit.label_only
    return slots, np.maximum.reduceat(slots, samples.item_offsets[:-1])


def apply_limit(samples: Samples, limit: Limit) -> tuple[Ints, list[Shortfall]]:
    """Return how many tokens of each sample are kept (0 if rejected), and the rejected or truncated items."""
    firsts, sizes = samples.item_offsets[:-1], np.diff(samples.item_offsets)
    item, kinds = np.repeat(np.arange(len(sizes)), sizes), samples["kind"][firsts]
    slots, needed = slots_needed(samples, limit)
    too_long = (needed > limit.length) & ~((kinds == Kind.TEXT) & (limit.overflow == "split"))
    # Samples that share a row each get an equal part of it, plus whatever the other samples don't use.
    others = 0 if limit.sides_apart else needed[item] - slots
    allowed = np.maximum(limit.length // sizes[item], limit.length - others)
    kept = np.where(too_long[item], np.minimum(slots, allowed), slots) + limit.label_only
    trains = np.logical_and.reduceat(trained_span(samples)[0] < kept, firsts)
    alike, unmasked = np.zeros((2, len(sizes)), np.bool_)
    if Kind.PAIR in kinds:  # pairs are never mixed with other records
        alike = are_alike(samples, kept)
    if limit.sides_apart:
        unmasked = trains & needs_a_mask(samples.take(np.arange(len(samples)), kept))

    pair = "pair's prompt, with its longer reply," if limit.sides_apart else "pair, with both sides,"
    shortfalls = []
    for n in np.flatnonzero(too_long | ~trains | alike | unmasked).tolist():
        what = {Kind.TEXT: "text", Kind.SEGMENTS: "text", Kind.CHAT: "chat", Kind.PAIR: pair}[kinds[n]]
        lengths = f"The {what} has {needed[n]:,} tokens, and a row holds {limit.length:,}."
        if too_long[n] and limit.overflow != "truncate":
            remedy = "split or truncate" if kinds[n] == Kind.TEXT else "truncate"
            reason, message = TOO_LONG, f"{lengths} Raise pack.length, or set pack.overflow to {remedy}."
        elif too_long[n] and (alike[n] or not trains[n]):
            left = "its sides don't differ" if trains[n] else "it has no reply left"
            reason, message = NOTHING_TO_TRAIN, f"{lengths} Cut to fit, {left}."
        elif alike[n]:
            reason, message = BAD_PAIR, _ALIKE
        elif unmasked[n]:
            reason, message = BAD_PAIR, _UNMASKED
        elif too_long[n]:
            reason, message = TRUNCATED, f"{lengths} The rest was cut."
        else:
            reason, message = NOTHING_TO_TRAIN, "No token is trained. Check the replies, and their switches."
        shortfalls.append(Shortfall(int(firsts[n]), reason, message))
        if reason != TRUNCATED:
            kept[firsts[n] : firsts[n] + sizes[n]] = 0
    return kept, shortfalls
