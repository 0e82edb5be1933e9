"""The fast path: render once for each shape of chat, and fill in the contents.

A shape is the roles, the replies that are trained, and the whitespace around each content. Real data has
few, and filling one in is far faster than the several renderings that finding the replies takes.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from packline.chat.layout import Layout, Renderer
from packline.chat.template import RARE, Chat
from packline.errors import Rejected
from packline.tokenizers.base import any_of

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
        self.slots = [int(number) for number in _SLOT.findall(text)]
        self._format = _SLOT.sub(r"{\1}", text.replace("{", "{{").replace("}", "}}"))

    def fill(self, contents: Sequence[str]) -> str:
        return self._format.format(*contents)


class Shape:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.text = _Form(layout.text)
        self._leads = [_Form(lead) for lead in layout.leads] if _SLOT.search("".join(layout.leads)) else None

    def fill(self, contents: Sequence[str]) -> Layout:
        _, control_ids, anchors, leads, _ = self._layout
        if self._leads is not None:
            leads = [lead.fill(contents) for lead in self._leads]
        return Layout(self.text.fill(contents), control_ids, anchors, leads)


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

    def fill(self, chat: Chat) -> tuple[Shape, Layout] | None:
        """The chat's layout, or None if the template might treat one of its contents specially."""
        if chat.fields or chat.tools or len(chat.roles) > _MAX_MESSAGES:
            return None
        triggers = self._triggers_for(chat.roles, chat.skipped)
        if triggers is None or any(map(triggers.search, chat.contents)):
            return None
        filled = self._fill(chat)
        # Not one of the triggers, since a regex is far quicker while all that it seeks starts with `<`.
        return None if filled is None or RARE in filled[1].text else filled

    def _probe_roles(self, roles: tuple[str, ...], skipped: tuple[int, ...]) -> re.Pattern[str] | None:
        """What a chat with these roles must not contain. None if such chats are never filled in."""
        triggers = self._triggers(_TOOL_PROBES if "tool" in roles else _PLAIN_PROBES)
        if triggers is None:
            return None
        odd = [content for content in _ODD_CONTENTS if not triggers.search(content)]
        return triggers if self._fills_right([roles], odd, skipped) else None

    def _find_triggers(self, probes: Sequence[tuple[str, ...]]) -> re.Pattern[str] | None:
        """The template's tags, and those of its constants that it reacts to. None if it reacts to length."""
        if not self._fills_right(probes, [_LONG_CONTENT]):
            return None
        tag = re.compile(any_of(self._tags))
        keywords = [
            text
            for text in self._renderer.template.constants
            if text
            and not tag.search(text)
            and not self._fills_right(probes, [text, f"{text}a", f"a{text}b", f"a{text}"])
        ]
        return re.compile(any_of([*self._tags, *keywords]))

    def _fill(self, chat: Chat) -> tuple[Shape, Layout] | None:
        roles, contents, _, _, skipped = chat
        cores = [content.strip() for content in contents]
        if cores == contents and all(cores):
            shape = self._shape(roles, skipped, None)
        else:
            shape = self._shape(roles, skipped, tuple(map(_with_slot, contents, cores, range(len(cores)))))
        return None if shape is None else (shape, shape.fill(cores))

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
        chats = (
            Chat(roles, [content] * len(roles), skipped=skipped) for roles in probes for content in contents
        )
        return all(self.agrees(chat, filled[1]) for chat in chats if (filled := self._fill(chat)))

    def agrees(self, chat: Chat, filled: Layout) -> bool:
        try:
            return self._renderer.layout(chat) == filled
        except Rejected:
            return False


def _slot(index: int) -> str:
    return f"{RARE}s{index}z"


def _with_slot(content: str, core: str, index: int) -> str:
    """Only the core becomes a slot, so the template itself decides what happens to the whitespace."""
    return content.replace(core, _slot(index), 1) if core else content
