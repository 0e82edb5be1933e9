"""Tie a rendered chat's spans to its control strings, so that they can be found among tokens."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from packline.chat.masking.holes import outside
from packline.chat.templates.base import Rendered
from packline.model.values.strings import any_of


class Anchored(NamedTuple):
    """A chat's text, with the start and end of each reply as a distance from a control string.

    tokenizers 1.0 gives no character offsets. But the k-th control string is the k-th control token. So
    edge n (a span's start or end) is stored as `anchors[n]`, the number of control strings before the edge,
    and `leads[n]`, the text from the last of those strings up to the edge:

        …<|im_start|>assistant⏎Hello<|im_end|>⏎
         └─ lead of the start ┘     └─ lead of the end

    With an odd number of edges, the last span runs to the end of the text.
    """

    text: str
    control_ids: Sequence[int]
    anchors: Sequence[int]
    leads: Sequence[str]
    # For each trained reply, whether it is a call. The last edges are then the replies' ends, as empty spans.
    # None if no reply is a call, and the spans' own ends are the replies'.
    calls: Sequence[bool] | None = None


class Controls:
    """The control tokens, as one tokenizer spells them."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids, self.pattern = ids, re.compile(any_of(ids))

    def anchor(self, text: str, spans: Iterable[Sequence[int]]) -> Anchored:
        controls = list(self.pattern.finditer(text))
        ends = [match.end() for match in controls]
        starts = [0, *(match.start() for match in controls)]
        edges = [edge for span in spans for edge in span]
        anchors = [bisect_right(ends, edge) for edge in edges]
        leads = [text[starts[anchor] : edge] for anchor, edge in zip(anchors, edges, strict=True)]
        return Anchored(text, [self.ids[match[0]] for match in controls], anchors, leads)

    def anchor_sample(self, rendered: Rendered, *, inverted: bool) -> Anchored:
        """With `inverted`, the spans mark what is not trained."""
        text, spans, ends, holes, *_ = rendered
        if holes:
            spans = sorted([*spans, *outside(holes, spans)]) if inverted else list(outside(spans, holes))
        calls = [end.is_call for end in ends]
        if not (holes or inverted or any(calls)):
            return self.anchor(text, spans)
        return self.anchor(text, [*spans, *((end.position, end.position) for end in ends)])._replace(
            calls=calls
        )
