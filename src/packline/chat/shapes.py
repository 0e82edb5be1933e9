"""The fast path: render once for each shape of chat, and fill in the contents.

A shape is the roles, the replies that are trained, and the whitespace around each content. Real data has
few, and filling one in is far faster than the several renderings that finding the replies takes.

Only a content's core becomes a slot, so the template itself decides what happens to the whitespace.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.chat.batch import Batch, TrainOn, skipped_replies
from packline.chat.grouping import CORE, cores_of, groups_of, outline_of, without_triggers
from packline.chat.layout import Layout, Renderer
from packline.chat.template import RARE, Chat
from packline.errors import Rejected
from packline.packing.samples import Ints
from packline.tokenizers.base import Finder

_SLOT = re.compile(rf"{RARE}s(\d+)z")
_MAX_SHAPES = 4096
_MAX_MESSAGES = 64  # longer chats rarely share a shape, and probing one is slow
_PLAIN_PROBES = (("user", "assistant") * 2, ("system", "user", "assistant"))
_TOOL_PROBES = (*_PLAIN_PROBES, ("user", "assistant", "tool", "assistant"))
# Contents that show a rule on length, case, escaping or inner whitespace.
_LONG_CONTENT = "word " * 40_000 + "end"
_ODD_CONTENTS = ["a", "Mixed CASE 7 é 茶 🙂", "a\"b'c\\d&e%s{f}", "a  b\tc", "a\r\nb\nc\n\n\nd"]


class Filled(NamedTuple):
    """Chats of one shape."""

    positions: list[int]  # in their batch
    shape: Layout  # with slots for the cores
    texts: list[str]
    leads: list[tuple[str, ...]]  # empty if no lead has a slot

    def layout(self, number: int) -> Layout:
        leads = list(self.leads[number]) if self.leads else self.shape.leads
        return Layout(self.texts[number], self.shape.control_ids, self.shape.anchors, leads)


class Shapes:
    def __init__(self, renderer: Renderer, reserved: Collection[str]) -> None:
        """`reserved` are the strings that must be hidden before rendering."""
        self._renderer = renderer
        template = renderer.template
        tags = {tag for constant in template.constants for tag in re.findall(r"<[^<>\s]+>", constant)}
        self._tags = {*reserved, *template.plain_tags, *tags}
        self._shape = lru_cache(_MAX_SHAPES)(self._build)
        self._triggers = lru_cache(2)(self._find_triggers)
        self._triggers_for = lru_cache(_MAX_SHAPES)(self._probe_roles)

    def fill(self, batch: Batch, train_on: TrainOn = "assistant") -> Iterator[Filled]:
        """All chats but those with a content that the template might treat specially."""
        is_wanted = batch.is_chat & (np.diff(batch.offsets) <= _MAX_MESSAGES)
        is_wanted[[*batch.fields, *batch.tools]] = False
        if not is_wanted.any():
            return
        cores, is_free_of = cores_of(batch), cache(partial(without_triggers, batch))
        for roles, switched_off, outlines, positions in groups_of(batch, cores, np.flatnonzero(is_wanted)):
            skipped = skipped_replies(roles, switched_off, train_on)
            if triggers := self._triggers_for(roles, skipped):
                positions = positions[is_free_of(triggers)[positions]]
                if len(positions) and (shape := self._shape(roles, skipped, outlines)):
                    yield from _filled(shape, positions, cores, batch.offsets)

    def agrees(self, chat: Chat, filled: Layout) -> bool:
        try:
            return self._renderer.layout(chat) == filled
        except Rejected:
            return False

    def _probe_roles(self, roles: tuple[str, ...], skipped: tuple[int, ...]) -> Finder | None:
        """What a chat with these roles must not contain. None if such chats are never filled in."""
        triggers = self._triggers(_TOOL_PROBES if "tool" in roles else _PLAIN_PROBES)
        if triggers is None:
            return None
        odd = [content for content in _ODD_CONTENTS if not triggers.search(content)]
        return triggers if self._fills_right([roles], odd, skipped) else None

    def _find_triggers(self, probes: Sequence[tuple[str, ...]]) -> Finder | None:
        """The template's tags, and those of its constants that it reacts to. None if it reacts to length."""
        if not self._fills_right(probes, [_LONG_CONTENT]):
            return None
        tag = Finder(self._tags)
        keywords = [
            text
            for text in self._renderer.template.constants
            if text
            and not tag.search(text)
            and not self._fills_right(probes, [text, f"{text}a", f"a{text}b", f"a{text}"])
        ]
        return Finder([*self._tags, *keywords])

    def _fills_right(
        self, probes: Sequence[tuple[str, ...]], contents: Sequence[str], skipped: tuple[int, ...] = ()
    ) -> bool:
        for roles in probes:
            for content in contents:
                if shape := self._shape(roles, skipped, (outline_of(content),) * len(roles)):
                    text, *leads = (
                        content.strip().join(_SLOT.split(each)[::2]) for each in (shape.text, *shape.leads)
                    )
                    chat = Chat(roles, [content] * len(roles), skipped=skipped)
                    if not self.agrees(chat, Layout(text, shape.control_ids, shape.anchors, leads)):
                        return False
        return True

    def _build(
        self, roles: tuple[str, ...], skipped: tuple[int, ...], outlines: tuple[str, ...]
    ) -> Layout | None:
        contents = [outline.replace(CORE, f"{RARE}s{index}z") for index, outline in enumerate(outlines)]
        try:
            shape = self._renderer.layout(Chat(roles, contents, skipped=skipped))
        except Rejected:
            return None  # real rendering will give the reason
        wanted = [index for index, outline in enumerate(outlines) if CORE in outline]
        return shape if sorted(map(int, _SLOT.findall(shape.text))) == wanted else None


def _filled(shape: Layout, positions: Ints, cores: pa.Array, offsets: Ints) -> Iterator[Filled]:
    def fill(form: str) -> list[str]:
        pieces = _SLOT.split(form)
        if len(pieces) == 1:
            return pieces * len(positions)
        pieces[1::2] = [cores.take(offsets[positions] + int(slot)) for slot in pieces[1::2]]
        return list(pc.binary_join_element_wise(*pieces, "").to_pylist())

    texts = fill(shape.text)
    # Not one of the triggers, since its first letter is in every text.
    is_clean = [RARE not in text for text in texts]
    if all(is_clean):
        has_slots = any(map(_SLOT.search, shape.leads))
        yield Filled(
            positions.tolist(),
            shape,
            texts,
            list(zip(*map(fill, shape.leads), strict=True)) if has_slots else [],
        )
    elif any(is_clean):
        yield from _filled(shape, positions[is_clean], cores, offsets)
