"""Read a plain chat from a record: `messages` or `conversations`, each with `role` and `content`."""

import json
from typing import Any

import msgspec

from packline.errors import Rejected

MAX_MESSAGES = 4096

_ROLES = {"system": "system", "user": "user", "assistant": "assistant", "tool": "tool", "observation": "tool"}

# Ignoring any of these would train on something other than what the record says.
_RECORD_DATA = frozenset(
    ["tools", "functions", "documents", "system", "chosen", "rejected", "images", "audios"]
)
_MESSAGE_DATA = ["tool_calls", "function_call", "reasoning_content", "reasoning", "thinking"]
_LOSS_SWITCHES = ["weight", "loss", "loss_weight", "loss_mask", "train", "training", "trainable"]


def record_id(record: dict[str, Any]) -> str | None:
    """The record's id as JSON text, so that 7 and "7" stay apart."""
    value = record.get("id")
    if value is None:
        return None
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # a lone surrogate
        return json.dumps(value)


def read_chat(record: dict[str, Any]) -> tuple[list[str], list[str]]:
    """The roles and contents of the record's messages."""
    messages = record.get("messages") or record.get("conversations")
    if type(messages) is not list or not messages:
        raise Rejected(
            "not_a_chat",
            f"Expected a list under 'messages' or 'conversations', but the record has {_keys(record)}.",
        )
    if len(messages) > MAX_MESSAGES:
        raise Rejected("too_large", f"The chat has over {MAX_MESSAGES:,} messages. Split it.")
    if len(record) > 1:
        _refuse_other_data(record)

    roles, contents = [], []
    for number, message in enumerate(messages, 1):
        if type(message) is not dict or "role" not in message:
            found = _keys(message) if type(message) is dict else "no keys"
            raise Rejected(
                "not_a_chat", f"Expected 'role' and 'content' in message {number}; it has {found}."
            )
        role, content = message["role"], message.get("content")
        known = _ROLES.get(role) or _ROLES.get(role.strip().lower()) if type(role) is str else None
        if known is None:
            raise Rejected(
                "unknown_role",
                f"Message {number} has the role {role!r:.60}. Use one of: {', '.join(_ROLES)}.",
            )
        if len(message) > 2 or content is None:
            _refuse_message_data(message, known, number)
        if type(content) is not str:
            found = "missing or null" if content is None else f"{content!r:.60}"
            raise Rejected("bad_content", f"The content of message {number} is {found}. Make it a string.")
        if not content.isascii():
            _require_unicode(content, number)
        roles.append(known)
        contents.append(content)
    if "assistant" not in roles:
        raise Rejected("no_reply", "The chat has no assistant message, so there is nothing to train on.")
    return roles, contents


def _refuse_other_data(record: dict[str, Any]) -> None:
    if not _RECORD_DATA.isdisjoint(record):
        for key in sorted(_RECORD_DATA):
            if record.get(key) and record[key] != "[]":
                raise _unsupported(f"The record has '{key}'")
    if record.get("label") is False:
        raise Rejected("unsupported", "The record's 'label' is false, which marks a bad answer. Remove it.")


def _refuse_message_data(message: dict[str, Any], role: str, number: int) -> None:
    for key in _MESSAGE_DATA:
        if message.get(key):
            raise _unsupported(f"Message {number} has '{key}'")
    for key in _LOSS_SWITCHES:
        if message.get(key) not in (None, role == "assistant") and (role == "assistant" or key != "weight"):
            raise _unsupported(f"Message {number} sets '{key}'")


def _require_unicode(content: str, number: int) -> None:
    try:
        content.encode()
    except UnicodeEncodeError as error:
        raise Rejected(
            "bad_encoding",
            f"Message {number} has half of a surrogate pair, {content[error.start]!r}. Remove it.",
        ) from None


def _unsupported(what: str) -> Rejected:
    return Rejected(
        "unsupported", f"{what}, and only plain chats are read. Remove it, or put it in a message."
    )


def _keys(mapping: dict[str, Any]) -> str:
    return "the keys " + ", ".join(f"{key!r:.40}" for key in list(mapping)[:12]) if mapping else "no keys"
