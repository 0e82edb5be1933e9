"""The buffer that holds decoded rows until they are handed out in batches.

A thread copies a block's rows to their places as soon as it has decoded them, while they are in the CPU's
cache. Batches are then views, with no second copy.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.formats.base import Column
from packline.loading.order import Window
from packline.model.values.arrays import Ints
from packline.trainers.base import Batch, ColumnSpec


class Padded(NamedTuple):
    columns: Batch
    counts: dict[str, Ints]  # for each column, how many values each row has before its padding

    @property
    def size(self) -> int:
        return len(next(iter(self.counts.values())))

    @staticmethod
    def filler(specs: Mapping[str, ColumnSpec], rows: int) -> "Padded":
        """Make rows that hold only padding."""
        columns = {
            name: np.full((rows, each.width), each.padding, each.dtype) for name, each in specs.items()
        }
        return Padded(columns, dict.fromkeys(specs, np.zeros(rows, np.int64)))

    @staticmethod
    def join(pieces: Sequence["Padded"]) -> "Padded":
        first = pieces[0]
        if len(pieces) == 1:
            return first
        return Padded(
            {name: np.concatenate([each.columns[name] for each in pieces]) for name in first.columns},
            {name: np.concatenate([each.counts[name] for each in pieces]) for name in first.counts},
        )


class RowBuffer:
    """Holds all or some of a window's rows, in reading order."""

    def __init__(
        self,
        specs: Mapping[str, ColumnSpec],
        window: Window,
        decode: Callable[[int], dict[str, Column]],
        threads: Executor,
    ) -> None:
        """`decode` takes the number of a block in the window."""
        self._decode, self._padding = decode, {name: each.padding for name, each in specs.items()}
        self.size = self.left = len(window.row_numbers)
        self._rows = Padded(
            {name: _empty(self.size, each.width, np.dtype(each.dtype)) for name, each in specs.items()},
            {name: np.full(self.size, each.width) for name, each in specs.items()},
        )
        # For each block, the positions of its rows in the buffer.
        by_block = np.lexsort((window.row_numbers, window.block_numbers))
        groups = np.split(by_block, np.flatnonzero(np.diff(window.block_numbers[by_block], prepend=-1)))[1:]
        # Each block's first position and the task that decodes it, in the order in which blocks are needed.
        self._filling: deque[tuple[int, Future[None]]] = deque()
        for places in sorted(groups, key=np.min):
            task = threads.submit(
                self._fill, int(window.block_numbers[places[0]]), window.row_numbers[places], places
            )
            self._filling.append((places.min(), task))

    def take(self, most: int) -> Padded:
        """Return up to `most` of the next rows, waiting until they have been decoded."""
        start = self.size - self.left
        stop = min(self.size, start + most)
        while self._filling and self._filling[0][0] < stop:
            self._filling.popleft()[1].result()
        self.left = self.size - stop
        return Padded(
            {name: column[start:stop] for name, column in self._rows.columns.items()},
            {name: counts[start:stop] for name, counts in self._rows.counts.items()},
        )

    def _fill(self, block: int, rows: Ints, places: Ints) -> None:
        for name, column in self._decode(block).items():
            target, height = self._rows.columns[name], len(column.offsets) - 1
            if len(column.values) == height * target.shape[1]:
                full = column.values.reshape(height, -1)
                target[places] = full if len(rows) == height else full[rows]
            else:
                self._pad(name, column, rows, places)

    def _pad(self, name: str, column: Column, rows: Ints, places: Ints) -> None:
        target, starts, stops = self._rows.columns[name], column.offsets[rows], column.offsets[rows + 1]
        self._rows.counts[name][places] = stops - starts
        target[places] = self._padding[name]
        for place, start, stop in zip(places.tolist(), starts.tolist(), stops.tolist(), strict=True):
            target[place, : stop - start] = column.values[start:stop]


def _empty(rows: int, width: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Allocate from Arrow's pool, which reuses pages. With NumPy, the kernel clears new pages each time."""
    if dtype.hasobject:
        return np.empty((rows, width), dtype)
    return np.frombuffer(pa.allocate_buffer(dtype.itemsize * rows * width), dtype).reshape(rows, width)
