"""What every file format provides."""

import glob
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.packing.samples import Ints
from packline.sizes import stretches

Row = TypeVar("Row", bytes, memoryview)

WRITE_BUFFER_BYTES = 1 << 18

# Enough for NumPy to be worth calling, and little enough for its temporary arrays to stay in the CPU's cache.
_CHUNK_BYTES = 2 << 20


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
    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> None:
        """`path` may be in a scratch folder, but has the file's final name."""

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

    def pattern(self, folder: str, split: str) -> str:
        return f"{glob.escape(folder)}/{split}-*{self.suffix}"


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def flat(column: pa.ListArray) -> tuple[NDArray[np.int32], Ints]:
    """A view of its rows end to end, and their offsets in that. Arrow's own `flatten` costs more to call."""
    offsets = column.offsets.to_numpy().astype(np.int64)
    return column.values.to_numpy()[offsets[0] : offsets[-1]], offsets - offsets[0]


def in_slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Rows to encode at once."""
    for batch in batches:
        step = max(1, len(batch) * _CHUNK_BYTES // sum(flat(column)[0].nbytes for column in batch.columns))
        yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def in_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Rows to decode at once."""
    return stretches(rows, _CHUNK_BYTES)
