"""What every trainer profile provides, and the padding that they share."""

from collections.abc import Mapping
from typing import Any, Protocol

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.packing.samples import Ints, Rows

NO_LOSS = -100

Column = NDArray[np.int32]


class RowSpec(msgspec.Struct, frozen=True):
    length: int
    packed: bool
    pad_id: int


class Tally(msgspec.Struct, frozen=True):
    rows: int = 0
    samples: int = 0
    tokens: int = 0  # slots that aren't padding
    trained_tokens: int = 0  # labels that carry loss

    def __add__(self, other: "Tally") -> "Tally":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Tally(*map(sum, pairs))


class Trainer(Protocol):
    default_format: str
    column_names: tuple[str, ...]
    label_only_tokens: int  # how many of a sample's tokens take no slot, being only a label
    takes_pairs: bool

    def columns(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch: ...

    def tally(self, batch: pa.RecordBatch) -> Tally:
        """Count what columns hold, as a trainer would see them."""


class Grid:
    """Places a value for each token in rows of one length, with padding on one side."""

    def __init__(self, row_numbers: Ints, slots: Ints, length: int, *, pad_left: bool = False) -> None:
        """`row_numbers` and `slots` give each sample's row, and how much of it the sample fills."""
        self._slots = slots
        self._segments = np.arange(len(slots)) - np.searchsorted(row_numbers, row_numbers) + 1
        used = np.bincount(row_numbers, slots).astype(np.int32)[:, None]
        place = np.arange(length, dtype=np.int32)
        self._filled = place >= length - used if pad_left else place < used

    def place(self, values: NDArray[Any], padding: int) -> Column:
        column = np.full(self._filled.shape, padding, np.int32)
        column[self._filled] = values
        return column

    def segments(self) -> Column:
        """1 on a row's first sample, 2 on the next, and 0 on padding."""
        return self.place(np.repeat(self._segments.astype(np.int32), self._slots), 0)

    def positions(self) -> Column:
        starts = (np.cumsum(self._slots) - self._slots).astype(np.int32)
        return self.place(np.arange(self._slots.sum(), dtype=np.int32) - np.repeat(starts, self._slots), 0)


def to_batch(columns: Mapping[str, Column]) -> pa.RecordBatch:
    arrays = []
    for column in columns.values():
        offsets = np.arange(len(column) + 1, dtype=np.int32) * column.shape[1]
        arrays.append(pa.ListArray.from_arrays(offsets, column.ravel()))
    return pa.RecordBatch.from_arrays(arrays, list(columns))


def tally_padded(batch: pa.RecordBatch, segment_column: str) -> Tally:
    segments = batch[segment_column].flatten().to_numpy().reshape(batch.num_rows, -1)
    labels = batch["labels"].flatten().to_numpy()
    samples = int(segments.max(axis=1).sum())
    return Tally(batch.num_rows, samples, int(np.count_nonzero(segments)), int((labels != NO_LOSS).sum()))
