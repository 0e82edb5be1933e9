"""Give JSON values one Arrow type, so that a user's field is the same column in every file.

A type is itself JSON, so that receipts and manifests can hold it:

    None   "bool"   "int"   "long"   "float"   "text"   [the items' type]   {key: its type}   "mixed"

A "long" is an integer that a float would hold only roughly. Values that share no type are "mixed". Their
column holds strings as they are, and other values as JSON text.
"""

import json
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from packline.errors import escaped
from packline.model.values.json_values import map_strings

FieldType = Any

MIXED = "mixed"
_NAMES = {bool: "bool", int: "int", float: "float", str: "text"}
_ARROW = {None: pa.null(), "bool": pa.bool_(), "int": pa.int64(), "long": pa.int64(), "float": pa.float64()}
_MOST_KEYS, _DEEPEST = 256, 16  # past these, an object's keys are surely data and not names


def parsed(texts: pa.Array) -> list[Any]:
    """The values in a column of JSON texts."""
    listed = f"[{','.join(texts.fill_null('null').to_pylist())}]"
    try:
        return list(msgspec.json.decode(listed))
    except msgspec.DecodeError:  # some value has NaN, or half of a surrogate pair
        return list(map_strings(json.loads(listed, parse_constant=lambda _: None), escaped, keys=True))


def type_of(values: Sequence[Any], depth: int = 0) -> FieldType:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= _NAMES.keys():
        return common_type(_integer_type(values) if kind is int else _NAMES[kind] for kind in kinds)
    present = [each for each in values if each is not None]
    if kinds == {list} and depth < _DEEPEST:
        return [type_of(list(chain.from_iterable(present)), depth + 1)]
    if kinds == {dict} and depth < _DEEPEST and len(set(chain.from_iterable(present))) <= _MOST_KEYS:
        return types_by_key(present, depth + 1)
    return MIXED


def _integer_type(values: Sequence[Any]) -> FieldType:
    bits = max(each.bit_length() for each in values if type(each) is int)
    return "int" if bits <= 53 else "long" if bits < 64 else MIXED


def types_by_key(objects: Sequence[dict[str, Any]], depth: int = 0) -> dict[str, FieldType]:
    keys = dict.fromkeys(chain.from_iterable(objects))
    return {key: type_of([each.get(key) for each in objects], depth) for key in keys}


def common_type(types: Iterable[FieldType]) -> FieldType:
    """The type that holds the values of all these types."""
    return reduce(_either, types, None)


def _either(one: FieldType, other: FieldType) -> FieldType:
    if one is None or other is None or one == other:
        return other if one is None else one
    if type(one) is type(other) is list:
        return [_either(one[0], other[0])]
    if type(one) is type(other) is dict:
        both = {key: _either(one.get(key), other.get(key)) for key in one | other}
        return both if len(both) <= _MOST_KEYS else MIXED
    wider = other if one == "int" else one if other == "int" else None
    return wider if wider in ("long", "float") else MIXED


def has_mixed(kind: FieldType) -> bool:
    if type(kind) in (list, dict):
        return any(map(has_mixed, kind if type(kind) is list else kind.values()))
    return bool(kind == MIXED)


def arrow_type(kind: FieldType) -> pa.DataType:
    if type(kind) is list:
        return pa.list_(arrow_type(kind[0]))
    if type(kind) is dict:  # Parquet can't hold an object that has no keys
        return pa.struct([(key, arrow_type(each)) for key, each in kind.items()]) if kind else pa.null()
    return _ARROW.get(kind, pa.string())


def column_of(values: Sequence[Any], kind: FieldType) -> pa.Array:
    is_exact = not has_mixed(kind) and "{}" not in str(kind) and "float" not in str(kind)
    return pa.array(values if is_exact else [_as_type(each, kind) for each in values], arrow_type(kind))


def _as_type(value: Any, kind: FieldType) -> Any:
    if value is None or kind == {}:
        return None
    if type(kind) is list:
        return [_as_type(each, kind[0]) for each in value]
    if type(kind) is dict:
        return {key: _as_type(each, kind[key]) for key, each in value.items()}
    if kind == MIXED and type(value) is not str:
        return json.dumps(value, ensure_ascii=False)
    return float(value) if kind == "float" else value
