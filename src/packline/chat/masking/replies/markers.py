"""Copy a chat, adding a marker (a numbered word) after each of its texts.

The markers show where a template put each text, and which texts it left out:

    Hi  →  Hi①      lookup(city="Oslo")  →  lookup②(city="Oslo③")
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from packline.chat.templates.base import RARE, appears, dropped
from packline.chat.templates.jinja import Tools
from packline.chat.templates.reasoning import tagged
from packline.errors import Rejected
from packline.model.conventions.keys import TOOL_TEXTS
from packline.model.example import Message, ToolCall
from packline.model.reasons import TEMPLATE_DROPPED
from packline.model.values.json_values import map_strings

MARKER = re.compile(rf"{RARE}m(\d{{7}})z")
_WIDTH = len(RARE) + 9

_THINK_TAG = re.compile("(</?think>)")
_SUBSCHEMAS = [
    "parameters",
    "input_schema",
    "items",
    "prefixItems",
    "additionalProperties",
    "anyOf",
    "oneOf",
    "allOf",
]
_DEFINITIONS = -1  # the message number given to marks in tool definitions
_REASONING, _TEXT = "the reasoning", "the text"


class _Mark(NamedTuple):
    message: int
    what: str


class _Marks(list[_Mark]):
    def put(self, text: str, message: int, what: str) -> str:
        if not text.strip():
            return text
        self.append(_Mark(message, what))
        return with_marker(text, f"{RARE}m{len(self) - 1:07d}z")


def with_marker(text: str, marker: str) -> str:
    """Add a marker before any trailing whitespace, so that a template can still trim the text."""
    body = text.rstrip()
    return f"{body}{marker}{text[len(body) :]}"


class _Definitions(NamedTuple):
    plain: Tools
    marked: Tools
    marks: list[_Mark]
    names: list[tuple[str, str]]  # unmarked names that must be printed, each with its wording for errors


@lru_cache(16)  # most records of a dataset share their tools
def definitions(tools: str | None, *, are_marked: bool = True) -> _Definitions:
    if tools is None:
        return _Definitions(None, None, [], [])
    if not are_marked:
        return _Definitions(json.loads(tools), json.loads(tools), [], [])
    marked, marks, names = json.loads(tools), _Marks(), []
    for tool in marked:
        function = tool.get("function") or tool
        what = f"the definition of the tool {function['name']!r:.60}"
        # A name gets no marker, since templates look names up and sort by them.
        names.append((function["name"], what))
        for part, place in _described(function, what):
            names += [(name, f"the parameter {name!r:.60} in {what}") for name in _parameters(part)]
            if type(choices := part.get("enum")) is list:
                texts = (str(each) for each in choices if type(each) in (str, int))
                names += [(text, f"the choice {text!r:.60} of {place}") for text in texts]
            if type(part.get("description")) is str:
                label = place if part is function else f"the description of {place}"
                part["description"] = marks.put(part["description"], _DEFINITIONS, label)
    return _Definitions(json.loads(tools), marked, marks, names)


def _described(part: Any, what: str, place: str = "") -> Iterator[tuple[dict[str, Any], str]]:
    """Yield a function and each schema nested in it, with a phrase that locates the part for errors."""
    if type(part) is list:
        for each in part:
            yield from _described(each, what, place)
    elif type(part) is dict:
        yield part, place or what
        for name, schema in (parameters := _parameters(part)).items():
            yield from _described(schema, what, f"the parameter {name!r:.60} in {what}")
        for key in ("$defs", "definitions"):
            yield from _described(
                list(part[key].values()) if type(part.get(key)) is dict else [], what, place
            )
        for key in _SUBSCHEMAS:
            if part.get(key) is not parameters:
                yield from _described(part.get(key), what, place)


def _parameters(part: dict[str, Any]) -> dict[str, Any]:
    """Return a schema's properties. Some datasets list a function's parameters with no schema around them."""
    listed = part.get("parameters")
    if (
        type(listed) is dict
        and "properties" not in listed
        and all(type(each) is dict for each in listed.values())
    ):
        return listed
    return part["properties"] if type(part.get("properties")) is dict else {}


class MarkedChat:
    def __init__(self, messages: Sequence[Message], tools: _Definitions, *, splits_thinking: bool) -> None:
        """`splits_thinking` says that the template may take a reply apart at its think tags."""
        self.definitions = tools
        self.marks = _Marks(self.definitions.marks)
        self._splits_thinking = splits_thinking
        self.content_marks: dict[int, range] = {}  # the numbers of the marks in each message's parts
        self.mentions_a_tag = {
            n for n, each in enumerate(messages) if splits_thinking and _mentions_a_tag(each)
        }
        self.messages = [self._mark(message, index) for index, message in enumerate(messages)]

    def _mark(self, message: Message, index: int) -> Message:
        def mark_values(value: Any, what: str) -> Any:
            return map_strings(value, lambda text: self.marks.put(text, index, what), keys=False)

        def mark_content(text: str) -> str:
            if message.role != "assistant" or not self._splits_thinking:
                return self.marks.put(text, index, content)
            pieces = _THINK_TAG.split(text)
            is_opened = not message.reasoning and tagged(message.text)  # by a prompt, if not by the text
            tags = ["<think>" if is_opened else "", *pieces[1::2], ""]
            for n in range(0, len(pieces), 2):
                thinking = tags[n // 2 : n // 2 + 2] == ["<think>", "</think>"]
                pieces[n] = self.marks.put(pieces[n], index, _REASONING if thinking else content)
            return "".join(pieces)

        def mark_call(call: ToolCall) -> ToolCall:
            what = f"the call of {call.name!r:.60}"
            name = mark_values(call.name, what)
            return replace(call, name=name, arguments=mark_values(call.arguments, f"an argument of {what}"))

        content = "the result" if message.role == "tool" else _TEXT
        if message.is_plain:
            return Message(message.role, mark_content(message.text))
        marked = replace(
            message,
            content=message.content and mark_content(message.content),
            other_keys={
                key: mark_values(value, f"'{key}'") if key in TOOL_TEXTS else value
                for key, value in (message.other_keys or {}).items()
            },
            tool_calls=list(map(mark_call, message.tool_calls or [])),
            reasoning=mark_values(message.reasoning, _REASONING),
            result=mark_values(message.result, content),
        )
        first, parts = len(self.marks), list(map(mark_content, message.parts or []))
        self.content_marks[index] = range(first, len(self.marks))
        return replace(marked, parts=parts)


def _mentions_a_tag(message: Message) -> bool:
    text = message.text if message.role == "assistant" else ""
    return "</think>" in text and "<think>" not in text and not tagged(text)


class MarkedText:
    """The rendered text of a marked chat's first `count` messages, with the positions of its markers."""

    def __init__(self, chat: MarkedChat, count: int, text: str) -> None:
        self.text, self._chat, self._count = text, chat, count
        self.real = MARKER.sub("", text)
        self._matches = list(MARKER.finditer(text))
        self._ends = [match.end() for match in self._matches]
        self._numbers = [int(match[1]) for match in self._matches]
        # For each printed message: where its first marker starts, and where its last marker ends.
        self.extents: dict[int, tuple[int, int]] = {}
        found: set[int] = set()
        for number, end in zip(self._numbers, self._ends, strict=True):
            if number not in found:  # skip repeats, since a result may repeat a call's name
                found.add(number)
                message = chat.marks[number].message
                first = self.extents.get(message)
                self.extents[message] = first[0] if first else end - _WIDTH, end
        given = bisect_left(chat.marks, count, key=lambda mark: mark.message)
        self._lost = [chat.marks[number] for number in range(given) if number not in found]
        self.lost_reasoning = {index for index, what in self._lost if what == _REASONING}
        # The replies whose text beside a call is missing.
        self.lost_call_text = {n for n, what in self._lost if what == _TEXT and chat.messages[n].tool_calls}

    def require_whole(self, may_lose_call_text: Callable[[], bool]) -> None:
        """Reject the chat if the template left out anything other than reasoning."""
        # Report lost messages first: a lost call says more about a template than a lost definition.
        for index, what in sorted(self._lost, key=lambda mark: mark.message == _DEFINITIONS):
            if what != _REASONING and not (
                what == _TEXT and index in self.lost_call_text and may_lose_call_text()
            ):
                raise self._dropped(what, index)
        for name, what in self._chat.definitions.names:
            if not appears(name, self.text):
                raise self._dropped(what, _DEFINITIONS)
        for index, message in enumerate(self._chat.messages[: self._count]):
            if index in self._chat.mentions_a_tag and message.text.strip() not in self.text:
                problem = (
                    f"Message {index + 1} mentions </think>, which the template takes for a thought's end."
                )
                raise Rejected(TEMPLATE_DROPPED, problem, "Remove the tag, or start the reply with <think>.")
            around = self._around(index) if message.tool_calls else ""
            for call in message.tool_calls or []:
                for name in call.arguments:
                    if not appears(name, around):
                        raise self._dropped(f"the argument {name!r:.60} of a call", index)

    def _dropped(self, what: str, index: int) -> Rejected:
        if index != _DEFINITIONS:
            what += f" in message {index + 1} ({self._chat.messages[index].role})"
        calls = self._chat.messages[index].tool_calls or [] if index != _DEFINITIONS else []
        is_parallel = len(calls) > 1 and what.startswith("the call") and index in self.extents
        return dropped(what + ", which has several calls" * is_parallel)

    def _around(self, index: int) -> str:
        """Return a message's rendered text, extended to the nearest markers of other messages."""
        first, last = self.extents[index]
        before, later = self.marker_before(first), range(bisect_right(self._ends, last), len(self._ends))
        after = next((n for n in later if self._chat.marks[self._numbers[n]].message != index), None)
        return self.text[
            before.end() if before else 0 : None if after is None else self._ends[after] - _WIDTH
        ]

    def message_of(self, marker: re.Match[str]) -> int:
        return self._chat.marks[int(marker[1])].message

    def marker_before(self, position: int) -> re.Match[str] | None:
        count = bisect_right(self._ends, position)
        return self._matches[count - 1] if count else None

    def messages_within(self, start: int, end: int) -> set[int]:
        numbers = self._numbers[bisect_left(self._ends, start + 1) : bisect_right(self._ends, end)]
        return {self._chat.marks[number].message for number in numbers}

    def ends_of_content(self, index: int) -> list[int]:
        """Where each marked piece of a message's content ends, in the text without markers."""
        wanted, (start, end) = self._chat.content_marks[index], self.extents.get(index, (0, 0))
        inside = range(bisect_right(self._ends, start), bisect_right(self._ends, end))
        return [self.unmarked(self._ends[n]) for n in inside if self._numbers[n] in wanted]

    def unmarked(self, position: int) -> int:
        """Convert a position in the marked text to a position in the text without markers."""
        return position - _WIDTH * bisect_right(self._ends, position)
