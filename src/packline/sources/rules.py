"""What a source does to each record, in this order: `where`, `transform`, `columns`, and the schema."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from urllib.parse import unquote

import msgspec

from packline.errors import Rejected, escaped
from packline.model import keys
from packline.model.example import Example
from packline.model.keys import (
    ABSENT,
    MAPPABLE_FIELDS,
    OPTIONAL_FIELDS,
    SPLIT_COLUMN,
    Record,
    key_in,
    keys_of,
    known_keys,
    value_at,
)
from packline.model.reasons import NO_SCHEMA, NO_SPLIT_KEY, TRANSFORM, WHERE
from packline.sources.json_parsing import as_json
from packline.sources.schemas import SCHEMAS, read_record
from packline.sources.schemas.column_hints import remedy_for
from packline.sources.schemas.messages import ends_on_reply
from packline.sources.schemas.prompts import listed
from packline.sources.split_names import split_of_value
from packline.sources.transform import Function, Transform, loaded

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"

Scalar = str | int | float | bool | None


class Rules(msgspec.Struct, frozen=True, omit_defaults=True):
    schema: str | None = None
    columns: dict[str, str | None] = {}  # maps packline's field to a column, or to None to omit it
    where: dict[str, list[Scalar]] = {}
    transform: Transform | None = None
    split_by: str | None = None
    partition: dict[str, str | None] = {}  # the partition columns in the file's path, with their values

    def for_file(self, name: str) -> "Rules":
        """Add the partition columns that Spark and Hive write as folders in a path, such as `label=true`."""
        found = re.findall(r"(?:^|/)([^/=]+)=([^/]*)(?=/)", name)
        partition = {unquote(key): None if value == _NULL_FOLDER else unquote(value) for key, value in found}
        return msgspec.structs.replace(self, partition=partition)

    def portable(self) -> "Rules":
        """The rules without the transform's folder and run id, so that they can be part of a cache key."""
        transform = self.transform and msgspec.structs.replace(self.transform, root="", run="")
        return msgspec.structs.replace(self, transform=transform)

    def columns_used(self, names: Sequence[str]) -> set[str]:
        """Which of a table's columns these rules can read. The others need not be decoded."""
        table = dict.fromkeys(names)
        found = {column: _keys_for(table, column) for column in self.columns.values() if column}
        # If no schema fits, the error suggests a mapping, which needs the values of all the columns.
        fits = all(found.values()) and keys.names_a_schema([*map(keys.folded, names), *self.columns])
        if self.transform or self.schema not in (None, *SCHEMAS.built_in) or not fits:
            return set(names)
        named = [*found, *self.where, *filter(None, [self.split_by]), "id", SPLIT_COLUMN]
        meaningful = {name for name in names if keys.folded(name) in keys.MEANINGFUL}
        return meaningful.union(*(_keys_for(table, column) for column in named))


def _keys_for(record: Record, column: str) -> set[str]:
    return {key for outer in keys.outer_keys(column) if (key := key_in(record, outer)) is not None}


def id_as_json(value: Any) -> str | None:
    if value is None or value is ABSENT or value != value:  # only NaN differs from itself
        return None
    return str(value) if type(value) is int else escaped(as_json(value))  # `str` is just a shortcut


