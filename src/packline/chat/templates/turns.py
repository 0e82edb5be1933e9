"""Learn from probes how a template opens and closes a reply."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from packline.chat.templates.jinja import Tools
from packline.chat.templates.probes import CALL, EXCHANGES, QUESTION, REPLY, RESULT, TOOLS, say, word
from packline.errors import Rejected
from packline.model.example import Message
from packline.model.reasons import TEMPLATE_DROPPED
from packline.model.values.strings import any_of


class Render(Protocol):
    def __call__(self, messages: Sequence[Message], tools: Tools = None, *, prompt: bool = False) -> str: ...


class Turns:
    stops: list[str]
    # The tags to append after a final reply or call, if only the next role's tag ends a turn, as in GLM.
    closer = call_closer = ""
    opener: str  # the generation prompt
    header: str  # the part of `opener` that comes before every reply

    def __init__(self, render: Render, tags: Sequence[str], declared: Sequence[str]) -> None:
        """`tags` are the strings that only the template may write, and `declared` the known stops."""
        self._render = render
        self.tags = re.compile(any_of(tags))
        self.pieces = re.compile(rf"{self.tags.pattern}|<[^<>\s]+>|\w+|.", re.DOTALL)
        self._learn_stops(declared)
        with suppress(Rejected):  # the template may refuse tool calls
            self._learn_call_stops()
        self.stops = list(dict.fromkeys(self.stops))
        self.stop = re.compile(any_of(self.stops))
        self._learn_header()

    def _learn_stops(self, declared: Sequence[str]) -> None:
        """Learn the stop strings from the tags that follow an earlier reply and the last reply."""
        text = self._render(EXCHANGES)
        after_first, after_last = _between(text, 2, 3), _between(text, 4)
        shared = self.tags.findall(after_last[: self.match(after_first, after_last)])
        always_prompts = text == self._render(EXCHANGES, prompt=True)
        if shared and not always_prompts:
            found = shared[-1:]
        else:
            found = self.tags.findall(after_first)[:1] + self.tags.findall(after_last)[:1]
        self.stops = [*found, *declared]
        if not self._stops_in(after_last):
            self.closer = self.call_closer = "".join(found[:1])
            for role in ("tool", "system", "assistant"):
                with suppress(Rejected):
                    text = self._render([QUESTION, REPLY, say(role, 3)])
                    self.stops += self.tags.findall(_between(text, 2, 3))[:1]

    def _learn_call_stops(self) -> None:
        """Learn a call's stop: a token of its own, such as `<|call|>`, or the tag that opens its result."""
        at_end = _between(self._render([QUESTION, CALL], TOOLS), 5)
        if not self.closer and not self._stops_in(at_end):
            self.stops += self.tags.findall(at_end)[-1:]
        to_result = _between(self._render([QUESTION, CALL, RESULT], TOOLS), 5, 6)
        brought = self.tags.findall(to_result, self.match(at_end, to_result))[:1]
        if self.closer and brought:
            self.call_closer = brought[0]
        if not self._stops_in(to_result):
            self.stops += brought

    def _stops_in(self, text: str) -> bool:
        return any(stop in text for stop in self.stops)

    def _learn_header(self) -> None:
        plain, prompted = (_between(self._render([QUESTION], prompt=on), 1) for on in (False, True))
        start = self.match(plain, prompted)
        self.opener = prompted[start:]
        self.header = self.opener[: self.match(self.opener, _between(self._render(EXCHANGES), 1)[start:])]

    def match(self, prompt: str, text: str) -> int:
        """Return the length of the prefix that `text` shares with `prompt`.

        Only whole tags and words count, or `<think>` would match the `<` of `</think>`.
        """
        if text.startswith(prompt):
            return len(prompt)
        length = 0
        for piece in self.pieces.findall(prompt):
            tag = self.tags.match(text, length)
            if not text.startswith(piece, length) or (tag and tag[0] != piece):
                break
            length += len(piece)
        return length


def _between(text: str, after: int, before: int | None = None) -> str:
    """The text from one probe word to another, or to the end."""
    _, found, rest = text.partition(word(after))
    if not found or (before is not None and word(before) not in rest):
        raise Rejected(TEMPLATE_DROPPED, "It leaves out a message, or changes their order.")
    return rest if before is None else rest.partition(word(before))[0]
