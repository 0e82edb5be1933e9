"""Turn a record into an `Example`: a chat, a prompt with its completion, a preference pair or a text."""

from contextlib import suppress

import msgspec

from packline.errors import Rejected
from packline.model.example import Example, require_unicode
from packline.model.keys import COMPLETIONS, MESSAGES, TOOL_TEXTS, Record, known_keys
from packline.plugin_registry import Registry
from packline.sources.json_parsing import as_json
from packline.sources.schemas.base import Schema, missing
from packline.sources.schemas.chats import chat_example, text_of
from packline.sources.schemas.completions import Completions
from packline.sources.schemas.messages import ends_on_reply
from packline.sources.schemas.pairs import Pairs, is_pair
from packline.sources.schemas.plugged_in import read_with_plugin
from packline.sources.schemas.prompts import listed, prompt_of


class MessageLists(Schema):
    def read(self, record: Record) -> Example:
        if type(record.get("messages")) is not list:
            raise missing("a list under 'messages' or 'conversations'", record)
        if is_pair(record):
            raise Rejected("unsupported", "The record is a preference pair, and only chats are read here.")
        return chat_example(record["messages"], record)


class Texts(Schema):
    def read(self, record: Record) -> Example:
        text = record.get("text")
        if type(text) is not str:
            raise missing("a string under 'text'", record)
        if not text or text.isspace():
            raise Rejected("empty_text", "The text is blank.", "Remove the record.", field="text")
        return Example.of_text(text)


SCHEMAS: Registry[Schema] = Registry(
    "schema",
    Schema,
    {
        **dict.fromkeys(["messages", "sharegpt"], MessageLists()),
        **dict.fromkeys(["prompt_completion", "alpaca"], Completions()),
        "preference": Pairs(),
        "text": Texts(),
    },
)


def read_record(record: Record, schema: str | None = None) -> Example:
    """Read a record with the named schema, or else with the schema that the record's keys suggest."""
    if schema is None or schema in SCHEMAS.built_in:
        record = _with_usual_keys(record)
        example = SCHEMAS.built_in[schema or _schema_of(record)].read(record)
    else:
        example = read_with_plugin(schema, SCHEMAS[schema], record)
    _require_unicode(example)
    return example


def _schema_of(record: Record) -> str:
    """Choose a schema from the record's keys. A key whose value is null counts as missing."""
    if is_pair(record):
        return "preference"
    messages = record.get("messages")
    # If the chat already ends with a reply, a completion in the same record is a copy of that reply.
    if messages and ends_on_reply(messages):
        return "messages"
    answers = [record[key] for key in COMPLETIONS if record.get(key) is not None]
    if messages:
        return "prompt_completion" if any(answers) else "messages"
    # In a record with a text and no prompt, a number under `target` or `answer` is just a label.
    has_answer = any(each != "" and type(each) is str for each in answers)
    if has_answer or (answers and (not record.get("text") or any(map(text_of, prompt_of(record))))):
        return "prompt_completion"
    if record.get("text") is not None:
        return "text"
    raise missing("'messages', 'text', a prompt with its completion, or 'chosen' with 'rejected'", record)


def _with_usual_keys(given: Record) -> Record:
    """The record with its keys in their usual spelling, and any chat as a list under `messages`."""
    record: Record = known_keys(given)
    if type(messages := record.get("messages")) is list and messages:
        return record
    for key in MESSAGES:
        if (value := listed(record.get(key), key)) and (type(value) is list or key != MESSAGES[-1]):
            return {name: each for name, each in record.items() if name not in MESSAGES} | {"messages": value}
    return record | {"messages": []} if record.get("messages") == "[]" else record


def _require_unicode(example: Example) -> None:
    """Reject an example that holds half of a surrogate pair, so that no later code has to handle one."""
    with suppress(UnicodeEncodeError):
        msgspec.json.encode(example)  # far quicker than the search below, which says where the half is
        return
    require_unicode(example.tools or "", "A tool's definition")
    for side in example.sides:
        for number, message in enumerate(side, 1):
            tool_texts = list(map((message.other_keys or {}).get, TOOL_TEXTS))
            calls = [[call.name, call.arguments, call.id] for call in message.tool_calls or []]
            said = as_json([message.text, message.reasoning, calls, tool_texts])
            require_unicode(said, f"Message {number}" if message.role else "The text")
