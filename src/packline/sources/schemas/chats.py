"""Read a chat: a list of messages, and the system prompt and tools that a record may hold beside it."""

import json
import math
from typing import Any

from packline.errors import Rejected, Setting
from packline.model.example import Example
from packline.model.keys import MEDIA, SYSTEMS, TOOL_LISTS, UNSUPPORTED, VERDICTS, Record, known_keys
from packline.model.reasons import BAD_ANSWER
from packline.sources.schemas.base import missing
from packline.sources.schemas.messages import media, read_messages, role_of, unsupported
from packline.sources.schemas.tools import read_tools

# Maps each spelling of a bad verdict to the good value. `label: 0` is not listed, since it may be a class.
_GOOD_VERDICTS: dict[str, dict[str, int]] = {
    "label": {"false": True},
    "kto_tag": {"false": True, "0": 1, "0.0": 1},
}

_BESIDE_MESSAGES = frozenset([*TOOL_LISTS, *SYSTEMS, *MEDIA, *UNSUPPORTED, *VERDICTS])


def chat_example(messages: list[Any], record: Record) -> Example:
    if _BESIDE_MESSAGES.isdisjoint(record):
        return Example(read_messages(messages))
    for key in (*MEDIA, *UNSUPPORTED):
        if record.get(key) and record[key] not in ("[]", "{}"):
            raise media(f"'{key}'") if key in MEDIA else unsupported(f"'{key}'")
    for key in VERDICTS:
        verdict = str(record.get(key)).strip().lower()
        if good := _GOOD_VERDICTS[key].get(verdict):
            where = Setting("where", f"`where: {{{key}: {json.dumps(good)}}}` to the source", {key: good})
            remedy = ("To train on the good ones only, add ", where, ".")
            raise Rejected(BAD_ANSWER, f"'{key}' is {verdict}, which marks a bad answer.", remedy, field=key)
    if system := next(filter(None, map(record.get, SYSTEMS)), None):
        first = {"role": "system", "content": system}
        if not messages or role_of(messages[0]) != "system":
            messages = [first, *messages]
        elif text_of(first) != text_of(messages[0]):
            raise unsupported("both 'system' and another system message")
    read = read_messages(messages)
    # ShareGPT and OpenAI's older `functions` list bare functions, where templates expect the newer form.
    wrap = not record.get("tools") or "from" in known_keys(messages[-1])
    return Example(read, tools=read_tools(record.get("tools") or record.get("functions") or None, wrap=wrap))


def turns_under(record: Record, key: str, role: str) -> list[Any]:
    """The messages under a key. A string there is one message with this role."""
    value = as_text(record.get(key))
    if type(value) is str:
        return [{"role": role, "content": value}]
    if not value or type(value) not in (list, dict):
        raise missing(f"a string or messages under '{key}'", record)
    return value if type(value) is list else [value]


def as_text(value: Any) -> Any:
    """Convert a number, such as the answer to a sum, to text. Any other value is returned unchanged."""
    return repr(value) if type(value) is int or (type(value) is float and math.isfinite(value)) else value


def repeats(some: list[Any], messages: list[Any]) -> bool:
    return set(map(text_of, some)) <= set(map(text_of, messages))


def text_of(message: Any) -> str:
    """The text of a message that has not been validated yet, for comparing with another message."""
    message = known_keys(message)
    content = message.get("content") or message.get("value") if type(message) is dict else None
    parts = content if type(content) is list else [content or ""]
    return "".join(
        str(known_keys(part).get("text") if type(part) is dict else part) for part in parts
    ).strip()
