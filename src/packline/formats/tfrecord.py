"""TensorFlow's TFRecord, with a `tf.train.Example` for each row.

record  = u64 length | checksum of the length | example | checksum of the example
example = field 1 of: for each column by name, field 1 of: its name as field 1, and a feature as field 2
feature = field 3 of field 1 of the values, as varints
"""

import gzip
import io
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import IO, cast

import google_crc32c
import pyarrow as pa

from packline.formats import varints
from packline.formats.base import (
    WRITE_BUFFER_BYTES,
    Block,
    Column,
    FileSpec,
    Format,
    Room,
    as_batch,
    in_blocks,
    in_chunks,
    require,
)
from packline.protobuf import field, field_start, read_varint


def _checksum(data: bytes) -> bytes:
    """TensorFlow's masked CRC-32C."""
    crc: int = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@lru_cache(maxsize=1 << 12)
def _before_values(name: bytes, size: int) -> bytes:
    """Encode a column's entry in a `tf.train.Example`, except for the `size` bytes of varints that end it."""
    feature = _field_prefix(3, field_start(1, size), size)
    return _field_prefix(1, field(1, name) + _field_prefix(2, feature, size), size)


def _field_prefix(number: int, start: bytes, size: int) -> bytes:
    """Encode the beginning of a field whose content is `start` followed by `size` more bytes."""
    return field_start(number, len(start) + size) + start


def _record(names: Sequence[bytes], columns: Sequence[memoryview]) -> list[bytes]:
    parts: list[bytes | memoryview] = []
    for name, values in zip(names, columns, strict=True):
        parts += [_before_values(name, len(values)), values]
    example = b"".join([field_start(1, sum(map(len, parts))), *parts])
    length = len(example).to_bytes(8, "little")
    return [length, _checksum(length), example, _checksum(example)]


def _take_field(data: memoryview, number: int) -> tuple[memoryview, memoryview]:
    """Return the content of the first field in `data`, and the bytes after that field."""
    require(data[0] == number << 3 | 2, "a record is not an example of integer lists")
    size, start = read_varint(data[:11], 1)
    require(start + size <= len(data), "a field runs past the end of its record")
    return data[start : start + size], data[start + size :]


def _columns(example: bytes, names: Sequence[bytes]) -> Iterator[memoryview]:
    entries, _ = _take_field(memoryview(example), 1)
    for name in names:
        entry, entries = _take_field(entries, 1)
        key, feature = _take_field(entry, 1)
        require(key == name, f"a record has no {name.decode()}")
        yield _take_field(_take_field(_take_field(feature, 2)[0], 3)[0], 1)[0]


def _examples(file: IO[bytes]) -> Iterator[bytes]:
    while length := file.read(8):
        require(file.read(4) == _checksum(length), "a record's length has the wrong checksum")
        example = file.read(int.from_bytes(length, "little"))
        require(file.read(4) == _checksum(example), "a record has the wrong checksum")
        yield example


def _names(spec: FileSpec) -> list[bytes]:
    return sorted(name.encode() for name in spec.widths)


def _decode(examples: Iterable[bytes], spec: FileSpec) -> dict[str, Column]:
    names = _names(spec)
    columns = zip(*(_columns(example, names) for example in examples), strict=True)
    return dict(zip(sorted(spec.widths), map(varints.decode, columns), strict=True))


class TFRecord(Format):
    def __init__(self, *, gzipped: bool = False) -> None:
        self._gzipped = gzipped
        self.suffix = ".tfrecord.gz" if gzipped else ".tfrecord"

    @property
    def compressions(self) -> Mapping[str, Format]:
        return {"gzip": TFRecord(gzipped=True)}

    def room(self, spec: FileSpec) -> Room:
        """Return the size budget. A field's header takes at most 6 bytes, and gzip's framing under 32."""
        return Room(spec.max_bytes - 32, 16 + 6 + sum(5 * 6 + len(name) for name in spec.widths), 10)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        names, blocks = _names(spec), []
        with ExitStack() as files:
            file = files.enter_context(path.open("wb", WRITE_BUFFER_BYTES))
            # The gzip header gets no name and no time, so that the same rows always give the same bytes.
            zipped = files.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0)) if self._gzipped else None
            for batch in in_blocks(batches):
                start = file.tell()
                for columns in zip(*(varints.encode(batch[name.decode()]) for name in names), strict=True):
                    (zipped or file).writelines(_record(names, columns))
                if zipped:
                    zipped.flush(zlib.Z_FULL_FLUSH)  # what follows can be inflated without what came before
                blocks.append(Block(len(batch), [(start, file.tell())]))
        return blocks

    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(parts[0]) if self._gzipped else parts[0]
        return _decode(_examples(io.BytesIO(data)), spec)

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        with cast(IO[bytes], gzip.open(path)) if self._gzipped else path.open("rb") as file:
            yield from (as_batch(_decode(chunk, spec)) for chunk in in_chunks(_examples(file)))

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        compression = ", compression_type='GZIP'" if self._gzipped else ""
        return [
            "from glob import glob",
            "import tensorflow as tf",
            "column = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)",
            f"columns = dict.fromkeys({list(spec.widths)}, column)",
            f"records = tf.data.TFRecordDataset(sorted(glob({self.pattern(folder, split)!r})){compression})",
            "rows = records.map(lambda record: tf.io.parse_single_example(record, columns))",
        ]
