"""Give messages to a template in the forms that it reads.

Templates disagree on these, and most print nothing, or Python's spelling, for a form that they don't know.
Each habit is probed when a chat first needs it. Where a template reads what the record has, it gets that.
"""

import json
import re
from collections.abc import Sequence
from functools import cache, cached_property

from packline.chat.templates.base import REASONING_KEYS, Message, content_as_text
from packline.chat.templates.jinja import JinjaRenderer
from packline.chat.templates.probes import CALL, QUESTION, REPLY, RESULT, TOOLS, say, word
from packline.errors import Rejected


class Dialect:
    def __init__(self, renderer: JinjaRenderer) -> None:
        self._renderer = renderer
        self._needs_parts = False
        in_parts = [each | {"content": _parts(each["content"])} for each in (QUESTION, REPLY)]
        self._needs_parts = not self._shows([QUESTION, REPLY], 1, 2) and self._shows(in_parts, 1, 2)
        self._takes_parts = cache(self._probe_parts)

    def adapt(self, messages: Sequence[Message]) -> list[Message]:
        return [self._adapt(dict(message)) for message in messages]

    def _adapt(self, message: Message) -> Message:
        if message["role"] == "developer" and not self._takes_developer:
            message["role"] = "system"
        if "result" in message and self._takes_json_results:
            message["content"] = message["result"]
        elif "parts" in message and self._takes_parts(message["role"]):
            message["content"] = _parts(*message["parts"])
        elif message["content"] is None and self._wants_no_content:
            del message["content"]
        else:
            text = content_as_text(message)
            message["content"] = _parts(text) if self._needs_parts else text
        message.pop("result", None)
        message.pop("parts", None)
        if "tool_calls" in message and self._needs_text_arguments:
            message = _with_text_arguments(message)
        for key in REASONING_KEYS:
            if key in message:  # under the names that transformers gives it
                message |= {"reasoning_content": message[key], "thinking": message[key]}
        return message

    @cached_property
    def _takes_developer(self) -> bool:
        return self._shows([say("developer", 0), QUESTION, REPLY], 0)

    @cached_property
    def _needs_text_arguments(self) -> bool:
        return not self._shows([QUESTION, CALL], 5) and self._shows([QUESTION, _with_text_arguments(CALL)], 5)

    @cached_property
    def _call(self) -> Message:
        return _with_text_arguments(CALL) if self._needs_text_arguments else CALL

    @cached_property
    def _wants_no_content(self) -> bool:
        """Whether a call with no content renders well, and otherwise than one with empty content."""
        bare = {key: value for key, value in self._call.items() if key != "content"}
        without, empty = self._text([QUESTION, bare]), self._text([QUESTION, self._call])
        spells_it = len(re.findall("None|null", without)) > len(re.findall("None|null", empty))
        # Some templates close no turn that lacks content.
        ends_alike = without.partition(word(5))[1:] == empty.partition(word(5))[1:]
        return word(5) in without and without != empty and ends_alike and not spells_it

    @cached_property
    def _takes_json_results(self) -> bool:
        results = [{"at": word(6)}, [{"at": word(6)}]]
        return all(self._shows([QUESTION, self._call, RESULT | {"content": each}], 6) for each in results)

    def _probe_parts(self, role: str) -> bool:
        chat = {
            "user": [QUESTION, REPLY],
            "assistant": [QUESTION, REPLY],
            "tool": [QUESTION, self._call, RESULT],
        }
        messages = chat.get(role) or [say(role, 0), QUESTION, REPLY]
        in_parts = [m | {"content": _parts(word(7), word(8))} if m["role"] == role else m for m in messages]
        as_json = self._text(in_parts).count('"text"') > self._text(messages).count('"text"')
        return self._shows(in_parts, 7, 8) and not as_json

    def _shows(self, messages: list[Message], *numbers: int) -> bool:
        """Whether the template prints these words, and not as part of a Python dict."""
        text = self._text(messages)
        return all(word(number) in text and f"': '{word(number)}" not in text for number in numbers)

    def _text(self, messages: list[Message]) -> str:
        if self._needs_parts:
            messages = [
                m | {"content": _parts(m["content"])} if type(m.get("content")) is str else m
                for m in messages
            ]
        try:
            return self._renderer.text(messages, TOOLS if any("tool_calls" in m for m in messages) else None)
        except Rejected:
            return ""


def _parts(*texts: str) -> list[Message]:
    return [{"type": "text", "text": text} for text in texts]


def _with_text_arguments(message: Message) -> Message:
    calls = []
    for call in message["tool_calls"]:
        text = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        calls.append(call | {"function": call["function"] | {"arguments": text}})
    return message | {"tool_calls": calls}
