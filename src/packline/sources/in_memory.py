"""A source's `data`: a pandas or Polars frame, an Arrow table or a `datasets.Dataset`, as an Arrow table."""

import datetime
import decimal
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.sources.files.arrow_values import text_for
from packline.sources.files.base import ColumnChoice
from packline.sources.files.chunks import Chunk, arrow_chunks
from packline.sources.limits import NOT_TEXT
from packline.sources.split_names import are_split_names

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
    """Convert a source's `data`. Raises `ValueError` with a remedy."""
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
    # pandas numbers unnamed columns from 0, and a recipe from 1.
    is_numbered = list(frame.columns) == list(range(frame.shape[1]))
    columns = [(str(name + 1 if is_numbered else name), column) for name, column in frame.items()]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        # As `pandas.concat({"train": a, "test": b})` leaves them.
        if name is None and values.inferred_type == "string" and are_split_names(values.unique()):
            name = "split"
        if name is not None and name not in frame.columns:  # an index such as `id` is data
            columns.append((str(name), values.to_series()))
    return pa.table([_pandas_column(*each) for each in columns], [name for name, _ in columns])


def _pandas_column(name: str, column: Any) -> Any:
    kinds = set(map(type, column.dropna())) if column.dtype == object else set()
    # Arrow has no text for a period or a span of time. NumPy arrays are how pandas holds Arrow's lists.
    is_time = column.dtype.kind == "m" or column.dtype.name.startswith(("period", "interval"))
    if kinds in (set(), {str}, {bytes}, {np.ndarray}) and not is_time:
        with suppress(pa.ArrowException, UnicodeEncodeError):
            array = pa.array(column, from_pandas=True)
            return array.cast(_with_whole_numbers(array)) if isinstance(column.dtype, np.dtype) else array
    nulls = column.isna()
    return _as_json(name, [None if is_null else each for each, is_null in zip(column, nulls, strict=True)])


def _with_whole_numbers(array: Any) -> pa.DataType:
    """The array's type, with integers in place of floats that are all whole.

    pandas turns every 5 of a column into 5.0 if one value is missing, and a model would learn to write that.
    """
    kind = array.type
    if pa.types.is_list(kind):
        return pa.list_(_with_whole_numbers(pc.list_flatten(array)))
    if pa.types.is_struct(kind):
        fields = zip(kind, array.flatten(), strict=True)
        return pa.struct([(field.name, _with_whole_numbers(values)) for field, values in fields])
    if kind == pa.float64():
        numbers = array.drop_null().to_numpy()
        return pa.int64() if np.all((np.abs(numbers) <= 2**53) & (numbers == np.rint(numbers))) else kind
    return kind


def _from_polars(frame: Any) -> pa.Table:
    import polars  # it is imported already

    columns = [
        _as_json(column.name, column.to_list())
        if column.dtype.base_type().__name__ in ("Object", "Int128", "UInt128")  # Arrow has no such types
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
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    is_time = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    if is_time or type(value).__name__ in ("UUID", "Period", "Interval"):
        return str(value)
    return text_for(bytes(value)) if isinstance(value, bytes | bytearray) else NOT_TEXT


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
