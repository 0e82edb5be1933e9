"""Decode a row group that `parquet.Parquet` wrote. Arrow's reader takes several times as long over lists.

    row group = the pages of each column in turn
    page      = compact Thrift header | compressed: repetition levels | definition levels | int32 values
    levels    = u32 size | runs

A value's repetition level is 0 if it starts a row, and otherwise 1. Nothing is null or empty, so the
definition levels say nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.formats.base import Column, require
from packline.model.arrays import Ints, offsets_of
from packline.protobuf import read_varint

# Thrift's types, and the numbers of the fields that Parquet's headers have.
_TRUE, _FALSE, _INT32, _INT64, _STRUCT = 1, 2, 5, 6, 12
_SIZE, _COMPRESSED_SIZE, _DATA_PAGE = 2, 3, 5
_VALUES, _ENCODING = 1, 2

_ARROW_NAMES = {"lz4": "lz4_raw", "zstd": "zstd"}

# For each byte of packed levels, the bits that are 0.
_ZERO_BITS = [[bit for bit in range(8) if not byte >> bit & 1] for byte in range(256)]


class _Page(NamedTuple):
    values: NDArray[np.int32]
    repetitions: memoryview


def decode(data: memoryview, rows: int, widths: Mapping[str, int], codec: str) -> dict[str, Column]:
    pages = list(_pages(data, pa.Codec(_ARROW_NAMES[codec])))
    if len(pages) != len(widths):
        return dict(zip(widths, _columns_of_many_pages(pages, rows), strict=True))
    return {name: _column(page, rows, widths[name]) for name, page in zip(widths, pages, strict=True)}


def _column(page: _Page, rows: int, width: int) -> Column:
    if len(page.values) == rows * width:  # no row is wider, so all are full
        return Column(page.values, np.arange(rows + 1) * width)
    return Column(page.values, np.append(_row_starts(page), len(page.values)))


def _columns_of_many_pages(pages: list[_Page], rows: int) -> Iterator[Column]:
    values = np.concatenate([page.values for page in pages])
    firsts = offsets_of(np.array([len(page.values) for page in pages]))
    starts = np.hstack([*(firsts[n] + _row_starts(page) for n, page in enumerate(pages)), len(values)])
    for first in range(0, len(starts) - 1, rows):
        offsets = starts[first : first + rows + 1]
        yield Column(values[offsets[0] : offsets[-1]], offsets - offsets[0])


def _pages(data: memoryview, codec: pa.Codec) -> Iterator[_Page]:
    at = 0
    while at < len(data):
        header, start = _read_struct(data, at)
        require(header.get(_DATA_PAGE, {}).get(_ENCODING) == 0, "a page does not hold plain values")
        at = start + header[_COMPRESSED_SIZE]
        page = memoryview(codec.decompress(data[start:at], header[_SIZE])).cast("B")
        values = np.frombuffer(page[-4 * header[_DATA_PAGE][_VALUES] :], "<i4")
        yield _Page(values, page[4 : 4 + int.from_bytes(page[:4], "little")])


def _read_struct(data: memoryview, at: int) -> tuple[dict[int, Any], int]:
    """Its fields by number, and its end. A field starts with a step from the last number, and a type."""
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
    """A run starts with a varint. If that is odd, bytes of eight levels follow, and if even, one level."""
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
    return found[found < len(page.values)]  # the last byte is filled with zeros
