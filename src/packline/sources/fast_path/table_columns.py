"""Take the plan's columns from a table, without leaving Arrow."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packline.model.values.arrays import offsets_of, sums
from packline.sources.fast_path.plan import KeyPlan, PlainColumns
from packline.sources.files.arrow_values import python_values
from packline.sources.files.chunks import TableChunk

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def table_columns(chunk: TableChunk, plan: KeyPlan) -> PlainColumns | None:
    def column(key: str) -> pa.Array:
        return chunk.rows[key] if key in chunk.rows.schema.names else pa.nulls(len(chunk.rows))

    if len(set(chunk.names)) < len(chunk.names):
        return None
    is_plain = np.ones(len(chunk.rows), np.bool_)
    for key in plan.nulls:
        is_plain &= _is_null(column(key))
    bodies, counts = list(map(column, plan.bodies)), np.zeros(0, np.int64)
    if plan.form == "chat":
        if not hasattr(bodies[0].type, "value_type") or not pa.types.is_struct(bodies[0].type.value_type):
            return None
        counts, messages = (
            pc.list_value_length(bodies[0]).fill_null(0).to_numpy().astype(np.int64),
            bodies[0].flatten(),
        )
        fields = dict(zip((field.name for field in messages.type), messages.flatten(), strict=True))
        bodies = [fields.pop(key, pa.nulls(0)) for key in plan.message_keys]
        for other in fields.values():  # a struct gives every message the keys of all the others
            is_plain &= sums(_is_null(other).astype(np.int64), offsets_of(counts)) == counts
    if any(each.type not in _TEXT_TYPES for each in bodies):
        return None
    try:
        bodies = [each.cast(pa.string()) for each in bodies]
        for each in bodies:
            each.validate(full=True)  # a file's string column may hold invalid UTF-8
    except pa.ArrowInvalid:
        return None

    def values(key: str) -> list[Any]:
        return python_values(column(key))

    ids = values(plan.id) if plan.id else []
    return PlainColumns(
        chunk.lines, is_plain, bodies, counts, ids, list(map(values, plan.split_keys)), values
    )


def _is_null(column: pa.Array) -> NDArray[np.bool_]:
    is_null: NDArray[np.bool_] = column.is_null().to_numpy(zero_copy_only=False)
    return is_null
