"""Holes: the stretches of a rendered text that hold the parts of a reply that are switched off."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

from packline.chat.templates.base import Span
from packline.model.example import Message


def holes_at(message: Message, start: int) -> list[Span]:
    """The holes of a message whose parts stand unchanged in the text from `start`."""
    edges = list(accumulate(map(len, message.parts or []), initial=start))
    return [(edges[n], edges[n + 1]) for n in message.parts_off or []]


def find_holes(message: Message, text: str, ends: Sequence[int]) -> list[Span] | None:
    """Find a message's holes in a template's text, or return None if the template has rewritten a part.

    `ends` has the position in `text` at which each of the message's marked texts ends.
    """
    holes, done = [], 0
    for number, part in enumerate(message.parts or []):
        if not (core := part.strip()):
            continue
        # A part that ends with a think tag has its last marker before that tag.
        tail = len(core) - len(core.removesuffix("</think>").rstrip())
        starts = (end + tail - len(core) for end in ends)
        start = next((at for at in starts if at >= done and text.startswith(core, at)), None)
        if start is None:
            return None
        before, after = part.split(core, 1)
        done = start + len(core)
        if number in (message.parts_off or ()):
            lead = len(before) if text.endswith(before, 0, start) else 0
            holes.append((start - lead, done + (len(after) if text.startswith(after, done) else 0)))
    return holes


def outside(spans: Sequence[Span], holes: Collection[Span]) -> Iterator[Span]:
    """What is left of the spans without the holes. No two holes overlap."""
    ordered = sorted(holes)
    for start, end in spans:
        first = bisect_right(ordered, start, key=lambda hole: hole[1])
        for hole_start, hole_end in ordered[first : bisect_left(ordered, (end,))]:
            if start < hole_start:
                yield start, hole_start
            start = hole_end
        if start < end:
            yield start, end
