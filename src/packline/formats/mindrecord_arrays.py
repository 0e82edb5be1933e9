"""MindRecord's encoding of an int32 array, in which each value takes as few bytes as it can.

    array = count (u32, big-endian) | a 2-bit width code for each value, four to a byte | the values

Codes 0, 1 and 2 mean 1, 2 and 4 bytes. A whole column is coded at once, since rows can be short.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.formats.base import Column, flat
from packline.model.values.arrays import Ints, offsets_of

_CODE_SHIFTS = np.array([6, 4, 2, 0], np.uint8)
_CODES_IN_BYTE = (np.arange(256, dtype=np.uint8)[:, None] >> _CODE_SHIFTS & 3).view(np.uint32).ravel()
# Multiplying by this gathers the codes in a word's four bytes into its top byte.
_FOUR_CODES_TO_TOP = np.uint32(1 << 30 | 1 << 20 | 1 << 10 | 1)


def narrow(column: pa.ListArray) -> list[bytes]:
    """Encode each row of a column. No row may be empty, since MindSpore reads an empty row as garbage."""
    values, data_at = flat(column)
    counts = np.diff(data_at)
    assert counts.all()
    least, most = int(values.min()), int(values.max())
    # Use the smallest signed type that holds the values, so that every later step reads fewer bytes.
    data = values.astype(np.min_scalar_type(min(least, ~most)), copy=False)
    codes = np.zeros(len(data), np.uint8)
    for limit in (0x7F, 0x7FFF):  # a code counts the widths that its value is too large for
        if most > limit:
            codes += (data > limit).view(np.uint8)
        if least < ~limit:
            codes += (data < ~limit).view(np.uint8)
    if data.itemsize > 1:
        stored = _stored_bytes(codes, data.itemsize)
        data, data_at = data.view(np.uint8).take(stored), stored.searchsorted(data.itemsize * data_at)

    codes_at = offsets_of((counts + 3) // 4)
    quads = np.zeros(4 * codes_at[-1], np.uint8)
    quads[_code_places(counts)] = codes
    packed = (quads.view("<u4") * _FOUR_CODES_TO_TOP >> 24).astype(np.uint8).tobytes()
    return [
        b"".join([count.to_bytes(4, "big"), packed[first_code:last_code], data.data[start:stop]])
        for count, (first_code, last_code), (start, stop) in zip(
            counts.tolist(), pairwise(codes_at.tolist()), pairwise(data_at.tolist()), strict=True
        )
    ]


def count_of(array: bytes | memoryview) -> int:
    return int.from_bytes(array[:4], "big")


def widen(arrays: Sequence[memoryview]) -> Column:
    """The inverse of `narrow`."""
    counts = np.array(list(map(count_of, arrays)), np.int64)
    data_starts = (4 + (counts + 3) // 4).tolist()
    packed = b"".join(array[4:start] for array, start in zip(arrays, data_starts, strict=True))
    data = b"".join(array[start:] for array, start in zip(arrays, data_starts, strict=True))
    codes = _CODES_IN_BYTE.take(np.frombuffer(packed, np.uint8)).view(np.uint8)[_code_places(counts)]
    values = np.zeros(len(codes), np.int32)
    values.view(np.uint8)[_stored_bytes(codes, 4)] = np.frombuffer(data, np.uint8)
    unused_bits = np.uint8(32) - (np.uint8(8) << codes)
    values = (values << unused_bits) >> unused_bits  # extends the sign
    return Column(values, offsets_of(counts))


def _stored_bytes(codes: NDArray[np.uint8], width: int) -> NDArray[np.intp]:
    """Return the positions of the stored bytes in values of `width` bytes.

    NumPy selects by position faster than by a boolean array.
    """
    dropped_bits = (width - 1 - codes - (codes > 1).view(np.uint8)) * np.uint8(8)
    every_byte = np.ones(width, np.uint8).view(f"<u{width}")
    return np.flatnonzero((every_byte >> dropped_bits).view(np.bool_))


def _code_places(counts: Ints) -> NDArray[np.bool_] | slice:
    """Select the 2-bit places that hold a code. Each row's codes start on a new byte."""
    if not (counts % 4).any():
        return slice(None)
    runs = np.stack([counts, -counts % 4], axis=1).ravel()
    return np.repeat(np.arange(len(runs)) % 2 == 0, runs)
