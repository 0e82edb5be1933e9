"""A shortcut for the messages that are exactly in OpenAI's form, as nearly all are.

It gives what the general reader in `messages.py` gives, and such a message has no unused field.
"""

import json
from types import NoneType
from typing import Any

from packline.errors import Rejected
from packline.model.example import MAX_TOOL_DEPTH, Message, ToolCall
from packline.model.values.json_values import deeper_than
from packline.sources.json_parsing import parse_json

_RESULT_KEYS, _REPLY_KEYS = (
    {"role", "content", "tool_call_id"},
    {"role", "content", "reasoning_content", "tool_calls"},
)
_CALL_KEYS = (("id", "type", "function"), ("type", "function"))


def usual_message(given: Any) -> Message | None:
    """Returns None for a message in any other form."""
    if type(given) is not dict:
        return None
    role, content, keys = given.get("role"), given.get("content"), given.keys()
    if (
        role == "tool"
        and keys == _RESULT_KEYS
        and type(content) is str
        and type(given["tool_call_id"]) is str
    ):
        return Message(role, content, other_keys={"tool_call_id": given["tool_call_id"]})
    if role != "assistant" or not {"content"} <= keys <= _REPLY_KEYS:
        return None
    listed, reasoning = given.get("tool_calls", []), given.get("reasoning_content")
    if type(listed) is not list or type(reasoning) not in (str, NoneType):
        return None
    calls = [call for each in listed if (call := _usual_call(each))]
    if len(calls) < len(listed) or not (type(content) is str or (content is None and calls)):
        return None
    return Message("assistant", content, reasoning=reasoning, tool_calls=calls or None)


def _usual_call(given: Any) -> ToolCall | None:
    if type(given) is not dict or tuple(given) not in _CALL_KEYS or given["type"] != "function":
        return None
    call_id, function = given.get("id"), given["function"]
    if (
        type(given.get("id", "")) is not str
        or type(function) is not dict
        or function.keys() != {"name", "arguments"}
    ):
        return None
    name, arguments = function["name"], function["arguments"]
    try:
        arguments = parse_json(arguments) if type(arguments) is str else arguments
    except (json.JSONDecodeError, Rejected):
        return None
    is_sound = type(name) is str and name.strip() and type(arguments) is dict
    # The general reader counts the list, the call and the function too.
    return (
        ToolCall(name, arguments, call_id)
        if is_sound and not deeper_than(arguments, MAX_TOOL_DEPTH - 3)
        else None
    )
