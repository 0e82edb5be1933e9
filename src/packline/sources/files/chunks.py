"""Chunks: consecutive lines of a file, held as JSON text or as Arrow columns, depending on the format."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.errors import Rejected
from packline.model.conventions.keys import Record
from packline.model.values.arrays import Ints, joined
from packline.sizes import stretches
from packline.sources.files.arrow_values import digest_of_rows, json_lines, python_values
from packline.sources.files.class_labels import with_split_names
from packline.sources.json_parsing import parse_line
from packline.sources.limits import MAX_RECORD_BYTES, too_large
from packline.storage.documents import digest

CHUNK_BYTES = 2 << 20  # the usual size: enough for Arrow to be worth calling
_MOST_ROWS = 4096  # decode at most this many dictionary-encoded rows at once, as their size is unknown

TOO_LARGE = too_large("The row", "Split it, or leave out its largest column.")

Line = bytes | Rejected  # a record as JSON, or why it can't be read. Blank if no record starts on the line
Cells = Sequence[str] | Rejected | None  # a row of strings, or why it can't be read. None where no row starts


class _Chunk(ABC):
    size: int  # in bytes

    @abstractmethod
    def __len__(self) -> int:
        """The number of lines in the chunk. In a format with no lines, each record counts as one line."""

    @abstractmethod
    def records(self, skip: NDArray[np.bool_] | None = None) -> Iterator[tuple[int, Record | Rejected]]:
        """Each record with its line, counted from 0. `skip` flags the lines that are not wanted."""

    @abstractmethod
    def digest(self) -> str: ...

    def first_record(self) -> Record | None:
        return next((record for _, record in self.records() if not isinstance(record, Rejected)), None)


@dataclass
class JsonChunk(_Chunk):
    lines: list[Line]
    size: int

    def __len__(self) -> int:
        return len(self.lines)

    def records(self, skip: NDArray[np.bool_] | None = None) -> Iterator[tuple[int, Record | Rejected]]:
        for number in range(len(self)) if skip is None else np.flatnonzero(~skip).tolist():
            line = self.lines[number]
            try:
                record = parse_line(line) if isinstance(line, bytes) else line
            except Rejected as error:
                yield number, error.with_traceback(None)
            else:
                if record is not None:
                    yield number, record

    def digest(self) -> str:
        return digest([line if isinstance(line, bytes) else line.message for line in self.lines])


@dataclass
class TableChunk(_Chunk):
    rows: pa.RecordBatch  # holds only the columns that were decoded
    names: Sequence[str]  # all the table's columns. A column that was not decoded is null in each record
    lines: Ints  # each row's line
    unreadable: dict[int, Rejected]  # by line
    line_count: int
    size: int

    def __len__(self) -> int:
        return self.line_count

    def records(self, skip: NDArray[np.bool_] | None = None) -> Iterator[tuple[int, Record | Rejected]]:
        wanted = np.arange(len(self.rows)) if skip is None else np.flatnonzero(~skip[self.lines])
        rows = self.rows if len(wanted) == len(self.rows) else self.rows.take(wanted)
        records = zip(self.lines[wanted].tolist(), self._records_in(rows), strict=True)
        return heapq.merge(records, self.unreadable.items(), key=lambda each: each[0])

    def first_record(self) -> Record | None:
        return next(self._records_in(self.rows[:1]), None)

    def _records_in(self, rows: pa.RecordBatch) -> Iterator[Record]:
        nulls, names, columns = (
            dict.fromkeys(self.names),
            rows.schema.names,
            list(map(python_values, rows.columns)),
        )
        for values in zip(*columns, strict=True) if columns else [()] * len(rows):
            yield nulls | dict(zip(names, values, strict=True))

    def digest(self) -> str:
        unreadable = [(line, error.message) for line, error in self.unreadable.items()]
        return digest(
            self.names, digest_of_rows(self.rows), self.lines.tobytes(), unreadable, self.line_count
        )


Chunk = JsonChunk | TableChunk


def merged(chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """Join neighbours of one form into chunks of about `size` bytes, since each chunk has a fixed cost."""

    def form(chunk: Chunk) -> object:
        return isinstance(chunk, TableChunk) and (list(chunk.names), chunk.rows.schema)

    for _, alike in groupby(chunks, form):
        for some in stretches(alike, size, lambda chunk: chunk.size):
            tables = [chunk for chunk in some if isinstance(chunk, TableChunk)]
            lines = [line for chunk in some if isinstance(chunk, JsonChunk) for line in chunk.lines]
            yield _one_table(tables) if tables else JsonChunk(lines, sum(chunk.size for chunk in some))


def _one_table(chunks: list[TableChunk]) -> TableChunk:
    *firsts, count = accumulate(map(len, chunks), initial=0)
    placed = list(zip(chunks, firsts, strict=True))
    return TableChunk(
        pa.concat_batches([chunk.rows for chunk in chunks]),
        chunks[0].names,
        np.concatenate([chunk.lines + first for chunk, first in placed]),
        {first + line: error for chunk, first in placed for line, error in chunk.unreadable.items()},
        count,
        sum(chunk.size for chunk in chunks),
    )


def json_chunks(lines: Iterable[Line], size: int) -> Iterator[JsonChunk]:
    for some in stretches(lines, size, _line_size):
        yield JsonChunk(some, sum(map(_line_size, some)) or 1)


def _line_size(line: Line) -> int:
    return len(line) if isinstance(line, bytes) else 1


def string_chunks(names: Sequence[str], lines: Iterable[Cells], size: int) -> Iterator[TableChunk]:
    """Make chunks from a table that is read line by line, as Python strings."""

    def size_of(cells: Cells) -> int:
        return sum(map(len, cells)) + len(names) if isinstance(cells, list | tuple) else 1

    for some in stretches(lines, size, size_of):
        rows = {n: cells for n, cells in enumerate(some) if isinstance(cells, list | tuple)}
        unreadable = {n: cells for n, cells in enumerate(some) if isinstance(cells, Rejected)}
        columns = [pa.array([cells[n] for cells in rows.values()], pa.string()) for n in range(len(names))]
        batch = pa.record_batch(columns, names=list(names))
        numbers = np.fromiter(rows, np.int64, len(rows))
        yield TableChunk(batch, names, numbers, unreadable, len(some), batch.nbytes + len(some) - len(rows))


def arrow_chunks(names: Sequence[str], batches: Iterable[pa.RecordBatch], size: int) -> Iterator[TableChunk]:
    """Make chunks from a table that is read as Arrow batches of any size."""
    pieces = (piece for batch in batches for piece in small_batches(with_split_names(batch), size))
    for some in stretches(pieces, size, lambda piece: piece[1]):
        ends = list(accumulate(len(batch) for batch, _ in some))
        unreadable = {
            end - 1: TOO_LARGE for end, (_, own) in zip(ends, some, strict=True) if own > MAX_RECORD_BYTES
        }
        kept = [batch for batch, own in some if own <= MAX_RECORD_BYTES] or [some[0][0][:0]]
        rows = kept[0] if len(kept) == 1 else joined(kept, kept[0].schema)
        lines = np.delete(np.arange(ends[-1]), list(unreadable))
        yield TableChunk(rows, names, lines, unreadable, ends[-1], sum(own for _, own in some) or 1)


def small_batches(batch: pa.RecordBatch, size: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Yield slices of at most `size` bytes, or of one row, with their sizes. Dictionaries are decoded."""
    if len(batch) <= _MOST_ROWS and any(map(pa.types.is_dictionary, batch.schema.types)):
        columns = [
            each.dictionary_decode() if pa.types.is_dictionary(each.type) else each for each in batch.columns
        ]
        batch = pa.record_batch(columns, names=batch.schema.names)
    own = batch.nbytes
    if len(batch) > _MOST_ROWS or (len(batch) > 1 and own > min(size, MAX_RECORD_BYTES)):
        yield from small_batches(batch[: len(batch) // 2], size)
        yield from small_batches(batch[len(batch) // 2 :], size)
    elif len(batch):
        yield batch, own


def rows_as_json(batch: pa.RecordBatch) -> Iterator[Line]:
    """Yield each row of a Spark table as JSON, the form in which rows pass through the shuffle."""
    for piece, size in small_batches(batch, CHUNK_BYTES):
        yield from [TOO_LARGE] if size > MAX_RECORD_BYTES else json_lines(piece)
