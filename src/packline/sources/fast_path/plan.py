"""Work out, from one record and the source's rules, which keys make a plain example."""

from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.errors import Rejected
from packline.model.conventions import keys
from packline.model.conventions.keys import Record
from packline.model.values.arrays import Ints
from packline.sources.columns import all_named
from packline.sources.rules import RecordReader
from packline.sources.schemas.field_names import Meaning, meaning_of
from packline.sources.schemas.shapes import ROLE_NAMED

_MOST_KEYS = 64

PLAIN_ROLES = {name: role for name, role in ROLE_NAMED.items() if name not in keys.CALLING_ROLES}


class KeyPlan(NamedTuple):
    form: Literal["chat", "text", "completion"]
    keys: tuple[str, ...]  # all the keys that a plain record may have
    bodies: tuple[str, ...]  # the key of the messages or the text, or of the prompt, completion and input
    message_keys: tuple[str, str]  # the keys of a message's role and content
    nulls: tuple[str, ...]  # the keys that could change the example, and so must be null or missing
    id: str | None
    split_keys: tuple[str, ...]  # the keys that `RecordReader.split_values` reads
    unused: tuple[str, ...]  # the keys that no schema reads, including the partition columns
    checked: tuple[str, ...]  # the unused keys whose values could make a record doubtful
    kept: tuple[str, ...]  # the keys that hold the fields in `output.keep`


class PlainColumns(NamedTuple):
    """The records of a chunk that may be plain."""

    lines: Ints
    is_plain: NDArray[np.bool_]  # false for a record that has already failed a check
    bodies: list[pa.Array]  # strings. For chats, the roles and the contents of all their messages
    counts: Ints  # for chats, the number of messages in each
    ids: list[Any]
    split_values: list[list[Any]]  # a column for each of the plan's `split_keys`
    values_of: Callable[[str], list[Any]]  # any other key's column, with None where a record lacks the key


def plan_for(sample: Record, reader: RecordReader) -> KeyPlan | None:
    """Make a plan from one record, or return None if that record is not plain."""
    rules, record = reader.rules, reader.rules.partition | sample
    is_nested = any("." in column and column not in sample for column in all_named(rules.columns))
    is_joined = any(isinstance(named, list) for named in rules.columns.values())
    # With two spellings of one key, which of them counts would differ from record to record.
    if (
        is_nested
        or is_joined
        or len(sample) > _MOST_KEYS
        or len(set(map(keys.usual_name, record))) < len(record)
    ):
        return None
    # Map a record whose values are its own keys. The result shows which key each field comes from.
    try:
        mapped = rules.mapped({key: (key,) for key in record})
    except Rejected:
        return None
    sources = {name: key[0] for name, key in keys.known_keys(mapped.record).items() if key}
    fields = {
        name: key
        for name, key in sources.items()
        if name in keys.MEANINGFUL and keys.folded(key) not in rules.ignored
    }
    if "text" in fields and fields.keys() <= {"text", *keys.IMAGES} and "images" not in rules.columns:
        fields = {"text": fields["text"]}  # beside a text, images are unused fields
    filled = {name: key for name, key in fields.items() if record[key] is not None}
    found = _form_of(filled, sample, rules.schema)
    if found is None or not rules.partition.keys().isdisjoint([*fields.values(), *sample]):
        return None
    form, bodies = found
    nulls = tuple(key for name, key in fields.items() if name not in filled)
    id_key = reader.id_column and keys.key_in(record, reader.id_column)
    split_keys = tuple(sorted(reader.keys_for_split_values(record) & sample.keys()))
    # The decoder gives each key one type, so a key can't serve two purposes.
    parts = [*bodies, *nulls, *filter(None, [id_key])]
    if len(set(parts)) < len(parts) or set(bodies) & set(split_keys) or id_key in rules.partition:
        return None
    outer = (keys.key_in(sample, key) for column in rules.keep for key in keys.outer_keys(column))
    if not set(parts).isdisjoint(kept := tuple(dict.fromkeys(filter(None, outer)))):
        return None
    first = sample[bodies[0]][0] if form == "chat" else None
    message_keys = keys.ROLE_AND_CONTENT[type(first) is dict and first.get("from") is not None]
    unused = {key: False for key in sources.values() if key not in fields.values()}
    unused |= {each.path: each.is_harmless for each in mapped.set_aside}
    checked = tuple(
        key
        for key, is_harmless in unused.items()
        if not (is_harmless or rules.ignore == "all" or meaning_of(key) is Meaning.METADATA)
    )
    return KeyPlan(
        form, tuple(sample), bodies, message_keys, nulls, id_key, split_keys, tuple(unused), checked, kept
    )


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
