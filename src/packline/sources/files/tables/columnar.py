"""Parquet, which is cut among tasks by rows, and Arrow's file and stream formats."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from packline.sources.files.base import ColumnChoice, FilePart
from packline.sources.files.chunks import Chunk, arrow_chunks
from packline.sources.files.decoding import damaged, reading, seekable

# A row group can only be decoded from its start, so tasks that share a group repeat some work.
_MOST_TASKS_PER_GROUP = 16
_BATCH_BYTES = 2 << 20
_MOST_BATCH_ROWS = 32  # few, since a file does not say how large its rows are once decoded
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@dataclass(frozen=True)
class ParquetPart(FilePart):
    """The rows from `start` up to `end`."""

    start: int = 0
    end: int | None = None

    def cut(self, size: int, step: int) -> Sequence[FilePart]:
        if self.file.compression:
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
                raise damaged(self.file.place, "its row groups don't add up to its number of rows")
        return [replace(self, start=start, end=end) for start, end in pairwise(sorted({*cuts, rows}))]

    def chunks(self, size: int, choose_columns: ColumnChoice = set) -> Iterator[Chunk]:
        with self._open() as file:
            names = file.schema_arrow.names
            chosen = choose_columns(names)
            columns = None if chosen == set(names) else [name for name in names if name in chosen]
            yield from arrow_chunks(names, self._batches(file, columns), size)

    def _batches(self, file: pq.ParquetFile, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
        end, first = file.metadata.num_rows if self.end is None else self.end, 0
        for number in range(file.num_row_groups):
            rows = file.metadata.row_group(number).num_rows
            if max(first, self.start) < min(first + rows, end):
                yield from self._group(file, columns, number, self.start - first, min(rows, end - first))
            first += rows

    def _group(
        self, file: pq.ParquetFile, columns: list[str] | None, number: int, start: int, end: int
    ) -> Iterator[pa.RecordBatch]:
        group, row = file.metadata.row_group(number), 0
        rows = min(_MOST_BATCH_ROWS, 1 + _BATCH_BYTES * group.num_rows // max(1, group.total_byte_size))
        for batch in file.iter_batches(rows, row_groups=[number], columns=columns, use_threads=False):
            if row + len(batch) > start:
                yield batch[max(0, start - row) : end - row]
            if (row := row + len(batch)) >= end:
                return
        raise damaged(
            self.file.place, f"row group {number + 1} ends after {row:,} of {group.num_rows:,} rows"
        )

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with seekable(self.file) as file, reading(self.file.place, "Parquet"):
            # Without a buffer, a whole column of a row group would be read at once.
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


@dataclass(frozen=True)
class ArrowFile(FilePart):
    is_stream: bool = False

    def chunks(self, size: int, choose_columns: ColumnChoice = set) -> Iterator[Chunk]:
        with seekable(self.file) as file, reading(self.file.place, "Arrow"):
            reader = pa.ipc.open_stream(file) if self.is_stream else pa.ipc.open_file(file)
            names = reader.schema.names
            chosen = choose_columns(names)
            columns = [number for number, name in enumerate(names) if name in chosen]
            yield from arrow_chunks(names, self._batches(reader, file, columns), size)

    def _batches(self, reader: Any, file: IO[bytes], columns: list[int]) -> Iterator[pa.RecordBatch]:
        for batch in reader if self.is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            batch = batch.select(columns)
            batch.validate(full=True)  # otherwise a damaged offset could crash the process
            yield batch
        if self.is_stream:  # Arrow doesn't notice a stream that is cut off between two batches
            file.seek(-len(_END_OF_STREAM), 1)
            if file.read(len(_END_OF_STREAM) + 1) != _END_OF_STREAM:
                raise damaged(self.file.place, "it does not end with Arrow's end mark")
