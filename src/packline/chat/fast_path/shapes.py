"""Render each shape of chat once, and fill in the chats that are proven to come out the same.

A shape is the roles, the replies that are trained, and the whitespace around each content. Real data has
few shapes, and filling one in is far faster than the several renderings needed to find the replies.

Only a content's core becomes a slot, so the template itself decides what happens to the whitespace.
"""

from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packline.chat.fast_path.grouping import CORE, cores_of, groups_of
from packline.chat.fast_path.slots import MOST_SLOTS, slot, split_at_slots
from packline.chat.fast_path.trace import Trace
from packline.chat.masking.anchors import Anchored, Controls
from packline.chat.templates.base import RARE, Template
from packline.chat.train_on import Training, context_replies
from packline.errors import Rejected
from packline.model.example import Example, Message, SplitTurns, TrainOn, trained_replies
from packline.model.example_batch import Chats
from packline.model.values.arrays import Ints, bytes_of
from packline.model.values.flags import matching
from packline.model.values.strings import Finder

_MAX_SHAPES = 4096
# Tracing a shape and filling it in take as long as rendering up to four chats in full.
FEWEST_TO_FILL = 8


class Filled(NamedTuple):
    """The rendered texts of the chats that share one shape."""

    positions: Ints  # in their batch
    shape: Anchored  # with slots for the cores
    texts: pa.Array
    leads: list[tuple[str, ...]]  # empty if no lead has a slot


class _Shape(NamedTuple):
    anchored: Anchored
    trace: Trace
    triggers: Finder


class Shapes:
    def __init__(
        self, template: Template, controls: Controls, reserved: Collection[str], split_turns: SplitTurns
    ) -> None:
        """`reserved` are the strings that must be hidden before rendering."""
        self._template, self._controls, self._split_turns = template, controls, split_turns
        self._tags = frozenset([*reserved, *template.plain_tags, *template.stops])
        self._shape = lru_cache(_MAX_SHAPES)(self._build)
        self._finder = lru_cache(_MAX_SHAPES)(self._build_finder)

    def fill(self, chats: Chats, is_plain: NDArray[np.bool_], train_on: TrainOn) -> Iterator[Filled]:
        """Fill in each chat that has only roles and strings, if its shape's trace allows its contents."""
        is_wanted = is_plain & (np.diff(chats.offsets) <= MOST_SLOTS)  # longer chats rarely share a shape
        if not is_wanted.any():
            return
        cores, has_any_of = cores_of(chats), cache(chats.containing)
        groups = groups_of(
            chats, cores, context_replies(chats, train_on), np.flatnonzero(is_wanted), FEWEST_TO_FILL
        )
        for roles, context, outlines, positions in groups:
            if shape := self._shape(roles, context, train_on, outlines):
                positions = positions[~has_any_of(shape.triggers)[positions]]
                if shape.trace.checks and len(positions):
                    columns = [
                        cores.take(chats.offsets[positions] + n).to_pylist() for n in range(len(roles))
                    ]
                    positions = positions[list(map(shape.trace.passes, zip(*columns, strict=True)))]
                if len(positions):
                    yield from _filled(shape.anchored, positions, cores, chats.offsets)

    def _build(
        self, roles: tuple[str, ...], context: tuple[int, ...], train_on: TrainOn, outlines: tuple[str, ...]
    ) -> _Shape | None:
        contents = [outline.replace(CORE, slot(index)) for index, outline in enumerate(outlines)]
        chat, trace = Example(list(map(Message, roles, contents))), Trace()
        unsplit = Training(trained_replies(roles, context, train_on), everything=train_on == "all")
        try:
            samples = self._template.render(chat, unsplit, trace)
            # With `auto`, a chat that has only contents is split only for think tags, which are triggers.
            always = unsplit._replace(split_turns="always")
            if self._split_turns == "always" and self._template.render(chat, always, trace) != samples:
                return None
        except Rejected:
            return None  # rendering each chat in full will report the reason
        anchored = self._controls.anchor_sample(samples[0], inverted=unsplit.everything)
        trace.search(anchored.text, self._tags)
        return _Shape(anchored, trace, self._finder(frozenset(trace.triggers))) if trace.is_complete else None

    def _build_finder(self, triggers: frozenset[frozenset[str]]) -> Finder:
        return Finder(self._tags.union(*triggers))


def _filled(shape: Anchored, positions: Ints, cores: pa.Array, offsets: Ints) -> Iterator[Filled]:
    def fill(form: str) -> pa.Array:
        pieces, slots = split_at_slots(form)
        columns = [pa.repeat(pieces[0], len(positions))]
        for number, piece in zip(slots, pieces[1:], strict=True):
            columns += [cores.take(offsets[positions] + number), piece]
        return pc.binary_join_element_wise(*columns, "")

    texts = fill(shape.text)
    # `RARE` is not made a trigger, because its first letters occur in almost every text.
    if RARE.encode() not in bytes_of(texts)[0].tobytes() or (is_clean := ~matching(texts, RARE)).all():
        has_slots = any(split_at_slots(lead)[1] for lead in shape.leads)
        leads = [fill(lead).to_pylist() for lead in shape.leads] if has_slots else []
        yield Filled(positions, shape, texts, list(zip(*leads, strict=True)))
    elif is_clean.any():
        yield from _filled(shape, positions[is_clean], cores, offsets)
