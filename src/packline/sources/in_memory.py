"""A source's `data`: a pandas or Polars frame, an Arrow table or a `datasets.Dataset`, as an Arrow table."""

import datetime
import decimal
import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from packline.sources.files.base import ColumnChoice
from packline.sources.files.chunks import Chunk, arrow_chunks

_EXPECTED = "expected a pandas or Polars DataFrame, an Arrow table or a datasets.Dataset"
_REMEDIES = {
    "DatasetDict": "Give each of its splits a source of its own, with `split` set",
    "IterableDataset": "Give a Dataset, or the path of its files",
    "LazyFrame": "Call its collect() first",
    "Series": "Call its to_frame() first",
    "list": "Give pandas.DataFrame(records)",
    "str": "Only a recipe that is made in Python can have data. For a file, use path",
}
_BATCH_ROWS = 1000


def table_of(data: Any) -> pa.Table:
    """Convert a source's `data`. Raises `ValueError` with a remedy. None of the libraries is imported."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(data).__mro__}
    name = type(data).__name__
    if ("pandas", "DataFrame") in kinds:
        table = _from_pandas(data)
    elif ("polars", "DataFrame") in kinds:
        table = _from_polars(data)
    elif ("datasets", "Dataset") in kinds:
        if data.format["type"] == "custom":
            raise ValueError("its transform would be left out. Apply the transform with map(), or remove it")
        table = data.with_format("arrow")[:]  # unlike `data.data`, this follows select, filter and shuffle
    elif isinstance(data, pa.Table | pa.RecordBatch):
        table = pa.table(data)
    elif ("pyspark", "DataFrame") in kinds:
        raise ValueError("Spark reads its own DataFrames. Call createOrReplaceTempView(NAME), and use table")
    else:
        raise ValueError(". ".join(filter(None, [f"{_EXPECTED}, found a {name}", _REMEDIES.get(name)])))
    if not table.column_names:
        raise ValueError("the table has no columns")
    if repeated := next((each for each in table.column_names if table.column_names.count(each) > 1), None):
        raise ValueError(f"two columns are named {repeated!r:.60}. Rename one")
    return table


def _from_pandas(frame: Any) -> pa.Table:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame  # an index such as `id` is data
    columns = [_pandas_column(str(name), column) for name, column in frame.items()]
    return pa.table(columns, list(map(str, frame.columns)))


def _pandas_column(name: str, column: Any) -> Any:
    kinds = set(map(type, column.dropna())) if column.dtype == object else set()
    try:
        # NumPy arrays are how pandas holds Arrow's lists, so those go back as they were.
        if kinds in (set(), {str}, {bytes}, {np.ndarray}):
            return pa.array(column, from_pandas=True)
    except (pa.ArrowException, UnicodeEncodeError):
        pass
    return _as_json(
        name, [None if is_null else each for each, is_null in zip(column, column.isna(), strict=True)]
    )


def _from_polars(frame: Any) -> pa.Table:
    import polars  # it is imported already

    columns = [
        _as_json(column.name, column.to_list())
        if column.dtype == polars.Object  # whose Arrow form holds only pointers
        else column.to_arrow(compat_level=polars.CompatLevel.oldest())
        for column in frame
    ]
    return pa.table(columns, frame.columns)


def _as_json(name: str, values: Sequence[Any]) -> Any:
    """Keep Python's values as they are.

    One Arrow type for the whole column would turn 1 into 1.0, and reorder the keys of a tool's arguments.
    """
    texts = []
    for line, value in enumerate(values, 1):
        try:
            texts.append(None if value is None else json.dumps(value, default=_plain))
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(
                f"row {line:,} of the column {name!r:.60} is not like JSON ({error!s:.80}). "
                "Convert the column, or drop it"
            ) from None
    return pa.array(texts, pa.large_string()).cast(pa.json_(pa.large_string()))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, decimal.Decimal):
        return json.loads(str(value))
    if isinstance(value, datetime.date | datetime.time | uuid.UUID):
        return str(value)
    raise TypeError(f"it holds a {type(value).__name__}")


@dataclass(frozen=True)
class TablePart:
    """Some of a table's rows, which one task reads."""

    rows: pa.Table

    def cut(self, step: int) -> list["TablePart"]:
        """Split the rows into parts of about `step` bytes."""
        count = max(1, step * len(self.rows) // max(1, self.rows.nbytes))
        return [TablePart(self.rows.slice(start, count)) for start in range(0, len(self.rows) or 1, count)]

    def chunks(self, size: int, choose_columns: ColumnChoice = set) -> Iterator[Chunk]:
        names = self.rows.column_names
        chosen = choose_columns(names)
        batches = self.rows.select([name for name in names if name in chosen]).to_batches(_BATCH_ROWS)
        return arrow_chunks(names, iter(batches), size)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only these rows. Arrow's own pickle of a slice holds all of the table's buffers."""
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), self.rows.schema) as writer:
            writer.write_table(self.rows)
        return _unpickled, (sink.getvalue().to_pybytes(),)


def _unpickled(stream: bytes) -> TablePart:
    return TablePart(pa.ipc.open_stream(stream).read_all())
