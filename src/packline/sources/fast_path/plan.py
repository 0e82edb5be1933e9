"""Work out, from one record and the source's rules, which keys make a plain example."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.errors import Rejected
from packline.model import keys
from packline.model.arrays import Ints
from packline.model.keys import Record
from packline.sources.rules import RecordReader
from packline.sources.schemas.messages import ROLE_NAMED

_MOST_KEYS = 64

# A `function_call` message holds a call, and not a text.
PLAIN_ROLES = {name: role for name, role in ROLE_NAMED.items() if name != "function_call"}


class KeyPlan(NamedTuple):
    form: Literal["chat", "text", "completion"]
    keys: tuple[str, ...]  # all the keys that a plain record may have
    bodies: tuple[str, ...]  # the key of the messages or the text, or of the prompt, completion and input
    message_keys: tuple[str, str]  # the keys of a message's role and content
    nulls: tuple[str, ...]  # the keys that could change the example, and so must be null or missing
    id: str | None
    split_keys: tuple[str, ...]  # the keys that `RecordReader.split_values` reads


class Columns(NamedTuple):
    """The records of a chunk that may be plain."""

    lines: Ints
    is_plain: NDArray[np.bool_]  # false for a record that has already failed a check
    bodies: list[pa.Array]  # strings. For chats, the roles and the contents of all their messages
    counts: Ints  # for chats, the number of messages in each
    ids: list[Any]
    split_values: list[list[Any]]  # a column for each of the plan's `split_keys`


def plan_for(sample: Record, reader: RecordReader) -> KeyPlan | None:
    """Make a plan from one record, or return None if that record is not plain."""
    rules, record = reader.rules, reader.rules.partition | sample
    is_nested = any("." in (column or "") and column not in sample for column in rules.columns.values())
    # With two spellings of one key, which of them counts would differ from record to record.
    if is_nested or len(sample) > _MOST_KEYS or len(set(map(keys.folded, record))) < len(record):
        return None
    # Map a record whose values are its own keys. The result shows which key each field comes from.
    try:
        sources = keys.known_keys(reader.mapped({key: (key,) for key in record}))
    except Rejected:
        return None
    fields = {name: key[0] for name, key in sources.items() if key and keys.folded(name) in keys.MEANINGFUL}
    filled = {name: key for name, key in fields.items() if record[key] is not None}
    found = _form_of(filled, sample, rules.schema)
    if found is None or not rules.partition.keys().isdisjoint(fields.values()):
        return None
    form, bodies = found
    nulls = tuple(key for name, key in fields.items() if name not in filled)
    id_key = reader.id_column and keys.key_in(record, reader.id_column)
    split_keys = tuple(sorted(reader.keys_for_split_values(record) & sample.keys()))
    # The decoder gives each key one type, so a key can't serve two purposes.
    parts = [*bodies, *nulls, *filter(None, [id_key])]
    if len(set(parts)) < len(parts) or set(bodies) & set(split_keys) or id_key in rules.partition:
        return None
    first = sample[bodies[0]][0] if form == "chat" else None
    message_keys = keys.ROLE_AND_CONTENT[type(first) is dict and first.get("from") is not None]
    return KeyPlan(form, tuple(sample), bodies, message_keys, nulls, id_key, split_keys)


def _form_of(
    fields: dict[str, str], sample: Record, schema: str | None
) -> tuple[Any, tuple[str, ...]] | None:
    """The record's form and the keys of its bodies, or None. `fields` maps each non-null field to its key."""

    def only(*groups: Collection[str], of_type: type) -> tuple[str, ...]:
        found = [key for group in groups for name, key in fields.items() if name in group]
        is_each_once = len(fields) == len(groups) and all(fields.keys() & group for group in groups)
        return tuple(found) if is_each_once and all(type(sample.get(key)) is of_type for key in found) else ()

    if schema in (None, "text") and (bodies := only(["text"], of_type=str)):
        return "text", bodies
    if schema in (None, "messages", "sharegpt") and (bodies := only(keys.MESSAGES, of_type=list)):
        return ("chat", bodies) if sample[bodies[0]] else None
    if schema in (None, "prompt_completion", "alpaca") and (
        bodies := only(keys.PROMPTS, keys.COMPLETIONS, of_type=str)
        or only(
            keys.INSTRUCTIONS[1:], keys.COMPLETIONS, ["input"], of_type=str
        )  # `prompt` may hold its input
    ):
        return "completion", bodies
    return None
