"""Undo formatting that a record's author applied already, which the chat template would apply again.

Whether to undo it depends on the template, so it can't be done when the record is read.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from packline.errors import Rejected
from packline.model.conventions import transcripts
from packline.model.example import MAX_TOOL_DEPTH, Example, Message, ToolCall, require_unicode
from packline.model.example_batch import Chats
from packline.model.reasons import BAD_TOOL_DATA
from packline.model.values.json_values import deeper_than
from packline.model.values.strings import Finder

_HERMES_TAGS = Finder(["<tools>", "<tool_call>", "<tool_response>"])
_TOOLS, _CALL, _RESULT = (
    re.compile(rf"<{tag}>([^<]*+(?:<(?!/?{tag}>)[^<]*+)*+)</{tag}>")
    for tag in ("tools", "tool_call", "tool_response")
)
# The sentences of Hermes's and Qwen's system prompts that explain the tags. Each template has its own.
_ABOUT_TAGS = re.compile(
    r"# Tools$|You are a function calling AI model|You may call one or more functions|.*(XML|within\s+) tags"
    r"|Don't make assumptions about what values|Here are the available tools|.*pydantic model json schema"
)
_SENTENCE = re.compile(r"(?<=[.:] )(?=[A-Z])|(?<=\n)")


def may_be_preformatted(chats: Chats) -> NDArray[np.bool_]:
    is_transcript = pc.starts_with(chats.contents, transcripts.START).to_numpy(zero_copy_only=False)
    return (chats.with_any(is_transcript) | chats.containing(_HERMES_TAGS)) & ~chats.is_text


def undone(chat: Example, *, template_takes_tools: bool) -> Example:
    """Turn a transcript into turns, and Hermes's tags into tool data. Other chats are returned unchanged."""
    chat = _with_turns(chat)
    first = chat.messages[0]
    listed = (
        "".join(_TOOLS.findall(first.text))
        if first.role in ("system", "developer") and not first.images
        else ""
    )
    if chat.tools and listed:
        names = [(tool.get("function") or tool)["name"] for tool in json.loads(chat.tools)]
        listed = listed if all(name in listed for name in names) else ""
    if not template_takes_tools:  # the tags are then the only way to show the model its tools
        return replace(chat, tools=None) if listed and chat.tools else chat

    tools = chat.tools or _tools_in(listed)
    calls = [text for each in chat.messages if each.role == "assistant" for text in _CALL.findall(each.text)]
    # Other models write the same tag around calls that are not JSON.
    is_hermes = bool(tools) and all(text.lstrip().startswith("{") for text in calls)
    messages: list[Message] = []
    for number, message in enumerate(chat.messages):
        if number == 0 and listed and is_hermes:
            messages += _without_tools(message)
        elif message.role == "assistant" and is_hermes and message.content and not message.tool_calls:
            messages.append(_with_calls(message, number))
        elif message.role == "tool" or (message.role == "user" and messages and messages[-1].tool_calls):
            messages += _unwrapped(message)
        else:
            messages.append(message)
    return chat if messages == chat.messages else replace(chat, messages=messages, tools=tools)


def _with_turns(chat: Example) -> Example:
    if chat.roles[-2:] != ("user", "assistant") or not transcripts.is_transcript(chat.messages[-2].text):
        return chat
    *earlier, prompt, reply = chat.messages
    *turns, opened = transcripts.turns_of_transcript(prompt.text)
    if opened.role != "assistant" or opened.text.strip() or prompt.images:
        return chat
    turns = [replace(each, in_prompt=each.role == "assistant") for each in turns]
    # The space after "Assistant:" belongs to the transcript's format.
    reply = replace(reply, content=reply.content and reply.content.removeprefix(" "))
    return replace(chat, messages=[*earlier, *turns, reply])


def _tools_in(listed: str) -> str | None:
    """The definitions in a <tools> block, which has a JSON list or a line for each. None if it has others."""
    for text in (listed, f"[{','.join(listed.strip().splitlines())}]"):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            tools = [
                each if "function" in each else {"type": "function", "function": each} for each in _json(text)
            ]
            if tools and all(type(each["function"]["name"]) is str for each in tools):
                return json.dumps(tools, ensure_ascii=False)
    return None


def _without_tools(system: Message) -> Iterator[Message]:
    sentences = _SENTENCE.split(_CALL.sub("", _TOOLS.sub("", system.text)))
    if text := "".join(each for each in sentences if not _ABOUT_TAGS.match(each.strip())).strip():
        yield replace(system, content=text, parts=None)


def _with_calls(reply: Message, number: int) -> Message:
    calls = []
    for text in _CALL.findall(reply.text):
        try:
            call = _json(text)
            arguments = call.get("arguments", call.get("parameters", {}))
            arguments = _json(arguments) if type(arguments) is str else arguments
            if type(call["name"]) is not str or type(arguments) is not dict:
                raise TypeError
        except (ValueError, LookupError, TypeError):
            problem = f"A <tool_call> in message {number + 1} is not JSON with a name and arguments."
            raise Rejected(BAD_TOOL_DATA, problem, "Fix it.") from None
        calls.append(ToolCall(call["name"], arguments))
    return (
        replace(reply, content=_CALL.sub("", reply.text).rstrip() or None, tool_calls=calls)
        if calls
        else reply
    )


def _unwrapped(message: Message) -> list[Message]:
    if not (results := _RESULT.findall(message.content or "")) or _RESULT.sub("", message.text).strip():
        return [message]
    return [
        replace(message, role="tool", content=text.removeprefix("\n").removesuffix("\n")) for text in results
    ]


def _json(text: str) -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError from None
    if deeper_than(value, MAX_TOOL_DEPTH):
        raise ValueError
    require_unicode(json.dumps(value, ensure_ascii=False), "The tool data")
    return value
