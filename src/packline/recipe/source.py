"""One of a recipe's sources. docs/sources.md describes its keys for users."""

import codecs
import math
import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from packline.model.conventions.keys import (
    FIELD_NAMED,
    JOINABLE_FIELDS,
    MAPPABLE_FIELDS,
    OPTIONAL_FIELDS,
    folded,
)
from packline.packing.random_subset import MAX_PASSES
from packline.recipe.base import Location, Locations, Section, Text, Texts, name_in
from packline.recipe.dates import Interval, fill_dates
from packline.recipe.problems import one_of, sentence
from packline.sources.files import ENDINGS
from packline.sources.files.base import FileOptions
from packline.sources.in_memory import table_of
from packline.sources.schemas import SCHEMAS
from packline.sources.where import COMPARISONS

NOT_STORED = "not stored"  # stands for a query or a table in a stored recipe

_WITH_LISTS = (*JOINABLE_FIELDS, "images")
_DATE = re.compile(r"\{\{\s*(ds|data_interval_)")
# The keys that only some kinds of source take.
_ONLY_WITH = dict.fromkeys(
    ["config", "format", "records", "encoding", "separator", "header", "quotes"], ("path",)
) | {
    "args": ("sql",),
    "order_by": ("table", "sql"),
}


def _dated(text: str) -> str:
    fill_dates(text, Interval.today())  # refuses an unknown placeholder
    return text


def _undated(text: str) -> str:
    if _DATE.search(text):
        raise ValueError(
            'dates are never spliced in here. Write `sql:` with :day, and give `args: {day: "{{ ds }}"}`'
        )
    return text


def _encoding(name: str) -> str:
    try:
        b" ".decode(name, "ignore")  # refuses a codec that is not for text, such as base64
        found = codecs.lookup(name).name
    except (LookupError, ValueError):
        raise ValueError(
            f"{name!r:.40} is not a known encoding. Give one such as cp1252 or gb18030"
        ) from None
    # A byte-order mark overrides the setting. Without a mark, assume little-endian, as Windows writes.
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(found, found)


def _separator(text: str) -> str:
    text = "\t" if text.lower() in ("tab", "\\t") else text
    if len(text) != 1 or text in '"\r\n':
        raise ValueError(f'expected one character, such as ";" or "\\t", found {text!r:.40}')
    return text


