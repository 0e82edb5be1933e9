"""Give messages to a template in the forms that it reads.

Templates expect different forms, and most print nothing, or a Python repr, for a form that they don't know.
Each form is probed when a chat first needs it. The record's own form is kept if the template reads it.
"""

import json
import re
from collections.abc import Sequence
from functools import cache, cached_property

from packline.chat.templates.base import MessageDict
from packline.chat.templates.jinja import JinjaRenderer
from packline.chat.templates.probes import CALL, QUESTION, REPLY, RESULT, TOOLS, say, word
from packline.errors import Rejected
from packline.model.example import Message


def as_dict(message: Message) -> MessageDict:
    """The message in OpenAI's form, with its content as one string."""
    given = {"role": message.role, "content": message.text, **(message.other_keys or {})}
    if message.tool_calls:
        given["tool_calls"] = [call.as_dict() for call in message.tool_calls]
    if message.reasoning is not None:  # under the names that transformers gives it
        names = filter(None, [message.reasoning_key, "reasoning_content", "thinking"])
        given |= dict.fromkeys(names, message.reasoning)
    return given


_QUESTION, _REPLY, _CALL, _RESULT = map(as_dict, (QUESTION, REPLY, CALL, RESULT))


class Dialect:
    def __init__(self, renderer: JinjaRenderer) -> None:
        self._renderer = renderer
        self._needs_parts = False
        in_parts = [each | {"content": _parts(each["content"])} for each in (_QUESTION, _REPLY)]
        self._needs_parts = not self._shows([_QUESTION, _REPLY], 1, 2) and self._shows(in_parts, 1, 2)
        self._takes_parts = cache(self._probe_parts)

    def adapt(self, messages: Sequence[Message]) -> list[MessageDict]:
        return list(map(self._adapt, messages))

    def _adapt(self, message: Message) -> MessageDict:
        given = as_dict(message)
        if message.role == "developer" and not self._takes_developer:
            given["role"] = "system"
        if message.images:
            given["content"] = _parts(*message.parts or [])
            for image in message.images:
                given["content"][image.part] = {"type": "image"}
        elif message.result is not None and self._takes_json_results:
            given["content"] = message.result
        elif message.parts and self._takes_parts(given["role"]):
            given["content"] = _parts(*message.parts)
        elif message.content is None and self._wants_no_content:
            del given["content"]
        elif self._needs_parts:
            given["content"] = _parts(given["content"])
        return _with_text_arguments(given) if message.tool_calls and self._needs_text_arguments else given

    @cached_property
    def _takes_developer(self) -> bool:
        return self._shows([as_dict(say("developer", 0)), _QUESTION, _REPLY], 0)

    @cached_property
    def _needs_text_arguments(self) -> bool:
        return not self._shows([_QUESTION, _CALL], 5) and self._shows(
            [_QUESTION, _with_text_arguments(_CALL)], 5
        )

    @cached_property
    def _call(self) -> MessageDict:
        return _with_text_arguments(_CALL) if self._needs_text_arguments else _CALL

    @cached_property
    def _wants_no_content(self) -> bool:
        """Whether a call without a `content` key renders well, and differently from empty content."""
        bare = {key: value for key, value in self._call.items() if key != "content"}
        without, empty = self._text([_QUESTION, bare]), self._text([_QUESTION, self._call])
        prints_none = len(re.findall("None|null", without)) > len(re.findall("None|null", empty))
        # Some templates don't close a turn that has no content.
        ends_alike = without.partition(word(5))[1:] == empty.partition(word(5))[1:]
        return word(5) in without and without != empty and ends_alike and not prints_none

    @cached_property
    def _takes_json_results(self) -> bool:
        results = [{"at": word(6)}, [{"at": word(6)}]]
        return all(self._shows([_QUESTION, self._call, _RESULT | {"content": each}], 6) for each in results)

    def _probe_parts(self, role: str) -> bool:
        chat = {
            "user": [_QUESTION, _REPLY],
            "assistant": [_QUESTION, _REPLY],
            "tool": [_QUESTION, self._call, _RESULT],
        }
        messages = chat.get(role) or [as_dict(say(role, 0)), _QUESTION, _REPLY]
        in_parts = [m | {"content": _parts(word(7), word(8))} if m["role"] == role else m for m in messages]
        as_json = self._text(in_parts).count('"text"') > self._text(messages).count('"text"')
        return self._shows(in_parts, 7, 8) and not as_json

    def _shows(self, messages: list[MessageDict], *numbers: int) -> bool:
        """Whether the template prints these probe words, other than inside a Python dict's repr."""
        text = self._text(messages)
        return all(word(number) in text and f"': '{word(number)}" not in text for number in numbers)

    def _text(self, messages: list[MessageDict]) -> str:
        if self._needs_parts:
            messages = [
                m | {"content": _parts(m["content"])} if type(m.get("content")) is str else m
                for m in messages
            ]
        try:
            return self._renderer.text(messages, TOOLS if any("tool_calls" in m for m in messages) else None)
        except Rejected:
            return ""


def _parts(*texts: str) -> list[MessageDict]:
    return [{"type": "text", "text": text} for text in texts]


def _with_text_arguments(message: MessageDict) -> MessageDict:
    calls = []
    for call in message["tool_calls"]:
        text = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        calls.append(call | {"function": call["function"] | {"arguments": text}})
    return message | {"tool_calls": calls}
