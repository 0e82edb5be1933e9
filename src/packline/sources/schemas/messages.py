"""Read a list of messages, in OpenAI's form or ShareGPT's."""

import json
from typing import Any, NamedTuple

from packline.errors import Rejected, require_unicode
from packline.model.keys import MEDIA, REASONING, SWITCHES, keys_of, known_keys
from packline.model.reasons import NO_SCHEMA
from packline.sources.schemas.tools import embedded_json, read_calls

MAX_MESSAGES = 4096


_OWN_ROLES = ["user", "assistant", "system", "developer", "tool"]
ROLES = {role: role for role in _OWN_ROLES} | {
    "human": "user",
    **dict.fromkeys(["gpt", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function", "ipython"], "tool"),
}
_REASONING_BLOCKS = ["reasoning_details", "thinking_blocks"]
_TOOL_TEXT = ["function_calls", "functions", "tools", "tool_plan"]  # as in chat/template.py
# Ignoring one of these would train on other tokens than the record means.
_UNSUPPORTED = ["tool_responses", "tool_results", "train_detail", "training_detail", "parts", "result"]
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_PARTS = [
    form.format(kind) for kind in ("image", "audio", "video") for form in ("{}", "{}_url", "input_{}")
]


class Messages(NamedTuple):
    roles: list[str]
    contents: list[str]
    fields: list[dict[str, Any]] | None = None  # each message's other keys, as `chat.Chat` describes them
    switched_off: tuple[int, ...] = ()  # the replies that are only context


def read_messages(messages: list[Any]) -> Messages:
    if len(messages) > MAX_MESSAGES:
        raise Rejected("too_large", f"The chat has over {MAX_MESSAGES:,} messages. Split it.")
    roles, contents = [], []
    fields: dict[int, dict[str, Any]] = {}
    switched_off: tuple[int, ...] = ()
    for index, message in enumerate(messages):
        # Nearly all messages are this plain.
        if not (
            type(message) is dict
            and len(message) == 2
            and type(content := message.get("content")) is str
            and (role := message.get("role")) in _OWN_ROLES
        ):
            role, content, other, is_on = _read_message(message, f"message {index + 1}")
            if other:
                fields[index] = other
            if not is_on:
                switched_off += (index,)
        if not content.isascii():
            require_unicode(content, f"Message {index + 1}")
        roles.append(role)
        contents.append(content)
    if "assistant" not in roles:
        raise Rejected("no_reply", "The chat has no assistant message, so there is nothing to train on.")
    listed = [fields.get(index, {}) for index in range(len(roles))] if fields else None
    return Messages(roles, contents, listed, switched_off)


def role_of(message: Any) -> str | None:
    given = {} if type(message) is not dict else message if "role" in message else known_keys(message)
    name = given.get("from") if given.get("role") is None else given["role"]
    return ROLES.get(name.strip().lower()) if type(name) is str else None


def ends_on_reply(messages: Any) -> bool:
    return type(messages) is list and bool(messages) and role_of(messages[-1]) == "assistant"


def _read_message(message: Any, place: str) -> tuple[str, str, dict[str, Any], bool]:
    """Its role, its content if that is a string, its other keys, and whether it may be trained."""
    given = known_keys(message) if type(message) is dict else {}
    # Tables give every message every key, with null where it had none.
    fields = {key: value for key, value in given.items() if value is not None}
    if "role" not in fields and "from" not in fields:
        raise Rejected(NO_SCHEMA, f"Expected 'role' and 'content' in {place}; it has {keys_of(fields)}.")
    role, name = role_of(fields), fields.pop("role", fields.pop("from", None))
    if role is None:
        raise Rejected(
            "unknown_role", f"The role of {place} is {name!r:.60}. Use one of: {', '.join(_OWN_ROLES)}."
        )
    content = fields.pop("content" if "content" in fields else "value", None)
    _refuse_other_data(fields, place)

    calls = [fields.pop(key, None) for key in ("tool_calls", "function_call")]
    if name.strip().lower() == "function_call":
        calls, content = [*calls, content], None
    if found := [call for each in calls if each for call in read_calls(each, place)]:
        if role != "assistant":
            raise Rejected("bad_tool_data", f"There is a call in {place}, which is not a reply. Move it.")
        fields["tool_calls"] = found
    switches = {key: fields.pop(key) for key in SWITCHES if key in fields}
    is_on = role != "assistant" or _is_on(switches, place)
    fields |= (reasoning := _reasoning({key: fields.pop(key) for key in REASONING if key in fields}, place))

    if content is None and (found or fields.get("function_calls")):
        fields["content"] = None
    elif content is None and (
        reasoning or not is_on or (role == "tool" and given.keys() & {"content", "value"})
    ):
        content = ""
    elif role == "tool" and type(content) in (int, float, bool):
        content = json.dumps(content)
    elif role == "tool" and type(content) in (dict, list) and not _looks_like_parts(content):
        fields["result"] = embedded_json(content, f"The result in {place}")
    elif type(content) is list:
        fields |= {"parts": [_part_text(part, place) for part in content]} if content else {}
    elif type(content) is not str:
        shown = "missing or null" if content is None else f"{content!r:.60}"
        raise Rejected(
            "bad_content",
            f"The content of {place} is {shown}. Make it a string, or name a `transform` that does.",
        )
    return role, content if type(content) is str else "", fields, is_on


def _refuse_other_data(fields: dict[str, Any], place: str) -> None:
    for key, value in fields.items():
        if value and key in MEDIA:
            raise media(f"'{key}' in {place}")
        if value and (key in _UNSUPPORTED or (key in _TOOL_TEXT and type(value) is not str)):
            raise unsupported(f"'{key}' in {place}")
        if value and key in _REASONING_BLOCKS and not any(fields.get(each) for each in REASONING):
            raise unsupported(f"reasoning only as '{key}' in {place}")
    for key in _UNSUPPORTED:
        fields.pop(key, None)


def _reasoning(given: dict[str, Any], place: str) -> dict[str, str]:
    texts = [text for text in given.values() if text]
    if any(type(text) is not str or text != texts[0] for text in texts):
        raise Rejected("bad_content", f"The reasoning of {place} is not one string. Make it so.")
    if not texts and "" not in given.values():
        return {}
    # Like transformers, only a record that uses the name `reasoning` passes it on under that name too.
    return {"reasoning" if "reasoning" in given else "reasoning_content": texts[0] if texts else ""}


def _looks_like_parts(content: Any) -> bool:
    """A tool's result may be a list of parts, or JSON that happens to be a list."""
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
    require_unicode(text, f"A part of {place}")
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
