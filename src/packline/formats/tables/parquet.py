"""Parquet files, as Hugging Face `datasets` and most other tools read them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

from packline.formats.base import (
    BLOCK_BYTES,
    Block,
    Column,
    FileSpec,
    Format,
    in_blocks,
)
from packline.formats.tables import parquet_pages
from packline.formats.tables.arrow import TableFormat
from packline.formats.tables.records import ParquetRecords


class Parquet(TableFormat):
    """Writes each block as a row group. `parquet_pages` depends on the writer's settings below."""

    suffix = ".parquet"

    def __init__(self, codec: Literal["lz4", "zstd"]) -> None:
        self._codec = codec

    @property
    def compressions(self) -> Mapping[str, Format]:
        return {"zstd": Parquet("zstd")}

    @property
    def for_records(self) -> Format:
        return ParquetRecords(self._codec)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        # On token ids, dictionaries, statistics and higher levels cost time and save next to nothing.
        with pq.ParquetWriter(
            path,
            spec.schema,
            compression=self._codec,
            compression_level=1,
            use_dictionary=False,
            column_encoding="PLAIN",
            write_statistics=False,
            write_batch_size=1 << 16,
            data_page_size=2 * BLOCK_BYTES,
            data_page_version="1.0",
        ) as writer:
            for batch in in_blocks(batches):
                writer.write_batch(batch)
        footer = pq.read_metadata(path)
        return [_block_of(footer.row_group(n), len(spec.widths)) for n in range(footer.num_row_groups)]

    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        return parquet_pages.decode(parts[0], rows, spec, self._codec)

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, use_threads=False).to_batches()


def _block_of(group: pq.RowGroupMetaData, lists: int) -> Block:
    """A block covers the columns that are lists of numbers, which come first."""
    first, last = group.column(0), group.column(lists - 1)
    return Block(
        group.num_rows, [(first.data_page_offset, last.data_page_offset + last.total_compressed_size)]
    )
