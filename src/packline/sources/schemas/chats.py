"""Make a chat of some messages and of what a record holds beside them: a system prompt and tools."""

import math
from typing import Any, NamedTuple

from packline.errors import Rejected
from packline.model.keys import MEDIA, SYSTEMS, VERDICTS, Record, keys_of, known_keys
from packline.model.reasons import BAD_ANSWER, NO_SCHEMA
from packline.model.samples import Kind
from packline.sources.schemas.messages import Messages, media, read_messages, role_of, unsupported
from packline.sources.schemas.tools import read_tools

# For each spelling of a bad verdict, the good one. A `label` of 0 may be a class.
_GOOD_VERDICTS = {"label": {"false": "true"}, "kto_tag": {"false": "true", "0": "1", "0.0": "1"}}

# Ignoring one of these would train on something other than what the record says.
UNSUPPORTED = ["documents", "chat_template_kwargs"]
_BESIDE_MESSAGES = frozenset(["tools", "functions", *SYSTEMS, *MEDIA, *UNSUPPORTED, *VERDICTS])


class Example(NamedTuple):
    """What becomes one sample. A preference pair is two, and a text is one message with no role."""

    kind: Kind
    messages: Messages
    tools: str | None = None  # as JSON text
    history: tuple[int, ...] = ()  # the replies that are part of a prompt


def chat_example(kind: Kind, messages: list[Any], record: Record) -> Example:
    if _BESIDE_MESSAGES.isdisjoint(record):
        return Example(kind, read_messages(messages))
    for key in (*MEDIA, *UNSUPPORTED):
        if record.get(key) and record[key] not in ("[]", "{}"):
            raise media(f"'{key}'") if key in MEDIA else unsupported(f"'{key}'")
    for key in VERDICTS:
        verdict = str(record.get(key)).strip().lower()
        if good := _GOOD_VERDICTS[key].get(verdict):
            raise Rejected(
                BAD_ANSWER,
                f"'{key}' is {verdict}, which marks a bad answer. To train on the good ones only, add "
                f"`where: {{{key}: {good}}}` to the source.",
            )
    if system := next(filter(None, map(record.get, SYSTEMS)), None):
        first = {"role": "system", "content": system}
        if not messages or role_of(messages[0]) != "system":
            messages = [first, *messages]
        elif text_of(first) != text_of(messages[0]):
            raise unsupported("both 'system' and another system message")
    read = read_messages(messages)
    # ShareGPT and OpenAI's older `functions` list bare functions, where templates expect the newer form.
    wrap = not record.get("tools") or "from" in known_keys(messages[-1])
    return Example(kind, read, read_tools(record.get("tools") or record.get("functions") or None, wrap=wrap))


def turns_under(record: Record, key: str, role: str) -> list[Any]:
    """A string is one message with this role."""
    value = as_text(record.get(key))
    if type(value) is str:
        return [{"role": role, "content": value}]
    if not value or type(value) not in (list, dict):
        raise missing(f"a string or messages under '{key}'", record)
    return value if type(value) is list else [value]


def as_text(value: Any) -> Any:
    """A number where text is expected, such as the answer to a sum, is its digits."""
    return repr(value) if type(value) is int or (type(value) is float and math.isfinite(value)) else value


def repeats(some: list[Any], messages: list[Any]) -> bool:
    return set(map(text_of, some)) <= set(map(text_of, messages))


def text_of(message: Any) -> str:
    """The content of a message that has not been checked yet, for comparing."""
    message = known_keys(message)
    content = message.get("content") or message.get("value") if type(message) is dict else None
    parts = content if type(content) is list else [content or ""]
    return "".join(
        str(known_keys(part).get("text") if type(part) is dict else part) for part in parts
    ).strip()


def missing(wanted: str, record: Record) -> Rejected:
    return Rejected(NO_SCHEMA, f"Expected {wanted}, but the record has {keys_of(record)}.")
