"""What a source does to each record, in this order: `where`, `transform`, `columns`, and the schema."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import msgspec

from packline.errors import Rejected, escaped
from packline.model.conventions import keys
from packline.model.conventions.keys import (
    ABSENT,
    SPLIT_COLUMN,
    Record,
    is_missing,
    key_in,
    keys_of,
    value_at,
)
from packline.model.example import Example
from packline.model.reasons import NO_SPLIT_KEY, TRANSFORM
from packline.sources.columns import Columns, Mapped, all_named, mapped, named_for, opened
from packline.sources.json_parsing import as_json
from packline.sources.limits import NOT_TEXT
from packline.sources.schemas import SCHEMAS, read_fields
from packline.sources.schemas.field_names import Meaning, meaning_of
from packline.sources.schemas.fields import Fields, Reading
from packline.sources.schemas.unused import Doubt, Holds, doubts_about, rejection
from packline.sources.split_names import split_of_value
from packline.sources.transform import Function, Transform, loaded
from packline.sources.where import Chooser, Where
from packline.storage.documents import checksum

MOST_LISTED = 200  # unused fields of one source

_FLAGS = (*keys.VERDICTS, *keys.SWITCHES)
_FOR_THE_REWARD = " If only the reward function needs it, list it in output.keep."
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


class Interpreted(NamedTuple):
    example: Example
    reading: Reading
    doubts: list[Doubt]  # the unused fields that could change what is trained


class Outcome(NamedTuple):
    """What became of one record. A transform may make several records of one line."""

    id: str | None  # as JSON text
    result: Example | Rejected
    record: Record | None = None  # as `columns` and the schema got it, if it came that far


class Rules(msgspec.Struct, frozen=True, omit_defaults=True):
    schema: str | None = None
    columns: Columns = {}
    where: Where = {}
    transform: Transform | None = None
    split_by: str | None = None
    partition: dict[str, str | None] = {}  # the partition columns in the file's path, with their values
    ignore: list[str] | Literal["all"] = []
    task: Literal["kto", "rl"] | None = None
    keep: list[str] = []

    def for_file(self, name: str) -> "Rules":
        """Add the partition columns that Spark and Hive write as folders in a path, such as `label=true`."""
        found = re.findall(r"(?:^|/)([^/=]+)=([^/]*)(?=/)", name)
        partition = {unquote(key): None if value == _NULL_FOLDER else unquote(value) for key, value in found}
        return msgspec.structs.replace(self, partition=partition)

    def portable(self) -> "Rules":
        """The rules without the transform's folder and run id, so that they can be part of a cache key."""
        return msgspec.structs.replace(self, transform=self.transform and self.transform.portable())

    def columns_used(self, names: Sequence[str]) -> set[str]:
        """Which of a table's columns these rules can read. The others need not be decoded."""
        table = dict.fromkeys(names)
        found = {column: _keys_for(table, column) for column in all_named(self.columns)}
        # If no schema fits, the error suggests a mapping, which needs the values of all the columns.
        fits = all(found.values()) and keys.names_a_schema([*map(keys.usual_name, names), *self.columns])
        if self.transform or self.task == "rl" or self.schema not in (None, *SCHEMAS.built_in) or not fits:
            return set(names)
        named = [*found, *self.where, *self.keep, *filter(None, [self.split_by]), "id", SPLIT_COLUMN]
        wanted = set(filter(self._may_matter, names))
        return wanted.union(*(_keys_for(table, column) for column in named))

    def _may_matter(self, name: str) -> bool:
        if keys.folded(name) in self.ignored:
            return False
        is_checked = self.ignore != "all" and meaning_of(name) is not Meaning.METADATA
        return is_checked or keys.usual_name(name) in keys.MEANINGFUL

    @property
    def ignored(self) -> Collection[str]:
        return () if self.ignore == "all" else list(map(keys.folded, self.ignore))

    def mapped(self, record: Record) -> Mapped:
        """Apply `columns`, and remove any verdict or switch that `where` has already checked."""
        flags = keys.SWITCHES if self.task else _FLAGS
        if checked := [key_in(record, each) for each in self.where if keys.usual_name(each) in flags]:
            named = {key_in(record, column) for column in all_named(self.columns)}
            record = {key: value for key, value in record.items() if key not in checked or key in named}
        return mapped(record, self.columns)

    def interpret(self, record: Record) -> Interpreted:
        """Apply `columns` and the schema. Raises `Rejected` if the record fits no schema."""
        given, reading = self.mapped(record), Reading(self.ignored, self.task)
        reading.set_aside += given.set_aside
        example = read_fields(Fields(given.record, reading, paths=given.paths), given.record, self.schema)
        reading.close()
        if self.ignore == "all":
            return Interpreted(example, reading, [])
        is_named = not self.columns.keys().isdisjoint(["completion", "chosen", "messages"])
        doubts = doubts_about(example, reading, reply_is_named=is_named)
        return Interpreted(example, reading, [each for each in doubts if not self._has_a_use(each)])

    def _has_a_use(self, doubt: Doubt) -> bool:
        if self.task == "rl" and meaning_of(doubt.name) in (Meaning.REPLY, Meaning.REASONING):
            return True  # the reward function gets it
        return doubt.holds is not Holds.MEDIA and self.keeps(doubt.path)

    def keeps(self, path: str) -> bool:
        return any(f"{keys.folded(path)}.".startswith(f"{keys.folded(each)}.") for each in self.keep)


