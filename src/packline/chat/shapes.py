"""The fast path: render once for each shape of chat, and fill in the contents.

A shape is the roles, the replies that are trained, and the whitespace around each content. Real data has
few, and filling one in is far faster than the several renderings that finding the replies takes.

A content without that whitespace is its core. Only the core becomes a slot, so the template itself decides
what happens to the whitespace.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packline.chat.batch import Batch, TrainOn, skipped_replies
from packline.chat.layout import Layout, Renderer
from packline.chat.template import RARE, Chat
from packline.errors import Rejected
from packline.packing.samples import Ints
from packline.tokenizers.base import Finder

_SLOT = re.compile(rf"{RARE}s(\d+)z")
_CORE = "x"  # stands for the core in a content's outline
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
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
    leads: list[tuple[str, ...]] | None  # None if no lead has a slot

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
        is_wanted = (np.diff(batch.offsets) <= _MAX_MESSAGES) & (_sizes(batch.roles)[batch.offsets[:-1]] > 0)
        is_wanted[[*batch.fields, *batch.tools]] = False
        if not is_wanted.any():
            return
        cores = pc.utf8_trim(batch.contents, _WHITESPACE)

        @cache
        def is_free_of(triggers: Finder) -> NDArray[np.bool_]:
            return _lack(batch, triggers)

        for roles, switched_off, outlines, positions in _by_shape(batch, cores, is_wanted):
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
                if shape := self._shape(roles, skipped, (_outline(content),) * len(roles)):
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
        contents = [outline.replace(_CORE, f"{RARE}s{index}z") for index, outline in enumerate(outlines)]
        try:
            shape = self._renderer.layout(Chat(roles, contents, skipped=skipped))
        except Rejected:
            return None  # real rendering will give the reason
        wanted = [index for index, outline in enumerate(outlines) if _CORE in outline]
        return shape if sorted(map(int, _SLOT.findall(shape.text))) == wanted else None


def _outline(content: str) -> str:
    return content.replace(core, _CORE, 1) if (core := content.strip()) else content


def _by_shape(
    batch: Batch, cores: pa.Array, is_wanted: NDArray[np.bool_]
) -> Iterator[tuple[tuple[str, ...], tuple[int, ...], tuple[str, ...], Ints]]:
    """Each shape's roles, switched-off replies and outlines, and the positions of its chats."""
    # Each message gets a code for those three, and a chat's codes are compared as one string of bytes.
    roles = batch.roles.dictionary_encode()
    codes = np.zeros((len(roles), 3), np.int32)
    codes[:, 0] = roles.indices
    for position, replies in batch.switched_off.items():
        codes[batch.offsets[position] + np.array(replies), 1] = 1
    outlines, sizes = {_CORE: 0}, _sizes(cores)
    odd = np.flatnonzero((sizes != _sizes(batch.contents)) | (sizes == 0))
    codes[odd, 2] = [
        outlines.setdefault(_outline(each), len(outlines)) for each in batch.contents.take(odd).to_pylist()
    ]
    buffers = [None, pa.py_buffer(batch.offsets * codes.strides[0]), pa.py_buffer(codes)]
    shapes = (
        pa.Array.from_buffers(pa.large_binary(), batch.size, buffers).dictionary_encode().indices.to_numpy()
    )

    wanted = np.flatnonzero(is_wanted)
    wanted = wanted[np.argsort(shapes[wanted], kind="stable")]
    role_names, outline_texts = roles.dictionary.to_pylist(), list(outlines)
    for positions in np.split(wanted, np.flatnonzero(np.diff(shapes[wanted])) + 1):
        role, is_off, outline = codes[
            batch.offsets[positions[0]] : batch.offsets[positions[0] + 1]
        ].T.tolist()
        yield (
            tuple(role_names[code] for code in role),
            tuple(index for index, flag in enumerate(is_off) if flag),
            tuple(outline_texts[code] for code in outline),
            positions,
        )


def _lack(batch: Batch, triggers: Finder) -> NDArray[np.bool_]:
    """For each chat, whether no content has a trigger. Most lack even a trigger's first byte."""
    _, edges, data = batch.contents.buffers()
    offsets = np.frombuffer(edges, np.int32, len(batch.contents) + 1, 4 * batch.contents.offset)
    text, starts_one = np.frombuffer(data, np.uint8, offsets[-1]), np.zeros(offsets[-1], np.bool_)
    for byte in {first.encode()[0] for first in triggers.firsts}:
        starts_one |= text == byte
    suspects = np.flatnonzero(np.diff(np.flatnonzero(starts_one).searchsorted(offsets)))
    has_one = np.array(
        [bool(triggers.search(each)) for each in batch.contents.take(suspects).to_pylist()], np.bool_
    )
    lack = np.ones(batch.size, np.bool_)
    lack[batch.offsets.searchsorted(suspects[has_one], side="right") - 1] = False
    return lack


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
            list(zip(*map(fill, shape.leads), strict=True)) if has_slots else None,
        )
    elif any(is_clean):
        yield from _filled(shape, positions[is_clean], cores, offsets)


def _sizes(strings: pa.Array) -> NDArray[np.int32]:
    sizes: NDArray[np.int32] = pc.binary_length(strings).to_numpy()
    return sizes
