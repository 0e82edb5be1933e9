"""Arrow files, as Hugging Face `datasets` and most other tools read them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from packline.formats.base import (
    BLOCK_BYTES,
    BLOCK_ROWS,
    DTYPES,
    Block,
    Column,
    FileSpec,
    Format,
    Room,
    flat,
    in_blocks,
)

_METADATA_BYTES = 4096  # an upper bound on the metadata of a file, or of one block
_OTHER_VALUE_BYTES = 128  # an upper bound on a value of `FileSpec.other_columns`


class TableFormat(Format):
    read_by_datasets = True
    holds_other_columns = True
    dtypes = DTYPES

    def room(self, spec: FileSpec) -> Room:
        metadata = _METADATA_BYTES * (1 + spec.max_bytes // BLOCK_BYTES)
        per_row = (
            4 * len(spec.widths)
            + _OTHER_VALUE_BYTES * len(spec.other_columns)
            + -(-_METADATA_BYTES // BLOCK_ROWS)
        )
        return Room(
            spec.max_bytes - metadata, per_row, max(spec.dtype(name).itemsize for name in spec.widths)
        )

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        return ["from datasets import load_dataset", f"rows = {self.as_dataset(folder, split)}"]


class Arrow(TableFormat):
    """Writes an IPC stream, as `Dataset.from_file` refuses an IPC file. It is uncompressed, to allow mmap."""

    suffix = ".arrow"

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        # The writer holds the schema back until the first batch, so `tell` can't give the first start.
        blocks, start = [], len(spec.schema.serialize())
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, spec.schema) as writer:
            for batch in in_blocks(batches):
                writer.write_batch(batch)
                blocks.append(Block(len(batch), [(start, file.tell())]))
                start = file.tell()
        return blocks

    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        batch = pa.ipc.read_record_batch(pa.py_buffer(parts[0]), spec.schema)
        return {name: flat(batch[name]) for name in spec.widths}

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            for batch in pa.ipc.open_stream(file):
                batch.validate(full=True)  # Arrow trusts the offsets that it reads
                yield batch
