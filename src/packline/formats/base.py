"""What every file format provides."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.model.values.arrays import Ints, joined
from packline.model.values.field_types import FieldType
from packline.sizes import stretches

Row = TypeVar("Row", bytes, memoryview)

WRITE_BUFFER_BYTES = 1 << 18

# A block is large enough to be worth a NumPy call, and small enough to stay in the CPU's cache.
BLOCK_BYTES = 2 << 20
BLOCK_ROWS = 1 << 13

DTYPES = ("int32", "int64", "float32", "float64")  # the types that a trainer's columns may have
_DTYPES = {pa.type_for_alias(name): np.dtype(name) for name in DTYPES}


class Column(NamedTuple):
    values: NDArray[Any]  # the rows, end to end
    offsets: Ints  # row n is values[offsets[n]:offsets[n + 1]]


class Block(NamedTuple):
    """Rows that can be decoded without the rest of their file."""

    rows: int
    ranges: list[tuple[int, int]]  # the rows' byte range in the file, then in each companion that is needed


class FileSpec(msgspec.Struct, frozen=True):
    """What all files of one output have in common. Most columns have a list of numbers in each row."""

    widths: dict[str, int]  # for each such column, the most values that it holds in one row
    vocab_size: int
    max_bytes: int
    dtypes: dict[str, str] = {}  # for the columns that are not int32
    other_columns: dict[str, pa.DataType] = {}  # those that have any other value, such as a label
    record: dict[str, FieldType] = {}  # the fields of an untokenized record

    def dtype(self, column: str) -> np.dtype[Any]:
        return np.dtype(self.dtypes.get(column, "int32"))

    @property
    def row_values(self) -> int:
        return sum(self.widths.values())

    @property
    def schema(self) -> pa.Schema:
        lists = {name: pa.list_(pa.from_numpy_dtype(self.dtype(name))) for name in self.widths}
        return pa.schema(lists | self.other_columns)


class Room(NamedTuple):
    """A file's size budget. A row costs `per_row`, plus `per_value` for each of its values.

    A file stays within `max_bytes` as long as its rows cost at most `total`, whatever their values are.
    """

    total: int
    per_row: int
    per_value: float

    def rows(self, spec: FileSpec) -> int:
        """Return how many rows of full width fit in a file, but at least 1."""
        return max(1, int(self.total // (self.per_row + self.per_value * spec.row_values)))


class ListedFile(NamedTuple):
    name: str
    size: int
    rows: int
    tokens: int
    sha256: str = ""


class Format(ABC):
    suffix: str
    tokens_only = False  # whether the format holds only token ids, with no second column
    read_by_datasets = False
    holds_other_columns = False  # see `FileSpec`
    only_for: str | None = None  # the one trainer whose columns the format can hold
    dtypes: tuple[str, ...] = ("int32",)  # the types of value that the format can hold

    @property
    def compressions(self) -> Mapping[str, "Format"]:
        """For each value that `output.compression` can have, the format that writes with it."""
        return {}

    @property
    def for_records(self) -> "Format | None":
        """The format to use instead for untokenized records, or None if it can't hold them."""
        return None

    @abstractmethod
    def room(self, spec: FileSpec) -> Room: ...

    @abstractmethod
    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        """Write a row file and return its blocks. `path` has its final name, but may be in a temp folder."""

    @abstractmethod
    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        """Decode a block's columns from the bytes in its ranges."""

    @abstractmethod
    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        """Yield a file's rows. Raises `ValueError` where the format's own reader would fail or misread."""

    @abstractmethod
    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        """Lines of Python that open a split with the format's own reader."""

    def file_name(self, stem: str, number: int, count: int) -> str:
        """The name of one of `count` row files. `stem` is the split's name, and may go on after a hyphen."""
        return f"{stem}-{number:05d}-of-{count:05d}{self.suffix}"

    def split_pattern(self, split: str) -> str:
        """A glob for a split's row files, inside the version's folder."""
        return f"{split}-*{self.suffix}"

    def companions(self, name: str) -> list[str]:
        """Return the names of the files that accompany a row file, such as its index."""
        return []

    def listings(self, split: str, files: Sequence[ListedFile], spec: FileSpec) -> dict[str, bytes]:
        """Return the name and content of each file through which a trainer finds these row files."""
        return {}

    def listing_of_splits(self, splits: Sequence[str]) -> dict[str, bytes]:
        return {}

    def as_dataset(self, folder: str, split: str) -> str:
        """Return the `load_dataset` call for a split. The format must be `read_by_datasets`."""
        if glob.escape(folder) == folder:
            return f"load_dataset({folder!r}, split={split!r})"
        # `datasets` would take the folder's name for a pattern.
        builder = self.suffix[1:].removesuffix("l")
        return f"load_dataset({builder!r}, data_files={self.pattern(folder, split)!r}, split='train')"

    def pattern(self, folder: str, split: str) -> str:
        return f"{glob.escape(folder)}/{self.split_pattern(split)}"


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def flat(column: pa.ListArray) -> Column:
    """View an Arrow column's buffers. `flatten` is slower, and the first `to_numpy` imports pandas."""
    _, edges, _, data = column.buffers()
    offsets = np.frombuffer(edges, np.int32, len(column) + 1, 4 * column.offset).astype(np.int64)
    dtype = _DTYPES[column.type.value_type]
    values = np.frombuffer(data, dtype, offsets[-1], dtype.itemsize * column.values.offset)
    return Column(values[offsets[0] :], offsets - offsets[0])


def as_batch(columns: Mapping[str, Column]) -> pa.RecordBatch:
    lists = [
        pa.ListArray.from_arrays(offsets.astype(np.int32), values) for values, offsets in columns.values()
    ]
    return pa.record_batch(lists, list(columns))


def in_blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Regroup rows into blocks. A block ends with the row that fills it, however the batches were cut."""
    held: list[pa.RecordBatch] = []
    bytes_left, rows_left = BLOCK_BYTES, BLOCK_ROWS
    for batch in batches:
        offsets, start = np.sum(list(map(_byte_offsets, batch.columns)), axis=0), 0
        while start < len(batch):
            stop = min(len(batch), start + rows_left, int(offsets.searchsorted(offsets[start] + bytes_left)))
            held.append(batch.slice(start, stop - start))
            bytes_left -= offsets[stop] - offsets[start]
            rows_left, start = rows_left - len(held[-1]), stop
            if bytes_left <= 0 or not rows_left:
                yield joined(held, held[0].schema)
                held, bytes_left, rows_left = [], BLOCK_BYTES, BLOCK_ROWS
    if held:
        yield joined(held, held[0].schema)


def _byte_offsets(column: pa.Array) -> Ints:
    if pa.types.is_list(column.type):
        values, offsets = flat(column)
        return offsets * values.itemsize
    if pa.types.is_large_string(column.type):
        return np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)
    return np.zeros(len(column) + 1, np.int64)


def in_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Group encoded rows into chunks of about a block's size, to be decoded together."""
    return stretches(rows, BLOCK_BYTES)
