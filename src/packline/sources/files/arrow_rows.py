"""Arrow's rows as lines of JSON, for Parquet and Arrow files and for Spark's tables."""

import json
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from packline.sources.files.base import MAX_RECORD_BYTES, Line, too_large

TOO_LARGE = too_large("The row", "Split it, or leave out its largest column.")

_BATCH_BYTES = 2 << 20
_BATCH_ROWS = 4096
# Stands for bytes that are not text, such as an image. It rejects a record only if that field is used.
_NOT_TEXT = "\udc80"

_encode = msgspec.json.Encoder(decimal_format="number").encode


def json_rows(batch: pa.RecordBatch) -> Iterator[Line]:
    if len(batch) > _BATCH_ROWS or (len(batch) > 1 and batch.nbytes > _BATCH_BYTES):
        yield from json_rows(batch.slice(0, len(batch) // 2))
        yield from json_rows(batch.slice(len(batch) // 2))
    elif batch.nbytes > MAX_RECORD_BYTES and _own_bytes(batch) > MAX_RECORD_BYTES:
        yield from [TOO_LARGE] * len(batch)
    else:
        columns = [_values(column) for column in batch.columns]
        for row in zip(*columns, strict=True) if columns else [()] * len(batch):
            record = dict(zip(batch.schema.names, row, strict=True))
            try:
                yield _encode(record)
            except UnicodeEncodeError:
                yield json.dumps(record, default=float).encode()


def _own_bytes(batch: pa.RecordBatch) -> int:
    """Without the dictionaries, which all rows share."""
    return sum(column.nbytes for column in batch.columns if not pa.types.is_dictionary(column.type))


def _values(array: pa.Array) -> list[Any]:
    """What JSON can hold. `to_pylist` is several times slower, and fails on some values of unused columns."""
    kind, types = array.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return [value and str(value) for value in array.to_pylist()]
        values = _values(array.storage)
        return list(map(_parsed, values)) if kind.extension_name == "arrow.json" else values
    if types.is_dictionary(kind):
        return _values(array.dictionary_decode())
    if types.is_struct(kind):
        # A struct gives each row the keys of all the others, so a null there means that the key is absent.
        names, fields = [field.name for field in kind], map(_values, array.flatten())
        rows = zip(*fields, strict=True) if names else [()] * len(array)
        return _with_nulls(
            array, [{k: v for k, v in zip(names, row, strict=True) if v is not None} for row in rows]
        )
    if types.is_map(kind):
        pairs = _values(array.view(pa.list_(kind.field(0))))
        key, item = kind.key_field.name, kind.item_field.name
        return [each if each is None else {str(pair[key]): pair.get(item) for pair in each} for each in pairs]
    if hasattr(kind, "value_field"):  # any kind of list
        items = _values(array.flatten())
        ends = accumulate(pc.list_value_length(array).fill_null(0).to_numpy().tolist(), initial=0)
        return _with_nulls(array, [items[start:end] for start, end in pairwise(ends)])
    if types.is_timestamp(kind):
        array = array.view(pa.timestamp(kind.unit))  # in UTC, which needs no table of time zones
    if types.is_temporal(kind) and not types.is_interval(kind):
        array = array.cast(pa.string())
    try:
        values = array.to_pylist()
    except UnicodeDecodeError:
        values = array.cast(pa.large_binary()).to_pylist()
    if type(next((value for value in values if value is not None), None)) is bytes:
        return list(map(_text, values))
    return list(values)


def _with_nulls(array: pa.Array, values: list[Any]) -> list[Any]:
    if not array.null_count:
        return values
    return [
        value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)
    ]


def _text(data: bytes | None) -> str | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return _NOT_TEXT


def _parsed(text: str | None) -> Any:
    try:
        return text and json.loads(text)
    except (ValueError, RecursionError):
        return text
