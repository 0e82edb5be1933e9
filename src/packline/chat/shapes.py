"""The fast path: render once for each shape of chat, and fill in the contents.

A shape is the roles, the replies that are trained, and the whitespace around each content. Real data has
few, and filling one in is far faster than the several renderings that finding the replies takes.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import itemgetter

from packline.chat.layout import Layout, Renderer
from packline.chat.template import RARE, Chat
from packline.errors import Rejected
from packline.tokenizers.base import Finder

_SLOT = re.compile(rf"{RARE}s(\d+)z")
_MAX_SHAPES = 4096
_MAX_MESSAGES = 64  # longer chats rarely share a shape, and probing one is slow
_PLAIN_PROBES = (("user", "assistant") * 2, ("system", "user", "assistant"))
_TOOL_PROBES = (*_PLAIN_PROBES, ("user", "assistant", "tool", "assistant"))
# Contents that show a rule on length, case, escaping or inner whitespace.
_LONG_CONTENT = "word " * 40_000 + "end"
_ODD_CONTENTS = ["a", "Mixed CASE 7 é 茶 🙂", "a\"b'c\\d&e%s{f}", "a  b\tc", "a\r\nb\nc\n\n\nd"]


class _Form:
    """A text with slots for contents."""

    def __init__(self, text: str) -> None:
        pieces = _SLOT.split(text)
        self.slots = [int(number) for number in pieces[1::2]]
        self._fixed = tuple(pieces[::2])
        order = [0]
        for count, slot in enumerate(self.slots, 1):
            order += [len(self._fixed) + slot, count]
        self._in_order = itemgetter(*order)

    def fill(self, cores: tuple[str, ...]) -> str:
        return "".join(self._in_order(self._fixed + cores)) if self.slots else self._fixed[0]


class Shape:
    """It is filled with cores, which are contents without the whitespace around them."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.text = _Form(layout.text)
        self._leads = [_Form(lead) for lead in layout.leads]
        self.has_fixed_leads = not any(lead.slots for lead in self._leads)

    def layout(self, filled: "Filled") -> Layout:
        _, cores, text = filled
        leads = [lead.fill(cores) for lead in self._leads]
        return Layout(text, self._layout.control_ids, self._layout.anchors, leads)


Filled = tuple[Shape, tuple[str, ...], str]  # a chat's shape, its cores and its text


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

    def fill(self, chat: Chat) -> Filled | None:
        """None if the template might treat one of the chat's contents specially."""
        roles, contents, fields, tools, skipped = chat
        if fields or tools or len(roles) > _MAX_MESSAGES:
            return None
        triggers = self._triggers_for(roles, skipped)
        if triggers is None or triggers.search("\0".join(contents)):
            return None
        filled = self._fill(roles, tuple(contents), skipped)
        # Not one of the triggers, since its first letter is in every text.
        return None if filled is None or RARE in filled[2] else filled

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

    def _fill(
        self, roles: tuple[str, ...], contents: tuple[str, ...], skipped: tuple[int, ...]
    ) -> Filled | None:
        cores = tuple(map(str.strip, contents))
        if cores == contents and all(cores):
            shape = self._shape(roles, skipped, None)
        else:
            shape = self._shape(roles, skipped, tuple(map(_with_slot, contents, cores, range(len(cores)))))
        return None if shape is None else (shape, cores, shape.text.fill(cores))

    def _build(
        self, roles: tuple[str, ...], skipped: tuple[int, ...], contents: tuple[str, ...] | None
    ) -> Shape | None:
        contents = contents or tuple(_slot(index) for index in range(len(roles)))
        try:
            shape = Shape(self._renderer.layout(Chat(roles, contents, skipped=skipped)))
        except Rejected:
            return None  # real rendering will give the reason
        wanted = [index for index, content in enumerate(contents) if content.strip()]
        return shape if sorted(shape.text.slots) == wanted else None

    def _fills_right(
        self, probes: Sequence[tuple[str, ...]], contents: Sequence[str], skipped: tuple[int, ...] = ()
    ) -> bool:
        chats = [(roles, (content,) * len(roles)) for roles in probes for content in contents]
        return all(
            self.agrees(Chat(*chat, skipped=skipped), filled)
            for chat in chats
            if (filled := self._fill(*chat, skipped))
        )

    def agrees(self, chat: Chat, filled: Filled) -> bool:
        try:
            return self._renderer.layout(chat) == filled[0].layout(filled)
        except Rejected:
            return False


def _slot(index: int) -> str:
    return f"{RARE}s{index}z"


def _with_slot(content: str, core: str, index: int) -> str:
    """Only the core becomes a slot, so the template itself decides what happens to the whitespace."""
    return content.replace(core, _slot(index), 1) if core else content
