"""Helpers for lists that are held as one flat array and its offsets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints = NDArray[np.int64]


def offsets_of(lengths: Ints) -> Ints:
    """The start of each item, followed by the end of the last item: [3, 2] gives [0, 3, 5]."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def stretch_starts(offsets: Ints, size: int) -> list[int]:
    """Group items into runs of about `size`. Returns each run's first index, followed by the item count."""
    firsts = np.searchsorted(offsets, np.arange(0, offsets[-1], size))
    return list(dict.fromkeys([*firsts.tolist(), len(offsets) - 1]))


def gather(values: NDArray[Any], starts: Ints, lengths: Ints) -> NDArray[Any]:
    """Concatenate the slices of `values` with these starts and lengths."""
    by_start = np.argsort(starts)
    edges = np.append(np.stack([starts, starts + lengths], axis=1)[by_start], len(values)) * values.itemsize
    if (np.diff(edges) < 0).any():  # some slices overlap
        flat: NDArray[Any] = pa.LargeListViewArray.from_arrays(starts, lengths, values).flatten().to_numpy()
        return flat
    # Arrow copies byte strings three times as fast. Every second string is a gap between two slices.
    strings = pa.Array.from_buffers(
        pa.large_binary(), len(edges) - 1, [None, *map(pa.py_buffer, (edges, values))]
    )
    taken = strings.take(2 * np.argsort(by_start))
    return np.frombuffer(taken.buffers()[2], values.dtype, lengths.sum())


def bytes_of(texts: pa.Array) -> tuple[NDArray[np.uint8], Ints]:
    """A view of a string array's bytes, and where each string starts in them, followed by the end."""
    _, edges, data = texts.buffers()
    kind = np.dtype(np.int64 if texts.type in (pa.large_string(), pa.large_binary()) else np.int32)
    offsets = np.frombuffer(edges, kind, len(texts) + 1, kind.itemsize * texts.offset).astype(np.int64)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def as_bits(flags: NDArray[np.uint8]) -> pa.BooleanArray:
    """Many times as fast as Arrow's own conversion. So is `from_bits`."""
    return pa.Array.from_buffers(
        pa.bool_(), len(flags), [None, pa.py_buffer(np.packbits(flags, bitorder="little"))]
    )


def from_bits(flags: pa.BooleanArray) -> NDArray[np.uint8]:
    bits = np.frombuffer(flags.buffers()[1] or b"", np.uint8)
    return np.unpackbits(bits, count=flags.offset + len(flags), bitorder="little")[flags.offset :]


class Runs:
    """The positions of the set flags, stored as runs. Runs are long, so this is far smaller than a list."""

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
        """The position of the n-th set flag, counted from 0. The result is meaningless if there is none."""
        run = self._before[1:-1].searchsorted(numbers, side="right")
        places: Ints = self._starts[run] + numbers - self._before[run]
        return places


def joined(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    table = pa.Table.from_batches(batches, schema)
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=schema)


def present(column: pa.Array) -> dict[int, Any]:
    """The values that are not null, by row."""
    if column.null_count == len(column):
        return {}
    rows = np.flatnonzero(column.is_valid().to_numpy(zero_copy_only=False))
    return dict(zip(rows.tolist(), column.drop_null().to_pylist(), strict=True))


def run_numbers(values: NDArray[Any]) -> Ints:
    """Number the runs of equal values: [7, 7, 2, 9] gives [0, 0, 1, 2]."""
    return np.cumsum(np.diff(values, prepend=values[:1]) != 0, dtype=np.int64)


def ranges(starts: Ints, counts: Ints) -> Ints:
    """Concatenate several ranges: the starts [5, 0] and the counts [2, 3] give [5, 6, 0, 1, 2]."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def rounded_up(values: Ints, multiple: int) -> Ints:
    return -(-values // multiple) * multiple


def sums(values: Ints, offsets: Ints) -> Ints:
    """Sum the values between each offset and the next."""
    return np.diff(offsets_of(values)[offsets])
