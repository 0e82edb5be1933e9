"""What a record holds: a chat, a prompt with its completion, a preference pair or a text."""

from collections.abc import Callable
from typing import Any

from packline.errors import Rejected, require_unicode
from packline.model.keys import COMPLETIONS, MESSAGES, PROMPTS, REASONING, Record, known_keys
from packline.model.samples import Kind
from packline.sources.schemas.chats import Example, chat_example, missing, repeats, text_of, turns_under
from packline.sources.schemas.messages import Messages, ends_on_reply, role_of
from packline.sources.schemas.pairs import is_pair, read_pair
from packline.sources.schemas.prompts import completion_key, history_of, listed, messages_in, prompt_of

_BESIDE_REPLY = frozenset([*REASONING, "tool_calls"])


def read_record(record: Record, schema: str | None = None) -> list[Example]:
    """With no schema, the keys decide. One that is null counts as missing."""
    record = known_keys(record)
    if type(messages := record.get("messages")) is not list or not messages:
        record = _with_messages(record)
    if schema is not None:
        return SCHEMAS[schema](record)
    if is_pair(record):
        return read_pair(record)
    messages = record.get("messages")
    # Beside a chat that already ends on a reply, a completion is a copy of that.
    if messages and ends_on_reply(messages):
        return [chat_example(Kind.CHAT, messages, record)]
    answers = [record[key] for key in COMPLETIONS if record.get(key) is not None]
    if messages:
        return _read_completion(record) if any(answers) else _read_chat(record)
    # Beside a text, a number under `target` or `answer` with no prompt is just a label.
    has_answer = any(each != "" and type(each) is str for each in answers)
    if has_answer or (answers and (not record.get("text") or any(map(text_of, prompt_of(record))))):
        return _read_completion(record)
    if record.get("text") is not None:
        return _read_text(record)
    raise missing("'messages', 'text', a prompt with its completion, or 'chosen' with 'rejected'", record)


def _with_messages(record: Record) -> Record:
    """With its chat under `messages`, as a list, if it has one under another name or in a string."""
    for key in MESSAGES:
        if (value := listed(record.get(key), key)) and (type(value) is list or key != MESSAGES[-1]):
            return {name: each for name, each in record.items() if name not in MESSAGES} | {"messages": value}
    return record | {"messages": []} if record.get("messages") == "[]" else record


def _read_chat(record: Record) -> list[Example]:
    if type(record.get("messages")) is not list:
        raise missing("a list under 'messages' or 'conversations'", record)
    if is_pair(record):
        raise Rejected("unsupported", "The record is a preference pair, and only chats are read here.")
    return [chat_example(Kind.CHAT, record["messages"], record)]


def _read_completion(record: Record) -> list[Example]:
    key = completion_key(record)
    history, prompt, completion = history_of(record), prompt_of(record), _completion(record, key)
    if not prompt:
        raise missing(f"a prompt before '{key}'", record)
    if key != "completion" and type(record.get("choices") or record.get("options")) in (list, dict):
        raise Rejected(
            "unsupported", "The prompt would lack the record's choices. Add them with a `transform`."
        )
    if role_of(completion[0]) in ("system", "user") and repeats(prompt, completion):  # it is the whole chat
        prompt = []
    example = chat_example(Kind.CHAT, history + prompt + completion, record)
    roles = example.messages.roles
    in_prompt = range(len(roles) - len(completion) - len(prompt), len(roles) - len(completion))
    return [example._replace(history=tuple(n for n in in_prompt if roles[n] == "assistant"))]


def _completion(record: Record, key: str) -> list[Any]:
    # A reply may well be JSON. It only stands for messages if its prompt does too.
    if (messages := messages_in(record.get(key))) and any(messages_in(record.get(name)) for name in PROMPTS):
        return messages
    turns = turns_under(record, key, "assistant")
    if type(record[key]) is str and not _BESIDE_REPLY.isdisjoint(record):
        turns[0] |= {
            name: record[name]
            for name in _BESIDE_REPLY
            if type(record.get(name)) in (str, list) and record[name]
        }
    return turns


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
    "sharegpt": _read_chat,
    "prompt_completion": _read_completion,
    "alpaca": _read_completion,
    "preference": read_pair,
    "text": _read_text,
}
