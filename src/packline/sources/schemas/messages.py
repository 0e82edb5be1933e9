"""Read a list of messages, in OpenAI's form or ShareGPT's."""

import json
from typing import Any

from packline.errors import Rejected
from packline.model.example import ROLES, Message
from packline.model.keys import (
    CALLS,
    MEDIA,
    REASONING,
    REASONING_BLOCKS,
    ROLE_ALIASES,
    SWITCHES,
    TOOL_TEXTS,
    UNSUPPORTED_IN_MESSAGE,
    keys_of,
    known_keys,
)
from packline.model.reasons import NO_SCHEMA
from packline.sources.schemas.base import A_TRANSFORM
from packline.sources.schemas.tools import embedded_json, read_calls

MAX_MESSAGES = 4096
ROLE_NAMED = {role: role for role in ROLES} | ROLE_ALIASES


_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_PARTS = [
    form.format(kind) for kind in ("image", "audio", "video") for form in ("{}", "{}_url", "input_{}")
]


def read_messages(given: list[Any]) -> list[Message]:
    messages = [
        Message(role, content)  # nearly all messages are this plain
        if type(each) is dict
        and len(each) == 2
        and type(content := each.get("content")) is str
        and (role := each.get("role")) in ROLES
        else _read_message(each, f"message {number}")
        for number, each in enumerate(given[: MAX_MESSAGES + 1], 1)
    ]
    check_chat(messages)
    return messages


def check_chat(messages: list[Message]) -> None:
    if len(messages) > MAX_MESSAGES:
        raise Rejected("too_large", f"The chat has over {MAX_MESSAGES:,} messages.", "Split it.")
    if "assistant" not in [message.role for message in messages]:
        raise Rejected("no_reply", "The chat has no assistant message, so there is nothing to train on.")


def role_of(message: Any) -> str | None:
    given = {} if type(message) is not dict else message if "role" in message else known_keys(message)
    name = given.get("from") if given.get("role") is None else given["role"]
    return ROLE_NAMED.get(name.strip().lower()) if type(name) is str else None


def ends_on_reply(messages: Any) -> bool:
    return type(messages) is list and bool(messages) and role_of(messages[-1]) == "assistant"


def _read_message(message: Any, place: str) -> Message:
    given = known_keys(message) if type(message) is dict else {}
    # Tables give every message every key, with null where it had none.
    fields = {key: value for key, value in given.items() if value is not None}
    if "role" not in fields and "from" not in fields:
        raise Rejected(NO_SCHEMA, f"Expected 'role' and 'content' in {place}; it has {keys_of(fields)}.")
    role, name = role_of(fields), fields.pop("role", fields.pop("from", None))
    if role is None:
        raise Rejected(
            "unknown_role", f"The role of {place} is {name!r:.60}. Use one of: {', '.join(ROLES)}."
        )
    content = fields.pop("content" if "content" in fields else "value", None)
    _refuse_other_data(fields, place)

    calls = [fields.pop(key, None) for key in CALLS]
    if name.strip().lower() == "function_call":
        calls, content = [*calls, content], None
    found = [call for each in calls if each for call in read_calls(each, place)]
    if found and role != "assistant":
        raise Rejected("bad_tool_data", f"There is a call in {place}, which is not a reply.", "Move it.")
    switches = {key: fields.pop(key) for key in SWITCHES if key in fields}
    is_on = role != "assistant" or _is_on(switches, place)
    # As in transformers, the template gets the name `reasoning` only if the record uses that name.
    reasoning_key = "reasoning" if "reasoning" in fields else None
    reasoning = _reasoning([fields.pop(key) for key in REASONING if key in fields], place)

    parts = result = None
    if content is None and (found or fields.get("function_calls")):
        pass
    elif content is None and (
        reasoning is not None or not is_on or (role == "tool" and given.keys() & {"content", "value"})
    ):
        content = ""
    elif role == "tool" and type(content) in (int, float, bool):
        content = json.dumps(content)
    elif role == "tool" and type(content) in (dict, list) and not _looks_like_parts(content):
        content, result = "", embedded_json(content, f"The result in {place}")
    elif type(content) is list:
        content, parts = "", [_part_text(part, place) for part in content] or None
    elif type(content) is not str:
        shown = "missing or null" if content is None else f"{content!r:.60}"
        remedy = ("Make it a string, or name ", A_TRANSFORM, " that does.")
        raise Rejected("bad_content", f"The content of {place} is {shown}.", remedy, field="content")
    return Message(
        role,
        content,
        parts=parts,
        result=result,
        reasoning=reasoning,
        reasoning_key=None if reasoning is None else reasoning_key,
        tool_calls=found or None,
        other_keys=fields or None,
        switched_off=not is_on,
    )


def _refuse_other_data(fields: dict[str, Any], place: str) -> None:
    """Reject a message that has media or unsupported keys. Ignoring them would train on the wrong tokens."""
    for key, value in fields.items():
        if value and key in MEDIA:
            raise media(f"'{key}' in {place}")
        if value and (key in UNSUPPORTED_IN_MESSAGE or (key in TOOL_TEXTS and type(value) is not str)):
            raise unsupported(f"'{key}' in {place}")
        if value and key in REASONING_BLOCKS and not any(fields.get(each) for each in REASONING):
            raise unsupported(f"reasoning only as '{key}' in {place}")
    for key in UNSUPPORTED_IN_MESSAGE:
        fields.pop(key, None)


def _reasoning(given: list[Any], place: str) -> str | None:
    """The message's reasoning, from the values under its reasoning keys. Non-empty values must agree."""
    texts = [text for text in given if text]
    if any(type(text) is not str or text != texts[0] for text in texts):
        raise Rejected("bad_content", f"The reasoning of {place} is not one string.", "Make it so.")
    return str(texts[0]) if texts else "" if "" in given else None


def _looks_like_parts(content: Any) -> bool:
    """Whether a tool's result is a list of content parts, rather than JSON data that happens to be a list."""
    return type(content) is list and any(
        type(part) is dict
        and (("text" in part and part.get("type") in _TEXT_PARTS) or part.get("type") in _MEDIA_PARTS)
        for part in map(known_keys, content)
    )


def _part_text(part: Any, place: str) -> str:
    text = part = known_keys(part)
    if type(part) is dict:
        if kind := next((kind for kind in _MEDIA_PARTS if part.get("type") == kind or part.get(kind)), None):
            raise media(f"a part of type '{kind}' in {place}")
        if (part.get("type") or "text") not in _TEXT_PARTS:
            raise unsupported(f"a part of type {part['type']!r:.40} in {place}")
        text = part.get("text")
    if type(text) is not str:
        raise Rejected("bad_content", f"A part of {place} has no string under 'text'. Give it one.")
    return text


def _is_on(switches: dict[str, Any], place: str) -> bool:
    values = list(switches.values())
    if any(value not in (0, 1) or value != values[0] for value in values):
        shown = " and ".join(f"{key}: {value!r:.40}" for key, value in switches.items())
        raise Rejected(
            "bad_switch",
            f"There is {shown} in {place}. A reply is trained or not, so give 1, 0, true or false.",
        )
    return all(values)


def media(what: str) -> Rejected:
    return Rejected("media", f"The record has {what}. packline reads no images, audio or video. Remove it.")


def unsupported(what: str) -> Rejected:
    return Rejected(
        "unsupported",
        f"The record has {what}, which packline can't use. Remove it, or put it in a message's text.",
    )
