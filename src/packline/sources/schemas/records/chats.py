"""Read a chat: its messages, and what a record may hold beside them, such as a system prompt and tools."""

import json
import math
from typing import Any

from msgspec.structs import replace

from packline.errors import Rejected, Setting
from packline.model.conventions.keys import (
    HISTORIES,
    REASONING,
    STOP_REASONS,
    SYSTEMS,
    TOOL_LISTS,
    VARIABLES,
    VERDICTS,
)
from packline.model.example import Example, Message, images_in
from packline.model.reasons import BAD_ANSWER, BAD_SWITCH, NO_PROMPT, NO_REPLY
from packline.sources.json_parsing import as_json
from packline.sources.schemas.base import unsupported
from packline.sources.schemas.contents.calls import embedded_json
from packline.sources.schemas.contents.messages import (
    MAX_MESSAGES,
    read_messages,
    require_finished,
    too_many_messages,
)
from packline.sources.schemas.contents.parts import read_parts
from packline.sources.schemas.contents.tools import read_tools
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.records.logs import logged_reply
from packline.sources.schemas.shapes import holds_parts, listed, structure_in
from packline.sources.schemas.switches import as_flag, with_listed_switches

# Maps each spelling of a bad verdict to the good value. `label: 0` is not listed, since it may be a class.
_GOOD_VERDICTS: dict[str, dict[str, int]] = {
    "label": {"false": True},
    "kto_tag": {"false": True, "0": 1, "0.0": 1},
}
# Under a reasoning key, these say how the reply was made. They are not the reasoning.
_FLAGS = frozenset(
    [
        "on",
        "off",
        "true",
        "false",
        "yes",
        "no",
        "enabled",
        "disabled",
        "auto",
        "none",
        "minimal",
        "low",
        "medium",
        "high",
        "0",
        "1",
    ]
)
_NOT_VARIABLES = ("messages", "tools", "documents", "add_generation_prompt")

_BESIDE_MESSAGES = frozenset(
    [*TOOL_LISTS, *SYSTEMS, *VERDICTS, *VARIABLES, *STOP_REASONS, "chat_template_kwargs"]
)


def read_chat(record: Fields) -> Example:
    messages, logged = (
        with_listed_switches(turns_under(record, "messages", "user"), record),
        logged_reply(record),
    )
    last = messages[-1] if logged and messages and messages[-1].role == "assistant" else None
    if last and (last.text, last.tool_calls) == (logged[0].text, logged[0].tool_calls):
        messages.pop()  # the program that kept the log had appended the reply already
    elif last and not last.tool_calls:
        logged[0] = _after_prefill(messages.pop(), logged[0])
    messages += logged
    return chat_example(with_reasoning(with_history(messages, record), record), record)


def _after_prefill(start: Message, reply: Message) -> Message:
    """A request may end with a reply's first words. The model then wrote only the rest."""
    parts = [start.text, *(reply.parts or [reply.text])]
    return replace(reply, content="", parts=parts, parts_off=[0, *(n + 1 for n in reply.parts_off or [])])


def chat_example(messages: list[Message], record: Fields) -> Example:
    """Make an example of these messages, with the record's system prompt, tools and template variables."""
    tools = variables = None
    if not _BESIDE_MESSAGES.isdisjoint(record.values):
        if not record.reading.task:
            _require_good_verdict(record)
        require_finished(record, "the record")
        messages, variables = _with_system(messages, record), _variables(record)
        if key := next(filter(record.take, TOOL_LISTS), None):
            # OpenAI's older `functions` and other formats list bare functions. Templates expect a wrapper.
            tools = read_tools(record, key, wrap=key == "functions" or record.reading.is_translated)
    check_chat(messages, needs_reply=record.reading.task != "rl")
    if record.reading.is_translated:
        messages = list(map(_as_from_openai, messages))
    return Example(messages, tools=tools, variables=variables)


def check_chat(messages: list[Message], *, needs_reply: bool = True) -> None:
    if len(messages) > MAX_MESSAGES:
        raise too_many_messages()
    replies = [message.role for message in messages].count("assistant")
    if needs_reply and not replies:
        raise Rejected(NO_REPLY, "The chat has no assistant message, so there is nothing to train on.")
    if replies == len(messages):
        raise Rejected(NO_PROMPT, "The chat has only assistant messages, so they answer no prompt.")


def _as_from_openai(message: Message) -> Message:
    """Other formats wrap every text in a list, so one part there means what a string means in OpenAI's."""
    if message.parts and len(message.parts) == 1 and not (message.parts_off or message.images):
        return replace(message, content=message.parts[0], parts=None)
    return message