def _keys_for(record: Record, column: str) -> set[str]:
    return {key for outer in keys.outer_keys(column) if (key := key_in(record, outer)) is not None}


def _images_as_digests(value: Any) -> Any:
    """An image that a table holds is the same under any file name."""
    if type(value) is list:
        return list(map(_images_as_digests, value))
    data = value.get("bytes") if type(value) is dict else value
    return (
        checksum(data[1:].encode())
        if type(data) is str and data.startswith(NOT_TEXT) and data[1:].isascii()
        else value
    )


def id_as_json(value: Any) -> str | None:
    if is_missing(value):
        return None
    return str(value) if type(value) is int else escaped(as_json(value))  # `str` is just a shortcut


class RecordReader:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        columns: Columns = {"id": "id", SPLIT_COLUMN: SPLIT_COLUMN, **rules.columns}
        self.id_column, self._split = (
            next(iter(named_for(columns, each)), None) for each in ("id", SPLIT_COLUMN)
        )
        self._transform: Function | None = None
        self.unseen = {*all_named(rules.columns), *rules.keep}  # the named columns that no record has had yet
        self.chooser = Chooser(rules.where)
        self._unused: set[str] = set()
        self.added = 0  # how many more records than lines the transform has given so far
        read_here = filter(None, [self.id_column, self._split, rules.split_by, *rules.where])
        self._read_here = set(map(keys.folded, read_here))

    @contextmanager
    def ready(self) -> Iterator[None]:
        with loaded(self.rules.transform) if self.rules.transform else nullcontext() as self._transform:
            yield

    def read(self, record: Record) -> list[Outcome]:
        if self.rules.partition:
            record = self.rules.partition | record
        record_id = self._id_of(record)
        self.unseen.discard(self.id_column if record_id else None)
        try:
            split_key, split = self.split_values(record)
            if self._transform is None:
                return [self._outcome(record, record, record_id, split_key, split)]
            if not (made := self._transform(record)):
                raise Rejected(TRANSFORM, "The transform gave no record.")
        except Rejected as error:
            return [Outcome(record_id, error.with_traceback(None))]
        return [
            self._outcome(
                each,
                record,
                self._id_of(each) or record_id,
                self._split_key_of(each) or split_key,
                self._split_value(each) or split,
            )
            for each in made
        ]

    def _outcome(
        self, record: Record, original: Record, record_id: str | None, split_key: str | None, split: Any
    ) -> Outcome:
        """`original` is the record before any transform."""
        self.note_columns(record)
        try:
            example, reading, doubts = self.rules.interpret(record)
            if doubts:
                raise rejection(doubts, _FOR_THE_REWARD if example.is_prompt else "")
        except Rejected as error:
            return Outcome(record_id, error.with_traceback(None), record)
        split = split_of_value(split)
        if self.rules.split_by and not (split_key or split):
            problem = (
                f"Expected a value under {self.rules.split_by!r}, for curate.split_by. The record has "
                f"{keys_of(record)}."
            )
            return Outcome(record_id, Rejected(NO_SPLIT_KEY, problem, field=self.rules.split_by))
        unused = [each.path for each in reading.unused()]
        others = self._other_columns(record, unused) if example.is_prompt else {}
        self.note_unused(path for path in unused if path.partition(".")[0] not in others)
        kept = self.kept_of(original, record, others=others)
        example = msgspec.structs.replace(example, id=record_id, split=split, split_key=split_key, kept=kept)
        return Outcome(record_id, example, record)

    def _other_columns(self, record: Record, unused: list[str]) -> Record:
        """The columns that are no part of a prompt. A reward function may need any of them."""
        left_out = {*self.rules.ignored, "id", SPLIT_COLUMN}
        return {key: record[key] for key in unused if key in record and keys.folded(key) not in left_out}

    def kept_of(self, *records: Record, others: Record | None = None) -> str | None:
        """The fields in `output.keep` as JSON, each from the last of these records that has it."""
        kept = dict(others or ())
        for record in records if self.rules.keep else ():
            record = opened(record, self.rules.keep)
            found = {
                name: value for name in self.rules.keep if (value := value_at(record, name)) is not ABSENT
            }
            self.unseen -= found.keys()
            kept |= found
        return escaped(as_json(kept)) if kept else None

    def note_columns(self, record: Record) -> None:
        if self.unseen:
            record = opened(record, self.unseen)

            self.unseen = {column for column in self.unseen if value_at(record, column) is ABSENT}

    def note_unused(self, paths: Iterable[str]) -> None:
        self._unused.update(paths)
        if len(self._unused) > 10 * MOST_LISTED:  # keys that are data, such as ids, have no end
            self._unused = set(self.unused)

    @property
    def unused(self) -> list[str]:
        """The first of the fields, by name, that kept records have and that nothing uses."""
        paths = (path for path in self._unused if keys.folded(path) not in self._read_here)
        return sorted({escaped(path[:200]) for path in paths if not self.rules.keeps(path)})[:MOST_LISTED]

    def split_values(self, record: Record) -> tuple[str | None, Any]:
        """The record's `curate.split_by` key and `split` value. Raises `Rejected` if `where` filters it."""
        if self.rules.where:
            self.chooser.require_wanted(record)
        return self._split_key_of(record), self._split_value(record)

    def keys_for_split_values(self, record: Record) -> set[str]:
        """The keys of this record that `split_values` reads."""
        columns = filter(None, [*self.rules.where, self.rules.split_by, self._split])
        return set().union(*(_keys_for(record, column) for column in columns))

    def _split_value(self, record: Record) -> Any:
        if self._split is None or (value := value_at(record, self._split)) is ABSENT:
            return None
        self.unseen.discard(self._split)
        return value

    def _split_key_of(self, record: Record) -> str | None:
        """The split key as text, so that 7 in JSON, "7" in CSV and 7.0 from pandas are the same key."""
        value = value_at(record, self.rules.split_by) if self.rules.split_by else None
        if is_missing(value):
            return None
        value = _images_as_digests(value)
        text = value if type(value) is str else json.dumps(value, sort_keys=True)
        return escaped(re.sub(r"^(-?\d+)\.0+$", r"\1", text.strip()))

    def _id_of(self, record: Record) -> str | None:
        return id_as_json(value_at(record, self.id_column)) if self.id_column else None
