"""Protobuf's varints, for a whole column at once.

A varint holds seven bits in a byte, low bits first, with the top bit set on all bytes but the last.
A negative number is its 64-bit two's complement, which takes ten bytes.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.formats.base import Column, flat, require
from packline.model.values.arrays import offsets_of

_TABLE_START, _TABLE_MOST = -128, 1 << 19
_BYTES_IN_WORD = np.array([(1 << 8 * min(size, 8)) - 1 for size in range(11)], np.uint64)


def encode(column: pa.ListArray) -> list[memoryview]:
    """Encode each row as varints. Small values are looked up in a table, which is faster."""
    values, edges = flat(column)
    least, most = int(values.min()), int(values.max())
    if least >= 0 and most < 0x80:
        data = values.astype(np.uint8).data
    else:
        in_table = least >= _TABLE_START and most < _TABLE_MOST
        strings = _table(1 << most.bit_length()).take(values - _TABLE_START) if in_table else _strings(values)
        _, offsets, data = strings.buffers()
        edges = np.frombuffer(offsets, np.int32)[edges].astype(np.int64)
    return [memoryview(data)[start:stop] for start, stop in pairwise(edges.tolist())]


@lru_cache(maxsize=16)
def _table(stop: int) -> pa.BinaryArray:
    return _strings(np.arange(_TABLE_START, stop, dtype=np.int32))


def _strings(values: NDArray[np.int32]) -> pa.BinaryArray:
    rest = values.astype(np.int64).view(np.uint64)
    places, sizes = np.empty((len(values), 10), np.uint8), np.ones(len(values), np.int64)
    for place in places.T:
        low, rest = rest.astype(np.uint8) & 0x7F, rest >> np.uint64(7)
        place[:] = low | (rest > 0).view(np.uint8) << 7
        sizes += rest > 0
    buffers = offsets_of(sizes).astype(np.int32), places[np.arange(10) < sizes[:, None]]
    return pa.Array.from_buffers(pa.binary(), len(values), [None, *map(pa.py_buffer, buffers)])


def decode(rows: Sequence[memoryview]) -> Column:
    """The inverse of `encode`."""
    data = np.frombuffer(b"".join([*rows, bytes(7)]), np.uint8)
    edges = np.append(0, np.flatnonzero(data[:-7] < 0x80) + 1)
    row_edges = offsets_of(np.array([len(row) for row in rows]))
    offsets = np.searchsorted(edges[:-1], row_edges)
    require((edges[offsets] == row_edges).all(), "a number runs past the end of its row")

    sizes = np.diff(edges)
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))[edges[:-1]]  # eight bytes from each start
    require(sizes.max() <= 10, "a number is too long")
    words &= _BYTES_IN_WORD[sizes]
    # Past its 31st bit, an int32 has only zeros, or only ones up to the tenth byte.
    high = words >> np.uint64(35)
    is_int32 = np.where(sizes == 10, (high == (1 << 29) - 1) & (data[edges[1:] - 1] == 1), high == 0)
    require(is_int32.all(), "a number does not fit 32 bits")
    low = words.astype(np.uint32)
    values = low & 0x7F | low >> 1 & 0x7F << 7 | low >> 2 & 0x7F << 14 | low >> 3 & 0x7F << 21
    values |= (words >> np.uint64(32)).astype(np.uint32) << 28
    return Column(values.view(np.int32), offsets)