def _require_good_verdict(record: Fields) -> None:
    for key in VERDICTS:
        verdict = str(record.get(key)).strip().lower()
        if good := _GOOD_VERDICTS[key].get(verdict):
            where = Setting("where", f"`where: {{{key}: {json.dumps(good)}}}` to the source", {key: good})
            remedy = ("To train on the good ones only, add ", where, ". To learn from both, set task: kto.")
            raise Rejected(BAD_ANSWER, f"'{key}' is {verdict}, which marks a bad answer.", remedy, field=key)


def _with_system(messages: list[Message], record: Fields) -> list[Message]:
    if (key := next(filter(record.take, SYSTEMS), None)) is None:
        return messages
    if holds_parts(parsed := structure_in(record.get(key))):  # a table keeps the parts as JSON text
        record.values[key] = parsed
    holder, name = (
        (record.open(key), "parts") if type(parsed) is dict and holds_parts(parsed) else (record, key)
    )
    if holder is not record:
        holder.take("role")
    if type(given := holder.take(name)) is list:
        system = [Message("system", parts=read_parts(holder, name, f"'{key}'").texts or None)]
    else:
        system = read_messages([{"role": "system", "content": given}], record.reading, record.path_of(key))
    if not messages or messages[0].role != "system":
        return system + messages
    if not repeats(system, messages[:1]):
        raise unsupported(f"both '{key}' and another system message")
    return messages


def _variables(record: Fields) -> str | None:
    variables = {key: record.take(key) for key in VARIABLES if record.get(key) not in (None, "")}
    if "enable_thinking" in variables:
        if (flag := as_flag(given := variables["enable_thinking"])) is None:
            raise Rejected(BAD_SWITCH, f"'enable_thinking' is {given!r:.40}.", "Give true or false.")
        variables["enable_thinking"] = flag
    if given := structure_in(record.take("chat_template_kwargs")):
        if type(given) is not dict:
            raise unsupported("a 'chat_template_kwargs' that is not an object")
        for name, value in embedded_json(given, "'chat_template_kwargs'").items():
            if value is not None and (name in _NOT_VARIABLES or name.endswith("_token")):
                raise unsupported(f"{name!r:.40} in 'chat_template_kwargs'")
            if value is not None and variables.setdefault(name, value) != value:
                raise unsupported(f"two different values for {name!r}")
    return as_json(dict(sorted(variables.items()))) if variables else None


def with_reasoning(messages: list[Message], record: Fields) -> list[Message]:
    """Give the last reply the reasoning that stands beside it, unless that reply has its own."""
    for key in REASONING:
        if type(text := record.get(key)) is not str or not text or text.strip().lower() in _FLAGS:
            continue
        last = max((n for n, each in enumerate(messages) if each.role == "assistant"), default=None)
        if last is not None and not messages[last].reasoning and "</think>" not in messages[last].text:
            name = key if key == "reasoning" else None
            reply = replace(messages[last], reasoning=record.take(key), reasoning_key=name)
            return [*messages[:last], reply, *messages[last + 1 :]]
    return messages


def with_history(messages: list[Message], record: Fields) -> list[Message]:
    """Put the record's earlier exchanges before the messages, unless the messages start with them already."""
    if (key := record.first(HISTORIES)) is None:
        return messages
    if type(given := listed(record.take(key), key) or []) is not list:
        raise record.missing(f"a list of [prompt, reply] pairs under '{key}'")
    items = []
    for each in given:
        if type(each) is list and len(each) == 2:
            items += [{"role": "user", "content": each[0]}, {"role": "assistant", "content": each[1]}]
        else:
            items.append(each)
    history = read_messages(items, record.reading, record.path_of(key))
    start = int(bool(messages) and messages[0].role == "system")  # a system prompt still comes first
    is_copy = "messages" in record and texts_of(messages[start:][: len(history)]) == texts_of(history)
    return messages if is_copy else messages[:start] + history + messages[start:]


def turns_under(record: Fields, key: str, role: str) -> list[Message]:
    """Take the messages under a key. A string there is one message with this role."""
    value = as_text(record.take(key))
    if type(value) is str:
        return [Message(role, value)]
    if type(value) not in (list, dict) or (not value and key != "messages"):
        raise record.missing(f"a string or messages under '{key}'")
    return read_messages(value if type(value) is list else [value], record.reading, record.path_of(key))


def as_text(value: Any) -> Any:
    """Convert a number, such as the answer to a sum, to text. Any other value is returned unchanged."""
    return repr(value) if type(value) is int or (type(value) is float and math.isfinite(value)) else value


def repeats(some: list[Message], messages: list[Message]) -> bool:
    return set(texts_of(some)) <= set(texts_of(messages)) and set(images_in(some)) <= set(images_in(messages))


def texts_of(messages: list[Message]) -> list[str]:
    return [message.text.strip() for message in messages]