def _columns(columns: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, given in columns.items():
        if (field := FIELD_NAMED.get(name.lower())) is None:
            raise ValueError(
                f"packline's field comes first, as in {{prompt: question}}. {one_of(name, MAPPABLE_FIELDS)}"
            )
        if field in fields:
            raise ValueError(f"{name} means {field}, which is given twice. Keep one")
        if given is None and field in OPTIONAL_FIELDS:
            fields[field] = None
            continue
        named = [_column(each, name) for each in (given if given and type(given) is list else [given])]
        if len(named) > 1 and field not in _WITH_LISTS:
            raise ValueError(f"{name} takes one column. Only these take a list: {', '.join(_WITH_LISTS)}")
        fields[field] = named if len(named) > 1 else named[0]
    if "text" in fields and (others := fields.keys() - {"text", "id", "split"}):
        raise ValueError(f"a text has no {min(others)}. Keep one of the two")
    if "completion" in fields and (others := fields.keys() & {"chosen", "rejected"}):
        raise ValueError(f"a record has a completion or {min(others)}, not both. Keep one")
    return fields


def _column(column: Any, name: str) -> str | int:
    column = int(column) if type(column) is str and re.fullmatch(r"[1-9]\d{0,3}", column) else column
    if type(column) is int and column < 1:
        raise ValueError(f"{name} is {column}, but columns count from 1")
    if not (column and isinstance(column, str | int)) or type(column) is bool:
        raise ValueError(f"expected a column's name or number for {name}, found {column!r:.40}")
    return column


def _words_or_list(*words: str) -> AfterValidator:
    """Accept one of these words, or else a list of names. One name may stand without brackets."""

    def check(value: Any) -> Any:
        if value is None or value in words:
            return value
        names = value if type(value) is list else [value]
        if not all(type(each) in (str, int) and each != "" for each in names):
            raise ValueError(f"expected a list of texts, or {' or '.join(words)}, found {value!r:.40}")
        return list(map(str, names))

    return AfterValidator(check)


def _values(value: Any, what: str) -> list[Any]:
    values = value if isinstance(value, list) else [value]
    for each in values:
        is_whole = type(each) is int and abs(each) < 1 << 63
        is_finite = type(each) is float and math.isfinite(each)
        if not (each is None or is_whole or is_finite or type(each) in (str, bool)):
            raise ValueError(f"expected text, a number, true, false, null or a list of those for {what}")
    return values


def _where(where: Any) -> Any:
    if not isinstance(where, dict):
        return where
    if _DATE.search(str(where)):
        raise ValueError("dates only work in `path` and `args`. Give the value itself")
    return {
        str(column): (_condition if isinstance(value, dict) else _values)(value, str(column))
        for column, value in where.items()
    }


def _condition(given: dict[Any, Any], column: str) -> dict[str, Any]:
    if not given:
        raise ValueError(f"expected a condition for {column}, such as {{not: acme}} or {{at_least: 1}}")
    condition: dict[str, Any] = {}
    for name, value in given.items():
        if name == "not":
            condition[name] = _values(value, f"{column}.not")
        elif name not in COMPARISONS:
            problem = sentence(f"in {column}, {one_of(str(name), ['not', *COMPARISONS])}")
            raise ValueError(f"{problem} For a column inside {column}, write {column}.{name}")
        elif type(value) not in (int, float):
            raise ValueError(f"expected a number for {column}.{name}, found {value!r:.40}")
        else:
            [condition[name]] = _values(value, f"{column}.{name}")
    return condition


def _args(args: Any) -> Any:
    is_by_name = isinstance(args, dict) and all(type(name) is str for name in args)
    if not (is_by_name or isinstance(args, list)):
        raise ValueError('expected values by name, as in {day: "{{ ds }}"}, or a list')
    for name, value in args.items() if is_by_name else enumerate(args, 1):
        for each in _values(value, f"{name} (quote a date that starts with {{{{)"):
            _dated(str(each))
    return args


def _table(data: Any) -> Any:
    return data if type(data) is str and data == NOT_STORED else table_of(data)


def function_name(name: str) -> str:
    if not re.fullmatch(r"(.+\.py|\w+(\.\w+)*):\w+", name):
        raise ValueError(f"expected module:function or file.py:function, found {name!r:.80}")
    return name


def split_name(name: str) -> str:
    """Validate a split's name. The name is a prefix of file names, and `datasets` must accept it."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name) or name == "all":
        raise ValueError(
            f"{name!r:.60} can't name a split. Use small letters, digits and underscores, as in validation"
        )
    return name


Encoding = Annotated[Text, AfterValidator(_encoding)]
# Of a sheet or a data set's configuration, which may look like a number: 2024.
Name = Annotated[Text, BeforeValidator(lambda name: str(name) if type(name) is int else name)]


class Source(Section):
    path: Annotated[Location, AfterValidator(_dated)] | None = None
    table: Annotated[Text, AfterValidator(_undated)] | None = None
    sql: Annotated[Text, AfterValidator(_undated)] | None = Field(None, repr=False)
    data: Annotated[Any, AfterValidator(_table)] = Field(None, repr=False)
    config: Name | None = None
    args: Annotated[Any, AfterValidator(_args)] = Field(None, repr=False)
    order_by: Texts = []
    name: Text | None = None
    format: Annotated[str, name_in(ENDINGS)] | None = None
    records: Name | None = None
    encoding: Encoding | None = None
    separator: Annotated[Text, AfterValidator(_separator)] | None = None
    header: bool | None = None
    quotes: bool | None = None
    schema_: Annotated[str, name_in(SCHEMAS)] | None = Field(None, alias="schema")
    columns: Annotated[dict[str, Any], AfterValidator(_columns)] = {}
    ignore: Annotated[Any, _words_or_list("all")] = None
    special_tokens: Annotated[Any, _words_or_list("all", "none")] = None
    image_folder: Location | None = None
    allowed_folders: Locations = []
    where: Annotated[dict[str, Any], BeforeValidator(_where)] = {}
    transform: Annotated[Text, AfterValidator(function_name)] | None = None
    split: Annotated[str, AfterValidator(split_name)] | None = None
    repeat: float = Field(default=1.0, ge=0, le=MAX_PASSES)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = [key for key in ("path", "table", "sql", "data") if getattr(self, key) is not None]
        if len(kinds) != 1:
            raise ValueError(
                f"give only one of {' and '.join(kinds)}"
                if kinds
                else "path is missing. Add it, or table or sql"
            )
        for key, needs in _ONLY_WITH.items():
            if getattr(self, key) not in (None, []) and kinds[0] not in needs:
                raise ValueError(f"{key} goes with {' or '.join(needs)}, not with {kinds[0]}. Remove it")
        mapped = {folded(str(column)) for column in self.named_columns}
        for name in self.ignore if type(self.ignore) is list else []:
            if folded(name) in mapped:
                raise ValueError(f"{name!r:.60} is both in columns and in ignore. Keep one")
        return self

    @property
    def named_columns(self) -> list[str | int]:
        lists = (each if type(each) is list else [each] for each in self.columns.values() if each)
        return [column for each in lists for column in each]

    @property
    def file_options(self) -> FileOptions:
        # With a transform, `columns` names the keys of its result.
        named = () if self.transform else tuple(self.named_columns)
        layout = self.format, self.encoding, self.separator, self.header, self.quotes
        return FileOptions(*layout, named, self.records, has_transform=bool(self.transform))


def is_dated(source: Source) -> bool:
    return bool(_DATE.search(f"{source.path} {source.args}"))
