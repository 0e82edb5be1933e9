"""What a record holds: a chat, a prompt with its completion, a preference pair or a text."""

import json
from collections.abc import Callable

import msgspec

from packline.errors import Rejected, require_unicode
from packline.packing.samples import Kind
from packline.sources.chats import Example, Record, chat_example, missing, prompt_of, turns_under
from packline.sources.messages import Messages, role_of
from packline.sources.pairs import is_pair, read_pair


def record_id(record: Record) -> str | None:
    """The record's id as JSON text, so that 7 and "7" stay apart."""
    value = record.get("id")
    if value is None:
        return None
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # a lone surrogate
        return json.dumps(value)


def read_record(record: Record, schema: str | None = None) -> list[Example]:
    """With no schema, the keys decide. One that is null counts as missing."""
    if schema is not None:
        return SCHEMAS[schema](record)
    if is_pair(record):
        return read_pair(record)
    messages = record.get("messages") or record.get("conversations")
    # Beside a chat that already ends on a reply, a completion is a copy of that.
    if record.get("completion") is not None and not (
        messages and type(messages) is list and role_of(messages[-1]) == "assistant"
    ):
        return _read_completion(record)
    if messages:
        return _read_chat(record)
    if record.get("text") is not None:
        return _read_text(record)
    raise missing("'messages', 'text', 'prompt' with 'completion', or 'chosen' with 'rejected'", record)


def _read_chat(record: Record) -> list[Example]:
    messages = record.get("messages") or record.get("conversations")
    if type(messages) is not list:
        raise missing("a list under 'messages' or 'conversations'", record)
    if is_pair(record):
        raise Rejected("unsupported", "The record is a preference pair, and only chats are read here.")
    return [chat_example(Kind.CHAT, messages, record)]


def _read_completion(record: Record) -> list[Example]:
    prompt, completion = prompt_of(record), turns_under(record, "completion", "assistant")
    if not prompt:
        raise missing("a 'prompt' before 'completion'", record)
    example = chat_example(Kind.CHAT, prompt + completion, record)
    before = example.messages.roles[: -len(completion)]
    return [example._replace(history=tuple(n for n, role in enumerate(before) if role == "assistant"))]


def _read_text(record: Record) -> list[Example]:
    text = record.get("text")
    if type(text) is not str:
        raise missing("a string under 'text'", record)
    if not text or text.isspace():
        raise Rejected("empty_text", "The text is blank. Remove the record.")
    if not text.isascii():
        require_unicode(text, "The text")
    return [Example(Kind.TEXT, Messages([""], [text]))]


SCHEMAS: dict[str, Callable[[Record], list[Example]]] = {
    "messages": _read_chat,
    "prompt_completion": _read_completion,
    "preference": read_pair,
    "text": _read_text,
}
