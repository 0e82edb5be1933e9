"""MindSpore's MindRecord 3.0, written with NumPy and SQLite. Each file stands alone, with its `.db` index.

    file     = u64 length | header JSON | zeros up to header_size | pages, each page_size apart
    blob row = u64 length | for each column by name: u64 big-endian length | the array
               or u64 length | the array, if there is one column
    raw row  = u64 length | msgpack {"id": 0}, which stands in for the scalar columns that we don't have

A blob page holds one group of rows, and a raw page the raw rows of whole groups. Both files hold the
row file's name, so they can be moved but not renamed.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO, Literal

import pyarrow as pa

from packline.errors import PacklineError
from packline.formats.base import (
    WRITE_BUFFER_BYTES,
    Block,
    Column,
    FileSpec,
    Format,
    Room,
    as_batch,
    in_blocks,
    in_chunks,
    require,
)
from packline.formats.mindrecord_arrays import count_of, narrow, widen

_RAW_ROW = (5).to_bytes(8, "little") + b"\x81\xa2id\x00"
_RAW_PLACE = ["PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END"]
_BLOB_PLACE = ["PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"]
_INDEX_COLUMNS = ["ROW_ID", *_RAW_PLACE, "ROW_GROUP_ID", *_BLOB_PLACE]
_VALUE_BYTES = 4.25  # the most bytes that a value takes, including its width code


def _row_overhead(spec: FileSpec) -> int:
    return 8 + len(spec.widths) * (8 + 4 + 1)


def _largest_row(spec: FileSpec) -> int:
    return _row_overhead(spec) + int(_VALUE_BYTES * spec.row_values)


def sizes(spec: FileSpec) -> tuple[int, int]:
    """Return the header and page sizes. They ignore the rows, since files read together must share them."""
    page = max(min(spec.max_bytes // 128, 1 << 25), 1 << 15, _largest_row(spec))
    page += -page % 4
    # A page's entry in the header takes under 256 bytes.
    header = 1 << max(14, (256 * (spec.max_bytes // page) - 1).bit_length())
    return min(header, 1 << 27), page


class MindRecord(Format):
    suffix = ".mindrecord"

    def companions(self, name: str) -> list[str]:
        return [f"{name}.db"]

    def room(self, spec: FileSpec) -> Room:
        """Return a size budget that allows for the unused space at the end of each page.

        A closed page has less than a row's space unused, and two consecutive pages hold more than one page
        could. A file also has one open page of each kind, however small the limit is.
        """
        header, page = sizes(spec)
        closed = max(0, (spec.max_bytes - header) // page - 2)
        total = max(page, closed * max(page - _largest_row(spec), page // 2))
        return Room(total, _row_overhead(spec) + 2 * len(_RAW_ROW), _VALUE_BYTES)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        names = sorted(spec.widths)
        try:
            with path.open("wb", WRITE_BUFFER_BYTES) as file, closing(_new_index(path)) as index:
                pages = _Pages(file, index, *sizes(spec))
                saved = 0
                for batch in in_blocks(batches):
                    for arrays in zip(*(narrow(batch[name]) for name in names), strict=True):
                        saved += sum(4 * count_of(array) - len(array) for array in arrays)
                        pages.add(_row_parts(arrays))
                    pages.end_block()
                pages.finish(path.name, names, saved)
                index.commit()
        except sqlite3.OperationalError as error:  # how SQLite reports a full disk
            raise OSError(None, str(error), f"{path}.db") from None
        return pages.blocks

    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        return _decode(_length_prefixed(parts[0], "little"), sorted(spec.widths))

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        """Find each row through the index, as MindSpore does."""
        index_uri = f"{path.absolute().as_uri()}.db?mode=ro&immutable=1"
        with path.open("rb") as file, closing(sqlite3.connect(index_uri, uri=True)) as index:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            names = header["schema"][0]["blob_fields"]
            _check_pages(path, header, index)

            def read_row(page: int, start: int, end: int) -> memoryview:
                file.seek(header["header_size"] + page * header["page_size"] + start + 8)
                return memoryview(file.read(end - start - 8))

            places = index.execute(f"SELECT {', '.join(_BLOB_PLACE)} FROM INDEXES ORDER BY ROW_ID")
            for chunk in in_chunks(read_row(*place) for place in places):
                yield as_batch(_decode(chunk, names))

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        return [
            "from glob import glob",
            "from mindspore.dataset import MindDataset",
            f"rows = MindDataset(sorted(glob({self.pattern(folder, split)!r})), shuffle=False)",
        ]


def _check_pages(path: Path, header: dict[str, Any], index: sqlite3.Connection) -> None:
    names = index.execute("SELECT NAME FROM SHARD_NAME").fetchall()
    require(names == [(path.name,)], "its index was written for a file of another name")
    pages, last = header["page"], header["page"][-1]
    end = header["header_size"] + last["page_id"] * header["page_size"] + last["page_size"]
    require(end == path.stat().st_size, "it does not end where its last page does")
    [(rows,)] = index.execute("SELECT COUNT(*) FROM INDEXES")
    require(rows == max(page["end_row_id"] for page in pages), "its index and its header list other rows")


def _row_parts(arrays: Sequence[bytes]) -> Sequence[bytes]:
    if len(arrays) == 1:
        return arrays
    return [part for array in arrays for part in (len(array).to_bytes(8, "big"), array)]


def _length_prefixed(data: memoryview, byte_order: Literal["little", "big"]) -> Iterator[memoryview]:
    """Split data into items, each of which is prefixed by its length as a u64."""
    while data:
        end = 8 + int.from_bytes(data[:8], byte_order)
        yield data[8:end]
        data = data[end:]


def _decode(rows: Iterable[memoryview], names: Sequence[str]) -> dict[str, Column]:
    columns = zip(*([row] if len(names) == 1 else _length_prefixed(row, "big") for row in rows), strict=True)
    return dict(zip(names, map(widen, columns), strict=True))


def _new_index(path: Path) -> sqlite3.Connection:
    index = sqlite3.connect(f"{path}.db")
    columns = ", ".join(f"{name} INT NOT NULL" for name in _INDEX_COLUMNS)
    index.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
        "CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL);"
        f"CREATE TABLE INDEXES({columns}, PRIMARY KEY(ROW_ID));"
    )
    index.execute("INSERT INTO SHARD_NAME VALUES (?)", [path.name])
    return index


class _Pages:
    """Lays rows out in pages, keeping only the open group's offsets in memory."""

    def __init__(self, file: BinaryIO, index: sqlite3.Connection, header_size: int, page_size: int) -> None:
        self._file, self._index = file, index
        self._header_size, self._page_size = header_size, page_size
        self._pages: list[dict[str, Any]] = []
        self._raw: dict[str, Any] | None = None
        self._offsets = [0]  # where the open group's rows start in their blob page
        self._groups = self._rows = 0  # counts of the closed groups and their rows
        self.blocks: list[Block] = []
        self._block_first = 0  # the open block's first row in the open group

    def add(self, parts: Sequence[bytes]) -> None:
        size = sum(map(len, parts))
        if self._offsets[-1] + 8 + size > self._page_size:
            self._close_group()
        if len(self._offsets) == 1:
            self._seek(len(self._pages), 0)
        self._file.writelines([size.to_bytes(8, "little"), *parts])
        self._offsets.append(self._offsets[-1] + 8 + size)

    def end_block(self) -> None:
        """End the open block, if it has rows. This is also called at the end of each page."""
        if rows := len(self._offsets) - 1 - self._block_first:
            page = self._header_size + len(self._pages) * self._page_size
            self.blocks.append(
                Block(rows, [(page + self._offsets[self._block_first], page + self._offsets[-1])])
            )
            self._block_first += rows

    def _close_group(self) -> None:
        self.end_block()
        self._block_first = 0
        count, step = len(self._offsets) - 1, len(_RAW_ROW)
        blob = self._open_page("BLOB_DATA", self._groups)
        blob.update(page_size=self._offsets[-1], start_row_id=self._rows, end_row_id=self._rows + count)
        blob["row_group_ids"].append({"id": 0, "offset": 0})

        if self._raw is None or self._raw["page_size"] + count * step > self._page_size:
            self._raw = self._open_page("RAW_DATA", self._raw["page_id"] + 1 if self._raw else 0)
        raw_id, raw_at = self._raw["page_id"], self._raw["page_size"]
        self._raw["row_group_ids"].append({"id": self._groups, "offset": raw_at})
        self._raw["page_size"] += count * step
        self._seek(raw_id, raw_at)
        self._file.write(_RAW_ROW * count)

        self._index.executemany(
            "INSERT INTO INDEXES VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                (
                    *(self._rows + n, raw_id, raw_at + n * step, raw_at + (n + 1) * step),
                    *(self._groups, blob["page_id"], self._offsets[n], self._offsets[n + 1]),
                )
                for n in range(count)
            ),
        )
        self._groups, self._rows, self._offsets = self._groups + 1, self._rows + count, [0]

    def _open_page(self, kind: str, number: int) -> dict[str, Any]:
        page = {"page_id": len(self._pages), "page_type": kind, "page_type_id": number, "row_group_ids": []}
        self._pages.append(page | {"page_size": 0, "start_row_id": 0, "end_row_id": 0, "shard_id": 0})
        return self._pages[-1]

    def _seek(self, page: int, offset: int) -> None:
        self._file.seek(self._header_size + page * self._page_size + offset)

    def finish(self, name: str, columns: list[str], bytes_saved: int) -> None:
        if len(self._offsets) > 1:
            self._close_group()
        types = {column: {"shape": [-1], "type": "int32"} for column in columns}
        header = {
            "header_size": self._header_size,
            "index_fields": None,
            "page": [dict(sorted(page.items())) for page in self._pages] or None,
            "page_size": self._page_size,
            "compression_size": max(0, bytes_saved),
            "schema": [{"blob_fields": columns, "desc": "packline", "schema": types}],
            "shard_addresses": [name],
            "shard_id": 0,
            "statistics": None,
            "version": "3.0",
        }
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
        if 8 + len(text) > self._header_size:
            raise PacklineError(f"{name} has more pages than its header can list. Write smaller files.")
        self._file.seek(0)
        self._file.write(len(text).to_bytes(8, "little") + text)
