"""Turn a record into an `Example`: a chat, a prompt with its completion, a preference pair or a text.

The parts, in the order in which a record meets them:

    fields                wraps the record, and notes which of its fields are used
    records/              finds the record's shape, and reads it. `plugged_in` there runs a plugin's schema
    contents/             reads what is inside a chat. `switches` says what is trained
    unused, field_names   decide whether a field that is left over matters

`shapes` recognizes what a value holds.
"""

from contextlib import suppress

import msgspec

from packline.errors import Rejected
from packline.model.conventions.keys import CHOSEN, COMPLETIONS, DISPREFERRED, PROMPTS, TOOL_TEXTS, Record
from packline.model.example import Example, require_unicode
from packline.model.reasons import MEDIA, NO_REPLY, UNSUPPORTED
from packline.plugin_registry import Registry
from packline.sources.json_parsing import as_json
from packline.sources.schemas.base import Schema
from packline.sources.schemas.contents.images import has_column, with_images
from packline.sources.schemas.fields import Fields, Reading
from packline.sources.schemas.records.chats import read_chat
from packline.sources.schemas.records.completions import calls_key, read_completion
from packline.sources.schemas.records.logs import logged_key, put_in_usual_shape
from packline.sources.schemas.records.pairs import is_pair, read_pair
from packline.sources.schemas.records.plugged_in import read_with_plugin
from packline.sources.schemas.records.tasks import as_prompt, labelled, read_prompt
from packline.sources.schemas.records.texts import has_segments, is_pretraining, read_text
from packline.sources.schemas.shapes import ends_on_reply, is_chat, structure_in
from packline.sources.schemas.switches import require_switched_on
from packline.sources.schemas.unused import doubts_about, rejection


class _BuiltIn(Schema):
    def __init__(self, name: str) -> None:
        self._name = name

    def read(self, record: Record) -> Example:
        return read_record(record, self._name)


def _read_only_chat(record: Fields) -> Example:
    if type(record.get("messages")) is not list and not (record.get("messages") and logged_key(record)):
        raise record.missing("a list under 'messages' or 'conversations'")
    if is_pair(record):
        raise Rejected(UNSUPPORTED, "The record is a preference pair, and only chats are read here.")
    return read_chat(record)


_READERS = {
    **dict.fromkeys(["messages", "sharegpt"], _read_only_chat),
    **dict.fromkeys(["prompt_completion", "alpaca"], read_completion),
    "preference": read_pair,
    "text": read_text,
}
SCHEMAS: Registry[Schema] = Registry("schema", Schema, {name: _BuiltIn(name) for name in _READERS})


def read_record(record: Record, schema: str | None = None) -> Example:
    """Read a record with the named schema, or else with the schema that the record's keys suggest.

    Raises `Rejected` if the record can't be used, or has an unused field that could change what is trained.
    """
    reading = Reading()
    example = read_fields(Fields(record, reading), record, schema)
    if doubts := doubts_about(example, reading):
        raise rejection(doubts)
    return example


def read_fields(fields: Fields, record: Record, schema: str | None) -> Example:
    """Read `fields`, which is a view of `record`. Afterwards, its reading knows what is unused."""
    task = fields.reading.task
    if schema is None or schema in _READERS:
        require_switched_on(fields)
        put_in_usual_shape(fields)
        example = read_prompt(fields) if task == "rl" else _READERS[schema or _schema_of(fields)](fields)
        if schema == "text":  # the recipe has chosen the text over the record's other forms
            for name in ("messages", *PROMPTS, *COMPLETIONS, *CHOSEN, *DISPREFERRED):
                fields.set_aside(name)
    else:
        example = read_with_plugin(schema, SCHEMAS[schema], record, fields)
        example = as_prompt(example) if task == "rl" else example
    if example.messages[0].role:
        is_built_in = schema is None or schema in _READERS  # a plugin takes the fields that it wants
        example = with_images(example, fields if is_built_in else Fields({}, Reading()))
    elif fields.is_mapped("images") and has_column(fields):
        remedy = (
            "To train the text as the image's caption, name it as `completion` in the source's `columns`."
        )
        raise Rejected(MEDIA, "The record is a plain text, and only a chat can have an image.", remedy)
    _require_unicode(example)
    return labelled(example, fields) if task == "kto" else example


def _schema_of(record: Fields) -> str:
    """Choose a schema from the record's keys."""
    if is_pair(record):
        return "preference"
    messages = record.get("messages")
    if is_pretraining(messages):
        return "text"
    if messages and (ends_on_reply(messages) or logged_key(record)):
        return "messages"
    if logged_key(record) or calls_key(record):
        return "prompt_completion"
    answers = [record.get(key) for key in COMPLETIONS if key in record]
    if messages:
        return "prompt_completion" if any(each or each == 0 for each in answers) else "messages"
    # In a record with a text and no prompt, a number under `target` or `answer` is just a label.
    has_answer = any(each != "" and type(each) is str for each in answers)
    if has_answer or (answers and (not record.get("text") or any(map(record.get, PROMPTS)))):
        return "prompt_completion"
    if "text" in record or has_segments(record):
        return "text"
    if key := next((key for key in PROMPTS if is_chat(structure_in(record.get(key)))), None):
        path = record.path_of(key)
        raise Rejected(NO_REPLY, f"The record has a prompt under {path!r}, but no reply to train on.")
    raise record.missing("'messages', 'text', a prompt with its completion, or 'chosen' with 'rejected'")


def _require_unicode(example: Example) -> None:
    """Reject an example that holds half of a surrogate pair, so that no later code has to handle one."""
    with suppress(UnicodeEncodeError):
        msgspec.json.encode(example)  # far quicker than the search below, which says where the half is
        return
    require_unicode(example.tools or "", "A tool's definition")
    require_unicode(example.variables or "", "A template variable")
    for side in example.sides:
        for number, message in enumerate(side, 1):
            tool_texts = list(map((message.other_keys or {}).get, TOOL_TEXTS))
            calls = [[call.name, call.arguments, call.id] for call in message.tool_calls or []]
            sources = [image.source for image in message.images or []]
            said = as_json([message.text, message.reasoning, calls, tool_texts, sources])
            require_unicode(said, f"Message {number}" if message.role else "The text")
