"""Parquet, as Hugging Face `datasets` and most other tools read it."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from packline.records.formats.base import FileSpec

_FOOTER_BYTES = 4096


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
            for batch in batches:
                writer.write_batch(batch)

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
