"""The fast path: render once for each shape of chat, and fill in the contents.

A shape is the roles, with the whitespace around each content. Real data has few, and filling one in is
about twenty times faster than the several renderings that finding the replies takes.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from packline.chat.layout import Layout, Renderer
from packline.chat.template import Chat, any_of, rare_word
from packline.errors import Rejected

_STEM = rare_word("slot").title()
_SLOT = re.compile(rf"{_STEM}(\d+)Z")
_MAX_SHAPES = 4096
_PROBE_ROLES = [("user", "assistant") * 2, ("system", "user", "assistant")]
# Contents that show a rule on length, case, escaping or inner whitespace.
_ODD_CONTENTS = [
    "a",
    "7",
    "word " * 40_000 + "end",
    "Mixed CASE é 茶 🙂",
    "a\"b'c\\d&e%s{f}",
    "a  b\tc\r\nd\n\n\ne",
]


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
        _, control_ids, anchors, leads = self._layout
        if self._leads is not None:
            leads = [lead.fill(contents) for lead in self._leads]
        return Layout(self.text.fill(contents), control_ids, anchors, leads)


class Shapes:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._shape = lru_cache(_MAX_SHAPES)(self._build)
        template = renderer.template
        tags = {tag for constant in template.constants for tag in re.findall(r"<[^<>\s]+>", constant)}
        triggers = {*template.controls, *template.plain_tags, *tags}
        known = re.compile(any_of(triggers))
        for constant in template.constants:
            uses = [constant, f"{constant}a", f"a{constant}b", f"a{constant}"]
            if constant and not known.search(constant) and not all(map(self._fills_right, uses)):
                triggers.add(constant)
        self._trigger = re.compile(any_of(triggers))
        plain = [content for content in _ODD_CONTENTS if not self._trigger.search(content)]
        self._usable = all(map(self._fills_right, plain))

    def fill(self, chat: Chat) -> tuple[Shape, Layout] | None:
        """The chat's layout, or None if the template might treat one of its contents specially."""
        if not self._usable or any(map(self._trigger.search, chat.contents)):
            return None
        return self._fill(chat)

    def _fill(self, chat: Chat) -> tuple[Shape, Layout] | None:
        roles, contents = chat
        cores = [content.strip() for content in contents]
        if cores == contents and all(cores):
            shape = self._shape(roles, None)
        else:
            shape = self._shape(roles, tuple(map(_with_slot, contents, cores, range(len(cores)))))
        return None if shape is None else (shape, shape.fill(cores))

    def _build(self, roles: tuple[str, ...], contents: tuple[str, ...] | None) -> Shape | None:
        contents = contents or tuple(_slot(index) for index in range(len(roles)))
        try:
            shape = Shape(self._renderer.layout(Chat(roles, contents)))
        except Rejected:
            return None  # real rendering will give the reason
        wanted = [index for index, content in enumerate(contents) if content.strip()]
        return shape if sorted(shape.text.slots) == wanted else None

    def _fills_right(self, content: str) -> bool:
        for roles in _PROBE_ROLES:
            chat = Chat(roles, [content] * len(roles))
            filled = self._fill(chat)
            if filled is not None and not self.agrees(chat, filled[1]):
                return False
        return True

    def agrees(self, chat: Chat, filled: Layout) -> bool:
        try:
            return self._renderer.layout(chat) == filled
        except Rejected:
            return False


def _slot(index: int) -> str:
    return f"{_STEM}{index}Z"


def _with_slot(content: str, core: str, index: int) -> str:
    """Only the core becomes a slot, so the template itself decides what happens to the whitespace."""
    return content.replace(core, _slot(index), 1) if core else content
