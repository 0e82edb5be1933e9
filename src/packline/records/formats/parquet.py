"""Parquet, as Hugging Face `datasets` and most other tools read it."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from packline.records.formats.base import FileSpec

_FOOTER_BYTES = 4096
_SMALLEST_GROUP_BYTES = 4 << 20


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Small batches are joined, or their metadata would outweigh them."""
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _SMALLEST_GROUP_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


class Parquet:
    suffix = ".parquet"
    companions: tuple[str, ...] = ()

    def rows_per_file(self, spec: FileSpec) -> int:
        return max(1, (spec.max_bytes - _FOOTER_BYTES) // spec.row_bytes)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> None:
        schema = pa.schema([(name, pa.list_(pa.int32())) for name in spec.columns])
        # On token ids, dictionaries, statistics and higher levels cost time and save next to nothing.
        with pq.ParquetWriter(
            path,
            schema,
            compression="zstd",
            compression_level=1,
            use_dictionary=False,
            write_statistics=False,
            write_batch_size=1 << 16,
        ) as writer:
            for group in _row_groups(batches):
                writer.write_table(group)

    def read(self, path: Path) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, use_threads=False).to_batches()

    def how_to_load(self, folder: str, split: str) -> Sequence[str]:
        pattern = f"{glob.escape(folder)}/{split}-*{self.suffix}"
        return [
            "from datasets import load_dataset",
            f"rows = load_dataset('parquet', data_files={pattern!r}, split='train')",
        ]
