"""Arrow files, as Hugging Face `datasets` and most other tools read them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from packline.formats.base import (
    BLOCK_BYTES,
    BLOCK_ROWS,
    Block,
    Column,
    FileSpec,
    Format,
    Room,
    flat,
    in_blocks,
)

_METADATA_BYTES = 4096  # more than a file, or a block in it, needs


class TableFormat(Format):
    read_by_datasets = True

    def room(self, spec: FileSpec) -> Room:
        metadata = _METADATA_BYTES * (1 + spec.max_bytes // BLOCK_BYTES)
        return Room(spec.max_bytes - metadata, 4 * len(spec.widths) + -(-_METADATA_BYTES // BLOCK_ROWS), 4)

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        return ["from datasets import load_dataset", f"rows = {self.as_dataset(folder, split)}"]


class Arrow(TableFormat):
    """An IPC stream, since `Dataset.from_file` refuses an IPC file. Uncompressed, so it can be mapped."""

    suffix = ".arrow"

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        blocks, start = [], len(spec.schema.serialize())  # which the writer holds back until the first batch
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, spec.schema) as writer:
            for batch in in_blocks(batches):
                writer.write_batch(batch)
                blocks.append(Block(len(batch), [(start, file.tell())]))
                start = file.tell()
        return blocks

    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        batch = pa.ipc.read_record_batch(pa.py_buffer(parts[0]), spec.schema)
        return dict(zip(spec.widths, map(flat, batch.columns), strict=True))

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            for batch in pa.ipc.open_stream(file):
                batch.validate(full=True)  # Arrow trusts the offsets that it reads
                yield batch
