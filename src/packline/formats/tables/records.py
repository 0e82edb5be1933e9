"""Files of untokenized records. Rows go in and come out as one column, `json`, of JSON texts."""

import glob
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from packline.formats.base import Block, Column, FileSpec, Format, Room, in_blocks, in_chunks, require
from packline.formats.tables.arrow import TableFormat
from packline.model.values.field_types import MIXED, arrow_type, column_of, has_mixed, parsed

# packline and trainers read these from JSON text too, but not from text in only some of their fields.
_STRUCTURES = ("messages", "prompt", "chosen", "rejected", "segments", "chat_template_kwargs")
_FOOTER_BYTES = 1 << 16


class RecordFormat(TableFormat):
    @property
    def for_records(self) -> Format:
        return self

    @abstractmethod
    def read_block(self, file: BinaryIO, number: int, start: int, stop: int) -> pa.RecordBatch:
        """Read the block that has this number and this byte range."""

    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        return {}  # no column is a list of numbers


def _batch_of(records: Sequence[bytes]) -> pa.RecordBatch:
    return pa.record_batch({"json": pa.array(records, pa.large_binary()).cast(pa.large_string())})


class JsonLines(RecordFormat):
    suffix = ".jsonl"

    def room(self, spec: FileSpec) -> Room:
        return Room(spec.max_bytes, 1, 1)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        blocks = []
        with path.open("wb") as file:
            for batch in in_blocks(batches):
                start = file.tell()
                file.write("\n".join([*batch["json"].to_pylist(), ""]).encode())
                blocks.append(Block(len(batch), [(start, file.tell())]))
        return blocks

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
        with path.open("rb") as file:
            for lines in in_chunks(file):
                require(
                    all(decode(line).keys() <= spec.record.keys() for line in lines), "it has unknown fields"
                )
                yield _batch_of([line.rstrip(b"\n") for line in lines])

    def read_block(self, file: BinaryIO, number: int, start: int, stop: int) -> pa.RecordBatch:
        file.seek(start)
        return _batch_of(file.read(stop - start).splitlines())

    def as_dataset(self, folder: str, split: str) -> str:
        files = f"{glob.escape(folder)}/{self.split_pattern(split)}"
        return f"load_dataset('text', data_files={files!r}, split='train').with_transform(as_columns)"

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        return [
            "import json",
            "def as_columns(batch):  # the JSON loader of `datasets` may turn a text into a number or a date",
            "    records = [json.loads(line) for line in batch['text']]",
            f"    return {{name: [each.get(name) for each in records] for name in {list(spec.record)!r}}}",
            *super().how_to_load(folder, split, spec),
        ]


class ParquetRecords(RecordFormat):
    suffix = ".parquet"

    def __init__(self, codec: Literal["lz4", "zstd"]) -> None:
        self._codec = codec

    def room(self, spec: FileSpec) -> Room:
        return Room(spec.max_bytes - _FOOTER_BYTES, 8 * len(spec.record), 1)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        types = _column_types(spec)
        with pq.ParquetWriter(path, _schema(spec), compression=self._codec, write_statistics=False) as writer:
            for batch in in_blocks(batches):
                records = parsed(batch["json"])
                columns = [
                    column_of([each.get(name) for each in records], kind) for name, kind in types.items()
                ]
                writer.write_batch(pa.record_batch(columns, list(types)))
        footer = pq.read_metadata(path)
        return [Block(footer.row_group(n).num_rows, [(0, 0)]) for n in range(footer.num_row_groups)]

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path) as file:
            require(file.schema_arrow.equals(_schema(spec)), "its columns are not those of the records")
            yield from (_as_json(file, number) for number in range(file.num_row_groups))

    def read_block(self, file: BinaryIO, number: int, start: int, stop: int) -> pa.RecordBatch:
        return _as_json(pq.ParquetFile(file), number)


def _column_types(spec: FileSpec) -> dict[str, Any]:
    """Tools are always JSON text, since a struct would give each the parameters of all the others."""
    return {
        name: MIXED if name == "tools" or (name in _STRUCTURES and has_mixed(kind)) else kind
        for name, kind in spec.record.items()
    }


def _schema(spec: FileSpec) -> pa.Schema:
    return pa.schema([(name, arrow_type(kind)) for name, kind in _column_types(spec).items()])


def _as_json(file: pq.ParquetFile, group: int) -> pa.RecordBatch:
    return _batch_of(
        list(map(msgspec.json.encode, file.read_row_group(group, use_threads=False).to_pylist()))
    )
