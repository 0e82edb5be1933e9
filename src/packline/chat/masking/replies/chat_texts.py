"""Render the first messages of one chat, as they are and with markers."""

from functools import lru_cache, partial
from typing import NamedTuple

from packline.chat.masking.replies.markers import MARKER, MarkedChat
from packline.chat.masking.replies.unmarking import Unmarking
from packline.chat.templates.base import MessageDict, Watcher
from packline.chat.templates.dialect import Dialect
from packline.chat.templates.jinja import JinjaRenderer, Tools
from packline.chat.templates.reasoning import Reasoning
from packline.chat.templates.turns import Turns
from packline.errors import Rejected
from packline.model.example import Message
from packline.model.values.strings import Finder


class Habits(NamedTuple):
    """A template, and what the probes showed of it."""

    renderer: JinjaRenderer
    dialect: Dialect
    turns: Turns
    reasoning: Reasoning
    keywords: Finder  # the strings that the template may look for in a message, such as "/nothink"


class ChatTexts:
    def __init__(
        self, habits: Habits, messages: list[Message], marked: MarkedChat, unmarking: Unmarking | None
    ) -> None:
        """Without `unmarking`, the template sees the markers. That is faster, and seldom changes its text."""
        self.habits, self.messages, self.marked, self._unmarking = habits, messages, marked, unmarking
        self._watcher: Watcher | None = unmarking.inner if unmarking else None
        self._given, self._given_marked = (
            habits.dialect.adapt(messages),
            habits.dialect.adapt(marked.messages),
        )
        # The cache must not refer to `self`, or every chat's texts would wait for the garbage collector.
        self._real = lru_cache(16)(
            partial(_render, habits.renderer, self._given, marked.definitions.plain, self._watcher)
        )

    def with_markers(self, count: int, *, prompt: bool = False) -> str:
        """The first `count` messages. Without its markers, the text equals that of the real chat."""
        real, tools = self._real(count, prompt), self.marked.definitions.marked
        text = self.habits.renderer.text(
            self._given_marked[:count], tools, prompt=prompt, watcher=self._unmarking
        )
        if MARKER.sub("", text) != real:
            raise unplaced("The template rewrites a message in a way that hides where the message ends.")
        return text

    def prompt(self, index: int) -> str | None:
        """What inference gives the model before this reply. None if the template has no such prompt."""
        if not index:  # templates print a default system prompt only once there is a message
            return None
        try:
            return self._real(index, True)
        except Rejected:  # the template may refuse a chat that ends here
            return None

    def is_printed(self, index: int) -> bool:
        """Whether leaving this message out changes the text. That shows a message that has no marker."""
        after = next(
            (n for n in range(index, len(self.messages)) if self.messages[n].role != "tool"),
            len(self.messages),
        )
        without, tools = self._given[:index] + self._given[index + 1 : after], self.marked.definitions.plain
        try:
            return self.habits.renderer.text(without, tools, watcher=self._watcher) != self._real(
                after, False
            )
        except Rejected:
            return True

    def search(self, text: str, strings: frozenset[str]) -> None:
        """Tell the watcher that the result depends on where these strings are in this text."""
        if self._watcher:
            self._watcher.search(text, strings)


def _render(
    renderer: JinjaRenderer,
    messages: list[MessageDict],
    tools: Tools,
    watcher: Watcher | None,
    count: int,
    prompt: bool,
) -> str:
    return renderer.text(messages[:count], tools, prompt=prompt, watcher=watcher)


def unplaced(why: str) -> Rejected:
    return Rejected("reply_not_found", f"{why} So it is not certain which tokens to train.")
