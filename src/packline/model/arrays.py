"""Helpers for lists that are held as one flat array and its offsets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.int64]


def offsets_of(lengths: Ints) -> Ints:
    """Where each item starts, and then where the last ends: [3, 2] gives [0, 3, 5]."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def stretch_starts(offsets: Ints, size: int) -> list[int]:
    """Cut items into stretches of about this size: the first item of each, and then the number of items."""
    firsts = np.searchsorted(offsets, np.arange(0, offsets[-1], size))
    return list(dict.fromkeys([*firsts.tolist(), len(offsets) - 1]))


def gather(values: NDArray[Any], starts: Ints, lengths: Ints) -> NDArray[Any]:
    """These stretches of `values`, end to end. They must not overlap.

    Arrow's `take` on byte strings is one copy for each stretch, with no Python in between.
    """
    by_start = np.argsort(starts)
    edges = np.append(np.stack([starts, starts + lengths], axis=1)[by_start], len(values)) * values.itemsize
    # Every second string is a gap between two stretches.
    strings = pa.Array.from_buffers(
        pa.large_binary(), len(edges) - 1, [None, *map(pa.py_buffer, (edges, values))]
    )
    taken = strings.take(2 * np.argsort(by_start))
    return np.frombuffer(taken.buffers()[2], values.dtype, lengths.sum())


class Runs:
    """Where some flags are set. They come in long runs, so this is far smaller than a list of places."""

    def __init__(self, flags: NDArray[np.uint8]) -> None:
        changes = np.flatnonzero(np.diff(flags.view(np.bool_), prepend=False, append=False))
        # An empty run at the end keeps indices in range.
        self._starts, ends = np.append(changes, [len(flags)] * 2).reshape(-1, 2).T
        self._ends, self._before = ends, offsets_of(ends - self._starts)

    def count_before(self, places: Ints) -> Ints:
        run = self._ends[:-1].searchsorted(places)
        counts: Ints = self._before[run] + (places - self._starts[run]).clip(0)
        return counts

    def place_of(self, numbers: Ints) -> Ints:
        """Of the n-th flag that is set, from 0. It means nothing if there is no such flag."""
        run = self._before[1:-1].searchsorted(numbers, side="right")
        places: Ints = self._starts[run] + numbers - self._before[run]
        return places


def joined(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    table = pa.Table.from_batches(batches, schema)
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=schema)


def present(column: pa.Array) -> dict[int, Any]:
    """The values that are not null, by row."""
    values = [] if column.null_count == len(column) else column.to_pylist()
    return {row: value for row, value in enumerate(values) if value}
