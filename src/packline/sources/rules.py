"""What a source does to each record, in this order: `where`, `transform`, `columns`, and the schema."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from urllib.parse import unquote

import msgspec

from packline.errors import Rejected
from packline.model import keys
from packline.model.keys import ABSENT, Record, key_in, keys_of, known_keys, value_at
from packline.model.reasons import NO_SCHEMA, NO_SPLIT_KEY, TRANSFORM, WHERE
from packline.sources.files.base import Line
from packline.sources.json_parsing import parse_line
from packline.sources.schemas import read_record
from packline.sources.schemas.chats import Example
from packline.sources.schemas.column_hints import remedy_for
from packline.sources.schemas.messages import ends_on_reply
from packline.sources.schemas.prompts import listed
from packline.sources.split_names import SPLIT_COLUMN, split_of_value
from packline.sources.transform import Function, Transform, loaded

# Each field that `columns` can fill, and the keys that it then outweighs.
FIELDS = {
    "messages": (*keys.MESSAGES, *keys.PROMPTS, *keys.COMPLETIONS, "text"),
    "prompt": (*keys.MESSAGES, *keys.PROMPTS, "context", "text"),
    "completion": (*keys.COMPLETIONS, *keys.CHOSEN, *keys.REJECTED, "text"),
    "chosen": keys.CHOSEN,
    "rejected": keys.REJECTED,
    "text": (*keys.MESSAGES, *keys.COMPLETIONS, *keys.CHOSEN, *keys.REJECTED),
    "input": ("input", "context"),
    "reasoning": keys.REASONING,
    "system": keys.SYSTEMS,
    "history": ("history",),
    "tools": ("tools", "functions"),
    "id": ("id",),
    SPLIT_COLUMN: (),
}
OPTIONAL_FIELDS = ("input", "reasoning", "system", "history", "tools", "id", SPLIT_COLUMN)

_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"

Scalar = str | int | float | bool | None


class Rules(msgspec.Struct, frozen=True, omit_defaults=True):
    schema: str | None = None
    columns: dict[str, str | None] = {}  # our field: their column, or None to go without
    where: dict[str, list[Scalar]] = {}
    transform: Transform | None = None
    split_by: str | None = None
    partition: dict[str, str | None] = {}  # the columns that a file's folders hold

    def for_file(self, name: str) -> "Rules":
        """Spark and Hive move the columns that they partition by into folders such as `label=true`."""
        found = re.findall(r"(?:^|/)([^/=]+)=([^/]*)(?=/)", name)
        partition = {unquote(key): None if value == _NULL_FOLDER else unquote(value) for key, value in found}
        return msgspec.structs.replace(self, partition=partition)

    def portable(self) -> "Rules":
        """Without what ties the transform to a folder and a run, for keys."""
        transform = self.transform and msgspec.structs.replace(self.transform, root="", run="")
        return msgspec.structs.replace(self, transform=transform)


class RecordReader:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self._id = rules.columns.get("id", "id")
        self._split = rules.columns.get(SPLIT_COLUMN, SPLIT_COLUMN)
        self._transform: Function | None = None
        self.seen: set[str] = set()  # the names in `columns` that some record has had
        self.record_id: str | None = None  # of the last record, as JSON text, so that 7 and "7" stay apart
        self.split_key: str | None = None  # its value under `split_by`
        self.split: str | None = None  # the held-out split that its `split` column names

    @contextmanager
    def ready(self) -> Iterator[None]:
        with loaded(self.rules.transform) if self.rules.transform else nullcontext() as self._transform:
            yield

    def read(self, line: Line) -> list[Example]:
        """Nothing for a blank line. Raises `Rejected` for a record that is left out."""
        self.record_id = None
        if not isinstance(line, bytes):
            raise Rejected(*line)
        if not line or (record := parse_line(line)) is None:
            return []
        if self.rules.partition:
            record = self.rules.partition | record
        self.record_id = self._id_of(record)
        if self.rules.where:
            self._require_wanted(record)
        self.split_key, split = self._split_key_of(record), self._split_value(record)
        if self._transform:
            if (changed := self._transform(record)) is None:
                raise Rejected(TRANSFORM, "The transform returned None.")
            record, self.record_id = changed, self._id_of(changed) or self.record_id
            self.split_key = self._split_key_of(changed) or self.split_key
            split = self._split_value(changed) or split
        self.split = split_of_value(split)
        try:
            examples = read_record(self._mapped(record), self.rules.schema)
        except Rejected as error:
            if error.reason != NO_SCHEMA:
                raise
            raise Rejected(error.reason, f"{error.message} {remedy_for(record)}") from None
        if self.rules.split_by and not (self.split_key or self.split):
            raise Rejected(
                NO_SPLIT_KEY,
                f"Expected a value under {self.rules.split_by!r}, for curate.split_by. The record has "
                f"{keys_of(record)}.",
            )
        return examples

    def _split_value(self, record: Record) -> Any:
        return self._value(record, self._split) if self._split else None

    def _split_key_of(self, record: Record) -> str | None:
        """As text, since one customer is 7 in JSON, "7" in a CSV file, and 7.0 in a file from pandas."""
        value = value_at(record, self.rules.split_by) if self.rules.split_by else None
        if value is None or value is ABSENT or value != value:  # the last is NaN
            return None
        text = value if type(value) is str else json.dumps(value, sort_keys=True)
        return re.sub(r"^(-?\d+)\.0+$", r"\1", text.strip()).encode(errors="backslashreplace").decode()

    def _id_of(self, record: Record) -> str | None:
        value = value_at(record, self._id) if self._id else None
        if value is None or value is ABSENT:
            return None
        try:
            return msgspec.json.encode(value).decode()
        except UnicodeEncodeError:  # a lone surrogate
            return json.dumps(value)

    def _value(self, record: Record, column: str) -> Any:
        if (value := value_at(record, column)) is ABSENT:
            return None
        self.seen.add(column)
        return value

    def _require_wanted(self, record: Record) -> None:
        for column, wanted in self.rules.where.items():
            found = value_at(record, column)
            if not any(_is(None if found is ABSENT else found, each) for each in wanted):
                shown = f"not among {keys_of(record)}" if found is ABSENT else f"{json.dumps(found):.60}"
                raise Rejected(WHERE, f"{column!r} is {shown}.")

    def _mapped(self, record: Record) -> Record:
        columns, where = self.rules.columns, self.rules.where
        if not columns and not where:
            return record
        fields = {field: self._value(record, column) for field, column in columns.items() if column}
        for field, value in fields.items():
            if value is None and field not in OPTIONAL_FIELDS:
                problem = f"Expected a value under {columns[field]!r}, but the record has {keys_of(record)}."
                raise Rejected(NO_SCHEMA, problem)
        # An id may also be a prompt, say, and `where` has had its say on a label.
        used = {
            key_in(record, column)
            for field, column in columns.items()
            if column and field not in ("id", SPLIT_COLUMN)
        }
        used |= {key_in(record, column) for column in where if keys.folded(column) in keys.VERDICTS}
        outweighed = {name for field in columns for name in FIELDS[field]}
        rest = known_keys({key: value for key, value in record.items() if key not in used})
        # A prompt is just its column, unless Alpaca's input is to follow it.
        if "prompt" in fields and (
            "input" in fields or keys.folded(columns["prompt"] or "") == "instruction"
        ):
            fields["instruction"] = fields.pop("prompt")
            outweighed -= set() if "input" in columns else {"input", "context"}
        # The other side of a pair means nothing once one side is used as something else.
        sides = {"chosen", "rejected"}
        if "messages" in fields and sides.isdisjoint(columns) and not sides <= rest.keys():
            outweighed |= {*keys.CHOSEN, *keys.REJECTED}
        # A chat that has its reply would be trained in place of the completion that was asked for.
        if "completion" in fields:
            outweighed |= {key for key in keys.MESSAGES if ends_on_reply(listed(rest.get(key), key))}
        return {key: value for key, value in rest.items() if key not in outweighed} | fields


def _is(found: Any, wanted: Scalar) -> bool:
    """A cell of a CSV file is text, so text also equals the number, truth value or null that it spells."""
    if (type(found) is str) == (type(wanted) is str):
        return bool(found == wanted)
    text, other = (found, wanted) if type(found) is str else (wanted, found)
    try:
        spelled = json.loads(str(text)[:100].strip().lower() or "null")
    except ValueError:
        return False
    return type(spelled) not in (list, dict) and bool(spelled == other)
