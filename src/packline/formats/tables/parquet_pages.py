"""Decode a row group that `parquet.Parquet` wrote. Arrow's reader takes several times as long over lists.

    row group = the pages of each column in turn
    page      = compact Thrift header | compressed: repetition levels | definition levels | values
    levels    = u32 size | runs

A value's repetition level is 0 if it starts a row, and otherwise 1. Nothing is null or empty, so the
definition levels say nothing.
"""

from collections.abc import Iterator
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.formats.base import Column, FileSpec, require
from packline.model.values.arrays import Ints
from packline.protobuf import read_varint

# Thrift's types, and the numbers of the fields that Parquet's headers have.
_TRUE, _FALSE, _INT32, _INT64, _STRUCT = 1, 2, 5, 6, 12
_SIZE, _COMPRESSED_SIZE, _DATA_PAGE = 2, 3, 5
_VALUES, _ENCODING = 1, 2

_ARROW_NAMES = {"lz4": "lz4_raw", "zstd": "zstd"}

# For each byte of packed levels, the bits that are 0.
_ZERO_BITS = [[bit for bit in range(8) if not byte >> bit & 1] for byte in range(256)]


class _Page(NamedTuple):
    size: int  # the number of values in the page
    data: memoryview  # the decompressed page, which ends with the values
    repetitions: memoryview

    def values(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.frombuffer(self.data[-dtype.itemsize * self.size :], dtype)


def decode(data: memoryview, rows: int, spec: FileSpec, codec: str) -> dict[str, Column]:
    pages = list(_pages(data, pa.Codec(_ARROW_NAMES[codec])))
    by_column = [[page] for page in pages] if len(pages) == len(spec.widths) else _by_column(pages, rows)
    return {
        name: _column(own, rows, width, spec.dtype(name))
        for (name, width), own in zip(spec.widths.items(), by_column, strict=True)
    }


def _by_column(pages: list[_Page], rows: int) -> list[list[_Page]]:
    """Group the pages by column. A page belongs to the column in which its last row starts."""
    columns = ((started - 1) // rows for started in accumulate(len(_row_starts(page)) for page in pages))
    return [[page for _, page in own] for _, own in groupby(zip(columns, pages, strict=True), itemgetter(0))]


def _column(pages: list[_Page], rows: int, width: int, dtype: np.dtype[Any]) -> Column:
    values = np.concatenate([page.values(dtype) for page in pages]) if pages[1:] else pages[0].values(dtype)
    if len(values) == rows * width:  # no row is wider, so all are full
        return Column(values, np.arange(rows + 1) * width)
    firsts = accumulate((page.size for page in pages), initial=0)
    starts = (first + _row_starts(page) for first, page in zip(firsts, pages, strict=False))
    return Column(values, np.hstack([*starts, len(values)]))


def _pages(data: memoryview, codec: pa.Codec) -> Iterator[_Page]:
    at = 0
    while at < len(data):
        header, start = _read_struct(data, at)
        require(header.get(_DATA_PAGE, {}).get(_ENCODING) == 0, "a page does not hold plain values")
        at = start + header[_COMPRESSED_SIZE]
        page = memoryview(codec.decompress(data[start:at], header[_SIZE])).cast("B")
        yield _Page(header[_DATA_PAGE][_VALUES], page, page[4 : 4 + int.from_bytes(page[:4], "little")])


def _read_struct(data: memoryview, at: int) -> tuple[dict[int, Any], int]:
    """Read a Thrift struct. Returns its fields by number, and the position of its end.

    A field's first byte holds its type, and the difference from the previous field's number.
    """
    fields: dict[int, Any] = {}
    number = 0
    while data[at]:
        number, kind, at = number + (data[at] >> 4), data[at] & 15, at + 1
        if kind == _STRUCT:
            fields[number], at = _read_struct(data, at)
        elif kind in (_INT32, _INT64):
            doubled, at = read_varint(data, at)
            fields[number] = doubled >> 1  # the low bit is the sign
        else:
            require(kind in (_TRUE, _FALSE), "a page's header has an unknown field")
    return fields, at + 1


def _row_starts(page: _Page) -> Ints:
    """Return where rows start among a page's values, by decoding the runs of repetition levels.

    A run starts with a varint. An odd one is followed by bytes of eight levels each, and an even one by a
    single level that repeats.
    """
    runs, at, done = page.repetitions, 0, 0
    starts: list[int] = []
    while at < len(runs):
        head, at = read_varint(runs, at)
        count = head >> 1
        if head & 1:
            for byte in runs[at : at + count]:
                starts += [done + bit for bit in _ZERO_BITS[byte]]
                done += 8
            at += count
        else:
            if not runs[at]:
                starts += range(done, done + count)
            at, done = at + 1, done + count
    found = np.array(starts, np.int64)
    return found[found < page.size]  # the last byte is filled with zeros
