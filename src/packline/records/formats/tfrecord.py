"""TensorFlow's TFRecord, with a `tf.train.Example` for each row.

record  = u64 length | checksum of the length | example | checksum of the example
example = field 1 of: for each column by name, field 1 of: its name as field 1, and a feature as field 2
feature = field 3 of field 1 of the values, as varints
"""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import IO, cast

import google_crc32c
import pyarrow as pa

from packline.protobuf import field, field_start, read_varint
from packline.records.formats import varints
from packline.records.formats.base import (
    WRITE_BUFFER_BYTES,
    FileSpec,
    Format,
    Room,
    in_chunks,
    in_slices,
    require,
)


def _checksum(data: bytes) -> bytes:
    crc: int = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


@lru_cache(maxsize=1 << 12)
def _before_values(name: bytes, size: int) -> bytes:
    feature = _open(3, field_start(1, size), size)
    return _open(1, field(1, name) + _open(2, feature, size), size)


def _open(number: int, start: bytes, size: int) -> bytes:
    """A field that holds `start`, without the `size` bytes that follow that."""
    return field_start(number, len(start) + size) + start


def _record(names: Sequence[bytes], columns: Sequence[memoryview]) -> list[bytes]:
    parts: list[bytes | memoryview] = []
    for name, values in zip(names, columns, strict=True):
        parts += [_before_values(name, len(values)), values]
    example = b"".join([field_start(1, sum(map(len, parts))), *parts])
    length = len(example).to_bytes(8, "little")
    return [length, _checksum(length), example, _checksum(example)]


def _take(data: memoryview, number: int) -> tuple[memoryview, memoryview]:
    """The content of the field that `data` starts with, and what follows it."""
    require(data[0] == number << 3 | 2, "a record is not an example of integer lists")
    size, start = read_varint(data[:11], 1)
    require(start + size <= len(data), "a field runs past the end of its record")
    return data[start : start + size], data[start + size :]


def _columns(example: bytes, names: Sequence[bytes]) -> Iterator[memoryview]:
    entries, _ = _take(memoryview(example), 1)
    for name in names:
        entry, entries = _take(entries, 1)
        key, feature = _take(entry, 1)
        require(key == name, f"a record has no {name.decode()}")
        yield _take(_take(_take(feature, 2)[0], 3)[0], 1)[0]


def _examples(file: IO[bytes]) -> Iterator[bytes]:
    while length := file.read(8):
        require(file.read(4) == _checksum(length), "a record's length has the wrong checksum")
        example = file.read(int.from_bytes(length, "little"))
        require(file.read(4) == _checksum(example), "a record has the wrong checksum")
        yield example


class TFRecord(Format):
    def __init__(self, *, gzipped: bool = False) -> None:
        self._gzipped = gzipped
        self.suffix = ".tfrecord.gz" if gzipped else ".tfrecord"

    def room(self, spec: FileSpec) -> Room:
        """A field's start takes six bytes at most, and gzip's own marks fewer than 32."""
        return Room(spec.max_bytes - 32, 16 + 6 + sum(5 * 6 + len(name) for name in spec.widths), 10)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> None:
        names = sorted(name.encode() for name in spec.widths)
        with ExitStack() as files:
            file: IO[bytes] = files.enter_context(path.open("wb", WRITE_BUFFER_BYTES))
            if self._gzipped:  # with no name and no time, so that the bytes repeat
                file = cast(IO[bytes], files.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0)))
            for batch in in_slices(batches):
                for columns in zip(*(varints.encode(batch[name.decode()]) for name in names), strict=True):
                    file.writelines(_record(names, columns))

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        names = sorted(name.encode() for name in spec.widths)
        with cast(IO[bytes], gzip.open(path)) if self._gzipped else path.open("rb") as file:
            for chunk in in_chunks(_examples(file)):
                columns = zip(*(_columns(example, names) for example in chunk), strict=True)
                yield pa.record_batch(list(map(varints.decode, columns)), sorted(spec.widths))

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        compression = ", compression_type='GZIP'" * self._gzipped
        return [
            "from glob import glob",
            "import tensorflow as tf",
            "column = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)",
            f"columns = dict.fromkeys({list(spec.widths)}, column)",
            f"records = tf.data.TFRecordDataset(sorted(glob({self.pattern(folder, split)!r})){compression})",
            "rows = records.map(lambda record: tf.io.parse_single_example(record, columns))",
        ]
