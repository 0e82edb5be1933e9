"""Parquet and Arrow, as Hugging Face `datasets` and most other tools read them."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from packline.records.formats.base import FileSpec, Format, Room
from packline.sizes import stretches

_SMALLEST_TABLE_BYTES = 4 << 20
_METADATA_BYTES = 4096  # more than a file, or a table in it, needs


def _tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Small batches are joined, or their metadata would outweigh them."""
    return map(pa.Table.from_batches, stretches(batches, _SMALLEST_TABLE_BYTES, attrgetter("nbytes")))


class _Table(Format):
    read_by_datasets = True

    def room(self, spec: FileSpec) -> Room:
        metadata = _METADATA_BYTES * (1 + spec.max_bytes // _SMALLEST_TABLE_BYTES)
        return Room(spec.max_bytes - metadata, 4 * len(spec.widths), 4)

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        arguments = f"{folder!r}, split={split!r}"
        if glob.escape(folder) != folder:  # `datasets` would take the folder's name for a pattern
            arguments = f"{self.suffix[1:]!r}, data_files={self.pattern(folder, split)!r}, split='train'"
        return ["from datasets import load_dataset", f"rows = load_dataset({arguments})"]


class Parquet(_Table):
    suffix = ".parquet"

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> None:
        # On token ids, dictionaries, statistics and higher levels cost time and save next to nothing.
        with pq.ParquetWriter(
            path,
            spec.schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=False,
            write_statistics=False,
            write_batch_size=1 << 16,
        ) as writer:
            for table in _tables(batches):
                writer.write_table(table)

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, use_threads=False).to_batches()


class Arrow(_Table):
    """An IPC stream, since `Dataset.from_file` refuses an IPC file. Uncompressed, so it can be mapped."""

    suffix = ".arrow"

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> None:
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, spec.schema) as writer:
            for table in _tables(batches):
                writer.write_table(table.combine_chunks())

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            for batch in pa.ipc.open_stream(file):
                batch.validate(full=True)  # Arrow trusts the offsets that it reads
                yield batch