class RecordReader:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.id_column = rules.columns.get("id", "id")
        self._split = rules.columns.get(SPLIT_COLUMN, SPLIT_COLUMN)
        self._transform: Function | None = None
        self.seen: set[str] = set()  # the names in `columns` that some record has had
        self.record_id: str | None = None  # the id of the last record read, as JSON text

    @contextmanager
    def ready(self) -> Iterator[None]:
        with loaded(self.rules.transform) if self.rules.transform else nullcontext() as self._transform:
            yield

    def read(self, record: Record) -> Example:
        """Turn a record into an example. Raises `Rejected` if the record is rejected or filtered."""
        if self.rules.partition:
            record = self.rules.partition | record
        self.record_id = self._id_of(record)
        split_key, split = self.split_values(record)
        if self._transform:
            if (changed := self._transform(record)) is None:
                raise Rejected(TRANSFORM, "The transform returned None.")
            record, self.record_id = changed, self._id_of(changed) or self.record_id
            split_key, split = self._split_key_of(changed) or split_key, self._split_value(changed) or split
        split = split_of_value(split)
        try:
            example = read_record(self.mapped(record), self.rules.schema)
        except Rejected as error:
            if error.reason != NO_SCHEMA:
                raise
            raise Rejected(NO_SCHEMA, error.problem.text, remedy_for(record)) from None
        if self.rules.split_by and not (split_key or split):
            raise Rejected(
                NO_SPLIT_KEY,
                f"Expected a value under {self.rules.split_by!r}, for curate.split_by. The record has "
                f"{keys_of(record)}.",
                field=self.rules.split_by,
            )
        return msgspec.structs.replace(example, id=self.record_id, split=split, split_key=split_key)

    def split_values(self, record: Record) -> tuple[str | None, Any]:
        """The record's `curate.split_by` key and `split` value. Raises `Rejected` if `where` filters it."""
        if self.rules.where:
            self._require_wanted(record)
        return self._split_key_of(record), self._split_value(record)

    def keys_for_split_values(self, record: Record) -> set[str]:
        """The keys of this record that `split_values` reads."""
        columns = filter(None, [*self.rules.where, self.rules.split_by, self._split])
        return set().union(*(_keys_for(record, column) for column in columns))

    def _split_value(self, record: Record) -> Any:
        return self._value(record, self._split) if self._split else None

    def _split_key_of(self, record: Record) -> str | None:
        """The split key as text, so that 7 in JSON, "7" in CSV and 7.0 from pandas are the same key."""
        value = value_at(record, self.rules.split_by) if self.rules.split_by else None
        if value is None or value is ABSENT or value != value:  # only NaN differs from itself
            return None
        text = value if type(value) is str else json.dumps(value, sort_keys=True)
        return escaped(re.sub(r"^(-?\d+)\.0+$", r"\1", text.strip()))

    def _id_of(self, record: Record) -> str | None:
        return id_as_json(value_at(record, self.id_column)) if self.id_column else None

    def _value(self, record: Record, column: str) -> Any:
        if (value := value_at(record, column)) is ABSENT:
            return None
        self.seen.add(column)
        return value

    def _require_wanted(self, record: Record) -> None:
        for column, wanted in self.rules.where.items():
            found = value_at(record, column)
            if not any(_matches_where(None if found is ABSENT else found, each) for each in wanted):
                shown = f"not among {keys_of(record)}" if found is ABSENT else f"{json.dumps(found):.60}"
                raise Rejected(WHERE, f"{column!r} is {shown}.", field=column)

    def mapped(self, record: Record) -> Record:
        """The record with the source's `columns` under packline's own names."""
        columns, where = self.rules.columns, self.rules.where
        if not columns and not where:
            return record
        fields = {field: self._value(record, column) for field, column in columns.items() if column}
        for field, value in fields.items():
            if value is None and field not in OPTIONAL_FIELDS:
                problem = f"Expected a value under {columns[field]!r}, but the record has {keys_of(record)}."
                raise Rejected(NO_SCHEMA, problem, field=columns[field] or "")
        # Remove each mapped column, except the id and the split, and any verdict that `where` has checked.
        used = {
            key_in(record, column)
            for field, column in columns.items()
            if column and field not in ("id", SPLIT_COLUMN)
        }
        used |= {key_in(record, column) for column in where if keys.folded(column) in keys.VERDICTS}
        outweighed = {name for field in columns for name in MAPPABLE_FIELDS[field]}
        rest = known_keys({key: value for key, value in record.items() if key not in used})
        # Nothing is added to a mapped prompt, unless it is an Alpaca instruction, which `input` follows.
        if "prompt" in fields and (
            "input" in fields or keys.folded(columns["prompt"] or "") == "instruction"
        ):
            fields["instruction"] = fields.pop("prompt")
            outweighed -= set() if "input" in columns else set(keys.INPUTS)
        # If one side of a pair is mapped to `messages`, the other side is ignored.
        sides = {"chosen", "rejected"}
        if "messages" in fields and sides.isdisjoint(columns) and not sides <= rest.keys():
            outweighed |= {*keys.CHOSEN, *keys.DISPREFERRED}
        # Drop a chat that ends with a reply. Otherwise it would be trained instead of the mapped completion.
        if "completion" in fields:
            outweighed |= {key for key in keys.MESSAGES if ends_on_reply(listed(rest.get(key), key))}
        return {key: value for key, value in rest.items() if key not in outweighed} | fields


def _matches_where(found: Any, wanted: Scalar) -> bool:
    """Whether a value matches `where`. CSV cells are text, so "7", "true" and "" match 7, true and null."""
    if (type(found) is str) == (type(wanted) is str):
        return bool(found == wanted)
    text, other = (found, wanted) if type(found) is str else (wanted, found)
    try:
        spelled = json.loads(str(text)[:100].strip().lower() or "null")
    except ValueError:
        return False
    return type(spelled) not in (list, dict) and bool(spelled == other)
