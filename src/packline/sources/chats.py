"""Make a chat of some messages and of what a record holds beside them: a system prompt and tools."""

from typing import Any, NamedTuple

from packline.errors import Rejected
from packline.packing.samples import Kind
from packline.sources.messages import (
    MEDIA_KEYS,
    Messages,
    keys_of,
    media,
    read_messages,
    role_of,
    unsupported,
)
from packline.sources.tools import read_tools

Record = dict[str, Any]

# Ignoring one of these would train on something other than what the record says.
_UNSUPPORTED = ["documents", "chat_template_kwargs"]
_VERDICTS = ["label", "kto_tag"]
_BESIDE_MESSAGES = frozenset(["tools", "functions", "system", *MEDIA_KEYS, *_UNSUPPORTED, *_VERDICTS])


class Example(NamedTuple):
    """What becomes one sample. A preference pair is two, and a text is one message with no role."""

    kind: Kind
    messages: Messages
    tools: str | None = None  # as JSON text
    history: tuple[int, ...] = ()  # the replies that are part of a prompt


def chat_example(kind: Kind, messages: list[Any], record: Record) -> Example:
    if _BESIDE_MESSAGES.isdisjoint(record):
        return Example(kind, read_messages(messages))
    for key in (*MEDIA_KEYS, *_UNSUPPORTED):
        if record.get(key) and record[key] not in ("[]", "{}"):
            raise media(f"'{key}'") if key in MEDIA_KEYS else unsupported(f"'{key}'")
    for key in _VERDICTS:
        if record.get(key) is False:
            raise Rejected(
                "unsupported", f"The record's '{key}' is false, which marks a bad answer. Remove it."
            )
    if system := record.get("system"):
        first = {"role": "system", "content": system}
        if not messages or role_of(messages[0]) != "system":
            messages = [first, *messages]
        elif text_of(first) != text_of(messages[0]):
            raise unsupported("both 'system' and another system message")
    read = read_messages(messages)
    # ShareGPT and OpenAI's older `functions` list bare functions, where templates expect the newer form.
    wrap = not record.get("tools") or "from" in messages[-1]
    return Example(kind, read, read_tools(record.get("tools") or record.get("functions") or None, wrap=wrap))


def turns_under(record: Record, key: str, role: str) -> list[Any]:
    """A string is one message with this role."""
    value = record.get(key)
    if type(value) is str:
        return [{"role": role, "content": value}]
    if not value or type(value) not in (list, dict):
        raise missing(f"a string or messages under '{key}'", record)
    return value if type(value) is list else [value]


def prompt_of(record: Record) -> list[Any]:
    """The messages that a completion or a pair follows. `prompt` may only repeat some of a longer list."""
    key = next((key for key in ("messages", "conversations") if record.get(key)), None)
    if key is None:
        return [] if record.get("prompt") is None else turns_under(record, "prompt", "user")
    listed = turns_under(record, key, "user")
    if record.get("prompt") and not repeats(turns_under(record, "prompt", "user"), listed):
        raise unsupported(f"both '{key}' and another 'prompt'")
    return listed


def repeats(some: list[Any], messages: list[Any]) -> bool:
    return set(map(text_of, some)) <= set(map(text_of, messages))


def text_of(message: Any) -> str:
    """The content of a message that has not been checked yet, for comparing."""
    content = message.get("content") or message.get("value") if type(message) is dict else None
    parts = content if type(content) is list else [content or ""]
    return "".join(str(part.get("text") if type(part) is dict else part) for part in parts).strip()


def missing(wanted: str, record: Record) -> Rejected:
    return Rejected("not_a_chat", f"Expected {wanted}, but the record has {keys_of(record)}.")
