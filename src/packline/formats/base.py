"""What every file format provides."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.model.arrays import Ints
from packline.sizes import stretches

Row = TypeVar("Row", bytes, memoryview)

WRITE_BUFFER_BYTES = 1 << 18

# A block is enough for NumPy to be worth calling, and little enough to stay in the CPU's cache.
BLOCK_BYTES = 2 << 20  # of int32 values
BLOCK_ROWS = 1 << 13


class Column(NamedTuple):
    values: NDArray[np.int32]  # the rows, end to end
    offsets: Ints  # row n is values[offsets[n]:offsets[n + 1]]


class Block(NamedTuple):
    """Rows that can be decoded without the rest of their file."""

    rows: int
    ranges: list[tuple[int, int]]  # their bytes in the file, and then in each companion that they need


class FileSpec(msgspec.Struct, frozen=True):
    """What all files of one output have in common. Each column is a list of int32, and none is empty."""

    widths: dict[str, int]  # for each column, the most values that it holds in one row
    vocab_size: int
    max_bytes: int

    @property
    def row_values(self) -> int:
        return sum(self.widths.values())

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, pa.list_(pa.int32())) for name in self.widths])


class Room(NamedTuple):
    """Whatever they hold, rows keep a file within `max_bytes` while their costs add up to `total` at most."""

    total: int
    per_row: int
    per_value: float

    def rows(self, spec: FileSpec) -> int:
        """How many of the largest fit. A file holds one even if it doesn't."""
        return max(1, int(self.total // (self.per_row + self.per_value * spec.row_values)))


class Listed(NamedTuple):
    name: str
    size: int
    rows: int
    tokens: int


class Format(ABC):
    suffix: str
    tokens_only = False  # it has no place for a second column
    read_by_datasets = False

    @abstractmethod
    def room(self, spec: FileSpec) -> Room: ...

    @abstractmethod
    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        """`path` may be in a scratch folder, but has the file's final name."""

    @abstractmethod
    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        """A block's columns, from the bytes in its ranges."""

    @abstractmethod
    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        """Raises `ValueError` where the format's own reader would fail or misread."""

    @abstractmethod
    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        """Lines of Python that open a split with the format's own reader."""

    def companions(self, name: str) -> list[str]:
        """The files that stand beside a record file."""
        return []

    def listings(self, split: str, files: Sequence[Listed], spec: FileSpec) -> dict[str, bytes]:
        """By name, the files through which a trainer finds these record files."""
        return {}

    def as_dataset(self, folder: str, split: str) -> str:
        """The call that loads a split, for a format that is `read_by_datasets`."""
        if glob.escape(folder) == folder:
            return f"load_dataset({folder!r}, split={split!r})"
        # `datasets` would take the folder's name for a pattern.
        return f"load_dataset({self.suffix[1:]!r}, data_files={self.pattern(folder, split)!r}, split='train')"

    def pattern(self, folder: str, split: str) -> str:
        return f"{glob.escape(folder)}/{split}-*{self.suffix}"


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def flat(column: pa.ListArray) -> Column:
    """A view, from the buffers: `flatten` costs more to call, and the first `to_numpy` imports pandas."""
    _, edges, _, data = column.buffers()
    offsets = np.frombuffer(edges, np.int32, len(column) + 1, 4 * column.offset).astype(np.int64)
    values = np.frombuffer(data, np.int32, offsets[-1], 4 * column.values.offset)
    return Column(values[offsets[0] :], offsets - offsets[0])


def as_batch(columns: Mapping[str, Column]) -> pa.RecordBatch:
    lists = [
        pa.ListArray.from_arrays(offsets.astype(np.int32), values) for values, offsets in columns.values()
    ]
    return pa.record_batch(lists, list(columns))


def in_blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Rows to encode at once. A block ends with the row that fills it, however the batches were cut."""
    held: list[pa.RecordBatch] = []
    bytes_left, rows_left = BLOCK_BYTES, BLOCK_ROWS
    for batch in batches:
        offsets, start = 4 * np.sum([flat(column).offsets for column in batch.columns], axis=0), 0
        while start < len(batch):
            stop = min(len(batch), start + rows_left, int(offsets.searchsorted(offsets[start] + bytes_left)))
            held.append(batch.slice(start, stop - start))
            bytes_left -= offsets[stop] - offsets[start]
            rows_left, start = rows_left - len(held[-1]), stop
            if bytes_left <= 0 or not rows_left:
                yield _joined(held)
                held, bytes_left, rows_left = [], BLOCK_BYTES, BLOCK_ROWS
    if held:
        yield _joined(held)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    [batch] = pa.Table.from_batches(batches).combine_chunks().to_batches()
    return batch


def in_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Rows to decode at once."""
    return stretches(rows, BLOCK_BYTES)
