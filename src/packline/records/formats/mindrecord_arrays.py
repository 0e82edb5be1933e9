"""MindRecord's encoding of an int32 array, in which each value takes as few bytes as it can.

    array = count (u32, big-endian) | a 2-bit width code for each value, four to a byte | the values

Codes 0, 1 and 2 mean 1, 2 and 4 bytes. A whole column is coded at once, since rows can be short.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.packing.samples import Ints, offsets_of

# By width code: which of an int32's four little-endian bytes are stored, as four bools in one word.
_BYTES_KEPT = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 1]], np.uint8).view(np.uint32).ravel()
_CODE_SHIFTS = np.array([6, 4, 2, 0], np.uint8)
_CODES_IN_BYTE = (np.arange(256, dtype=np.uint8)[:, None] >> _CODE_SHIFTS & 3).view(np.uint32).ravel()


def narrow(column: pa.ListArray) -> list[bytes]:
    """Encode each row of a column. None may be empty: MindSpore reads that back as garbage."""
    values = column.flatten().to_numpy()
    counts = np.diff(column.offsets.to_numpy()).astype(np.int64)
    assert counts.all()
    magnitudes = values ^ (values >> 31)
    codes = (magnitudes > 0x7F).view(np.uint8) + (magnitudes > 0x7FFF).view(np.uint8)
    data = values.view(np.uint8)[_BYTES_KEPT.take(codes).view(np.bool_)].tobytes()
    data_at = offsets_of(
        np.add.reduceat(np.uint8(1) << codes, offsets_of(counts)[:-1], dtype=np.int64)
    ).tolist()

    quads = np.zeros(4 * ((counts + 3) // 4).sum(), np.uint8)
    quads[_code_places(counts)] = codes
    packed = (quads[0::4] << 6 | quads[1::4] << 4 | quads[2::4] << 2 | quads[3::4]).tobytes()
    codes_at = offsets_of((counts + 3) // 4).tolist()
    return [
        count.to_bytes(4, "big") + packed[codes_at[n] : codes_at[n + 1]] + data[data_at[n] : data_at[n + 1]]
        for n, count in enumerate(counts.tolist())
    ]


def widen(arrays: Sequence[memoryview]) -> pa.ListArray:
    """The inverse of `narrow`."""
    counts = np.array([int.from_bytes(array[:4], "big") for array in arrays], np.int64)
    data_starts = (4 + (counts + 3) // 4).tolist()
    packed = b"".join(array[4:start] for array, start in zip(arrays, data_starts, strict=True))
    data = b"".join(array[start:] for array, start in zip(arrays, data_starts, strict=True))
    codes = _CODES_IN_BYTE.take(np.frombuffer(packed, np.uint8)).view(np.uint8)[_code_places(counts)]
    values = np.zeros(len(codes), np.int32)
    values.view(np.uint8)[_BYTES_KEPT.take(codes).view(np.bool_)] = np.frombuffer(data, np.uint8)
    unused_bits = np.uint8(32) - (np.uint8(8) << codes)
    values = (values << unused_bits) >> unused_bits  # extends the sign
    return pa.ListArray.from_arrays(offsets_of(counts).astype(np.int32), values)


def _code_places(counts: Ints) -> NDArray[np.bool_] | slice:
    """Which 2-bit places hold a code. Each row's codes start on a new byte."""
    if not (counts % 4).any():
        return slice(None)
    runs = np.stack([counts, -counts % 4], axis=1).ravel()
    return np.repeat(np.arange(len(runs)) % 2 == 0, runs)
