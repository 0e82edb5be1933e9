"""The fields that stay with each sample: its record's id, its source's name, and those in `output.keep`."""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from packline.model.samples import Samples
from packline.model.values.field_types import FieldType, column_of, parsed, type_of


def source_column(fields: Collection[str]) -> str:
    """The column for the source's name. A record's own field comes first."""
    return next((name for name in ("source", "source_name") if name not in fields), "packline_source")


def kept_types(samples: Samples, keep: Collection[str]) -> dict[str, FieldType]:
    types = {name: type_of(values) for name, values in _values(samples, keep).items()}
    return {"id": None, source_column(keep): "text"} | types


def kept_columns(samples: Samples, types: Mapping[str, FieldType]) -> dict[str, pa.Array]:
    """`types` is what `kept_types` gave, for all the samples of an output."""
    _, source, *keep = types
    columns = {name: column_of(values, types[name]) for name, values in _values(samples, keep).items()}
    return {"id": columns.pop("id"), source: samples.per_sample["source"], **columns}


def _values(samples: Samples, keep: Collection[str]) -> dict[str, list[Any]]:
    def of(column: str) -> list[Any]:
        return parsed(samples.per_sample[column]) if column in samples.per_sample else [None] * len(samples)

    kept = of("kept") if keep else []
    return {"id": of("id")} | {name: [each.get(name) if each else None for each in kept] for name in keep}
