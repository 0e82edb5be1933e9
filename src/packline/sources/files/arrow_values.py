"""Convert Arrow values to the Python values that JSON would give, and hash them."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from packline.errors import Rejected
from packline.media.headers import FILE_START
from packline.model.values.arrays import bytes_of
from packline.model.values.json_values import deeper_than
from packline.sources.json_parsing import MAX_DEPTH, parse_json
from packline.sources.limits import NOT_TEXT

_encode = msgspec.json.Encoder(decimal_format="number").encode


def python_values(array: pa.Array) -> list[Any]:
    """Convert an array to JSON-like Python values. A decimal becomes a number, and NaN becomes None."""
    return _values(array, lambda numbers: list(msgspec.json.decode(_encode(numbers))))


def json_lines(batch: pa.RecordBatch) -> Iterator[bytes]:
    """Yield each row as JSON. The text must never change, since its hash orders a Spark table's rows."""
    columns = [_values(column, list) for column in batch.columns]
    for row in zip(*columns, strict=True) if columns else [()] * len(batch):
        record = dict(zip(batch.schema.names, row, strict=True))
        try:
            yield _encode(record)
        except UnicodeEncodeError:  # it holds `NOT_TEXT`
            yield json.dumps(record, default=float).encode()


def digest_of_rows(rows: pa.RecordBatch) -> str:
    values = hashlib.sha256(json.dumps(rows.schema.names).encode())
    for column in rows.columns:
        _hash_values(column, values.update)
    return values.hexdigest()


def _hash_values(array: pa.Array, update: Callable[[Any], None]) -> None:
    """Feed an array's values to a hash. Whole buffers can't be hashed, as they may hold unused bytes."""
    kind = array.type
    update(f"{kind} {len(array)} {array.null_count};".encode())
    if array.null_count == len(array):
        return
    if array.null_count:
        update(array.is_valid().to_numpy(zero_copy_only=False).tobytes())
    if pa.types.is_struct(kind):
        for field in array.flatten():
            _hash_values(field, update)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        update(pc.list_value_length(array).fill_null(0).to_numpy().tobytes())
        _hash_values(array.flatten(), update)
    elif kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        data, offsets = bytes_of(array.drop_null() if array.null_count else array)
        update(offsets.tobytes())
        update(data.data)
    else:
        update(json.dumps(python_values(array)).encode())


def _values(array: pa.Array, numbers: Callable[[list[Any]], list[Any]]) -> list[Any]:
    """Convert an array to Python values. `to_pylist` alone is slower, and fails on some values.

    `numbers` converts floats, decimals and intervals, which may not be valid JSON values yet.
    """
    kind, types = array.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return [value and str(value) for value in array.to_pylist()]
        values = _values(array.storage, numbers)
        return list(map(_parsed, values)) if kind.extension_name == "arrow.json" else values
    if types.is_dictionary(kind):
        return _values(array.dictionary_decode(), numbers)
    if types.is_struct(kind):
        # A struct gives each row the keys of all the others, so a null there means that the key is absent.
        names, fields = [field.name for field in kind], [_values(each, numbers) for each in array.flatten()]
        rows = zip(*fields, strict=True) if names else [()] * len(array)
        return _with_nulls(
            array, [{k: v for k, v in zip(names, row, strict=True) if v is not None} for row in rows]
        )
    if types.is_map(kind):
        pairs = _values(array.view(pa.list_(kind.field(0))), numbers)
        key, item = kind.key_field.name, kind.item_field.name
        return [each if each is None else {str(pair[key]): pair.get(item) for pair in each} for each in pairs]
    if hasattr(kind, "value_field"):  # any kind of list
        items = _values(array.flatten(), numbers)
        ends = accumulate(pc.list_value_length(array).fill_null(0).to_numpy().tolist(), initial=0)
        return _with_nulls(array, [items[start:end] for start, end in pairwise(ends)])
    if types.is_timestamp(kind):
        array = array.view(pa.timestamp(kind.unit))  # in UTC, which needs no table of time zones
    if types.is_temporal(kind) and not types.is_interval(kind):
        array = array.cast(pa.string())
    if types.is_float32(kind):  # so that 0.1 does not become 0.10000000149011612
        array = array.cast(pa.string()).cast(pa.float64())
    try:
        values = array.to_pylist()
    except UnicodeDecodeError:
        values = array.cast(pa.large_binary()).to_pylist()
    if type(next((value for value in values if value is not None), None)) is bytes:
        return list(map(text_for, values))
    return (
        numbers(values)
        if types.is_floating(kind) or types.is_decimal(kind) or types.is_interval(kind)
        else list(values)
    )


def _with_nulls(array: pa.Array, values: list[Any]) -> list[Any]:
    if not array.null_count:
        return values
    return [
        value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)
    ]


def text_for(data: bytes | None) -> str | None:
    if data is None:
        return None
    is_image = FILE_START.match(data) and b"\0" in data
    try:
        return NOT_TEXT + base64.b64encode(data).decode() if is_image else data.decode()
    except UnicodeDecodeError:
        return NOT_TEXT


def _parsed(text: str | None) -> Any:
    """Parse JSON text. Text that is not JSON, or is nested too deeply, is returned unchanged."""
    with suppress(ValueError, Rejected):
        if text and not deeper_than(value := parse_json(text), MAX_DEPTH):
            return value
    return text
