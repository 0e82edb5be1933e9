"""What a record holds: a chat, a prompt with its completion, a preference pair or a text."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from packline.errors import Rejected
from packline.packing.samples import Kind
from packline.sources.messages import (
    MEDIA_KEYS,
    Messages,
    keys_of,
    media,
    read_messages,
    require_unicode,
    role_of,
    unsupported,
)
from packline.sources.tools import read_tools

Record = dict[str, Any]

# Ignoring one of these would train on something other than what the record says.
_UNSUPPORTED = ["documents", "chat_template_kwargs"]
_BESIDE_MESSAGES = frozenset(["tools", "functions", "system", "label", *MEDIA_KEYS, *_UNSUPPORTED])


class Example(NamedTuple):
    """What becomes one sample. A preference pair is two, and a text is one message with no role."""

    kind: Kind
    messages: Messages
    tools: str | None = None  # as JSON text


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
    if _is_pair(record):
        return _read_pair(record)
    if record.get("messages") is not None or record.get("conversations") is not None:
        return _read_chat(record)
    if record.get("completion") is not None:
        return _read_completion(record)
    if record.get("text") is not None:
        return _read_text(record)
    raise _missing("'messages', 'text', 'prompt' with 'completion', or 'chosen' with 'rejected'", record)


def _is_pair(record: Record) -> bool:
    return record.get("chosen") is not None or record.get("rejected") is not None


def _read_chat(record: Record) -> list[Example]:
    messages = record.get("messages") or record.get("conversations")
    if type(messages) is not list:
        raise _missing("a list under 'messages' or 'conversations'", record)
    if record.get("chosen") or record.get("rejected"):
        raise Rejected("unsupported", "The record is a preference pair, and only chats are read here.")
    return [_chat(Kind.CHAT, messages, record)]


def _read_completion(record: Record) -> list[Example]:
    prompt, completion = _turns(record, "prompt", "user"), _turns(record, "completion", "assistant")
    example = _chat(Kind.CHAT, prompt + completion, record)
    roles, _, _, switched_off = example.messages
    # Replies inside the prompt are its history.
    history = [index for index in range(len(roles) - len(completion)) if roles[index] == "assistant"]
    return [_switch_off(example, [*history, *switched_off])]


def _read_text(record: Record) -> list[Example]:
    text = record.get("text")
    if type(text) is not str:
        raise _missing("a string under 'text'", record)
    if not text or text.isspace():
        raise Rejected("empty_text", "The text is blank. Remove the record.")
    if not text.isascii():
        require_unicode(text, "The text")
    return [Example(Kind.TEXT, Messages([""], [text]))]


def _read_pair(record: Record) -> list[Example]:
    sides = [_turns(record, key, "assistant") for key in ("chosen", "rejected")]
    prompt = _prompt_of_pair(record, sides)
    examples = []
    for kind, side in zip((Kind.CHOSEN, Kind.REJECTED), sides, strict=True):
        try:
            examples.append(_chat(kind, prompt + side, record))
        except Rejected as error:
            raise on_side(kind, error) from None
    chosen, rejected = (_comparable(example.messages) for example in examples)
    same = [index for index, (one, other) in enumerate(zip(chosen, rejected, strict=False)) if one == other]
    fork = next(index for index in range(len(same) + 1) if index not in same[index : index + 1])
    if fork in (len(chosen), len(rejected)):
        raise Rejected("bad_pair", "'chosen' and 'rejected' have no reply that differs. Remove the record.")
    if chosen[fork][0] != "assistant" or rejected[fork][0] != "assistant":
        raise Rejected(
            "bad_pair",
            f"The two sides part at message {fork + 1}, which is not a reply. Give both the same prompt.",
        )
    shared = [index for index in same if chosen[index][0] == "assistant"]
    return [_switch_off(example, [*shared, *example.messages.switched_off]) for example in examples]


def _prompt_of_pair(record: Record, sides: list[list[Any]]) -> list[Any]:
    """The messages before both sides. Sides that are whole chats often have their prompt beside them too."""
    key = next((key for key in ("prompt", "messages", "conversations") if record.get(key)), None)
    if key is None:
        if len(sides[0]) == 1:
            raise _missing("a 'prompt' before 'chosen' and 'rejected'", record)
        return []
    prompt = _turns(record, key, "user")
    if role_of(sides[0][0]) in ("assistant", "tool"):
        return prompt
    if set(map(_text_of, prompt)) <= set(map(_text_of, sides[0] + sides[1])):
        return []
    if role_of(prompt[-1]) == "user":
        raise Rejected("bad_pair", f"'chosen' is a whole chat, with another question than '{key}'. Keep one.")
    return prompt


def on_side(kind: int, error: Rejected) -> Rejected:
    """Say which side of a pair a reject is about."""
    if kind not in (Kind.CHOSEN, Kind.REJECTED):
        return error
    return Rejected(error.reason, f"With '{Kind(kind).name.lower()}': {error.message}")


def _text_of(message: Any) -> str:
    return str(message.get("content") or message.get("value")).strip() if type(message) is dict else ""


def _comparable(messages: Messages) -> list[tuple[Any, ...]]:
    """What each message says, without ids and other keys that differ between two logs of one chat."""
    return [
        (
            *(role, "".join(other.get("parts", [content])), other.get("result")),
            other.get("reasoning") or other.get("reasoning_content") or None,
            [call["function"] for call in other.get("tool_calls", [])] or other.get("function_calls"),
        )
        for role, content, other in zip(
            messages.roles, messages.contents, messages.fields or [{}] * len(messages.roles), strict=True
        )
    ]


def _switch_off(example: Example, replies: list[int]) -> Example:
    return example._replace(messages=example.messages._replace(switched_off=tuple(sorted(set(replies)))))


def _turns(record: Record, key: str, role: str) -> list[Any]:
    """A string is one message with this role."""
    value = record.get(key)
    if type(value) is str:
        return [{"role": role, "content": value}]
    if not value or type(value) not in (list, dict):
        raise _missing(f"a string or messages under '{key}'", record)
    return value if type(value) is list else [value]


def _chat(kind: Kind, messages: list[Any], record: Record) -> Example:
    if _BESIDE_MESSAGES.isdisjoint(record):
        return Example(kind, read_messages(messages))
    for key in (*MEDIA_KEYS, *_UNSUPPORTED):
        if record.get(key) and record[key] not in ("[]", "{}"):
            raise media(f"'{key}'") if key in MEDIA_KEYS else unsupported(f"'{key}'")
    if record.get("label") is False:
        raise Rejected("unsupported", "The record's 'label' is false, which marks a bad answer. Remove it.")
    if system := record.get("system"):
        first = {"role": "system", "content": system}
        if not messages or role_of(messages[0]) != "system":
            messages = [first, *messages]
        elif _text_of(first) != _text_of(messages[0]):
            raise unsupported("both 'system' and another system message")
    read = read_messages(messages)
    # ShareGPT and OpenAI's older `functions` list bare functions, where templates expect the newer form.
    wrap = not record.get("tools") or "from" in messages[-1]
    return Example(kind, read, read_tools(record.get("tools") or record.get("functions") or None, wrap=wrap))


def _missing(wanted: str, record: Record) -> Rejected:
    return Rejected("not_a_chat", f"Expected {wanted}, but the record has {keys_of(record)}.")


SCHEMAS: dict[str, Callable[[Record], list[Example]]] = {
    "messages": _read_chat,
    "prompt_completion": _read_completion,
    "preference": _read_pair,
    "text": _read_text,
}
