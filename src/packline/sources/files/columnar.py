"""Parquet, which is cut among tasks by rows, and Arrow's file and stream formats."""

import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from packline.sources.files.arrow_rows import json_rows
from packline.sources.files.base import FilePart, Line
from packline.sources.files.decoding import Content, as_file, damaged, reading

# A row group can only be decoded from its start, so each task that shares one repeats some of that work.
_MOST_TASKS_PER_GROUP = 16
_BATCH_BYTES = 2 << 20
_MOST_BATCH_ROWS = 32  # few, since a file does not say how large its rows are once decoded
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@dataclass(frozen=True)
class Parquet(FilePart):
    """The rows from `start` up to `end`."""

    start: int = 0
    end: int | None = None

    def cut(self, size: int, step: int) -> Sequence[FilePart]:
        if self.content.compression:
            return [self]
        cuts, rows, waiting = [0], 0, 0
        with self._open() as file:
            for group in map(file.metadata.row_group, range(file.num_row_groups)):
                waiting += group.total_byte_size
                if waiting >= step:
                    tasks = min(math.ceil(group.total_byte_size / step), _MOST_TASKS_PER_GROUP)
                    cuts += [rows + group.num_rows * (n + 1) // tasks for n in range(tasks)]
                    waiting = 0
                rows += group.num_rows
            if rows != file.metadata.num_rows:
                raise damaged(self.content.place, "its row groups don't add up to its number of rows")
        return [replace(self, start=start, end=end) for start, end in pairwise(sorted({*cuts, rows}))]

    def lines(self) -> Iterator[Line]:
        with self._open() as file:
            end, first = file.metadata.num_rows if self.end is None else self.end, 0
            for number in range(file.num_row_groups):
                rows = file.metadata.row_group(number).num_rows
                if max(first, self.start) < min(first + rows, end):
                    yield from self._group_lines(file, number, self.start - first, min(rows, end - first))
                first += rows

    def _group_lines(self, file: pq.ParquetFile, number: int, start: int, end: int) -> Iterator[Line]:
        group, row = file.metadata.row_group(number), 0
        rows = min(_MOST_BATCH_ROWS, 1 + _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size))
        for batch in file.iter_batches(rows, row_groups=[number], use_threads=False):
            if row + len(batch) > start:
                yield from json_rows(batch[max(0, start - row) : end - row])
            if (row := row + len(batch)) >= end:
                return
        raise damaged(
            self.content.place, f"row group {number + 1} ends after {row:,} of {group.num_rows:,} rows"
        )

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with _seekable(self.content) as file, reading(self.content.place, "Parquet"):
            # Buffered, or a whole column of a row group would be read at once.
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


@dataclass(frozen=True)
class Arrow(FilePart):
    is_stream: bool = False

    def lines(self) -> Iterator[Line]:
        with _seekable(self.content) as file, reading(self.content.place, "Arrow"):
            for batch in self._stream(file) if self.is_stream else self._file(file):
                batch.validate(full=True)  # or a damaged offset could crash the process
                yield from json_rows(batch)

    def _file(self, file: IO[bytes]) -> Iterator[pa.RecordBatch]:
        reader = pa.ipc.open_file(file)
        return map(reader.get_batch, range(reader.num_record_batches))

    def _stream(self, file: IO[bytes]) -> Iterator[pa.RecordBatch]:
        yield from pa.ipc.open_stream(file)
        # Arrow takes a stream that stops between two batches for a whole one.
        file.seek(-len(_END_OF_STREAM), 1)
        if file.read(len(_END_OF_STREAM) + 1) != _END_OF_STREAM:
            raise damaged(self.content.place, "it does not end with Arrow's end mark")


@contextmanager
def _seekable(content: Content) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() if content.compression else content.place.open() as file:
        if content.compression:
            shutil.copyfileobj(as_file(content.blocks()), file)
            file.seek(0)
        yield file
