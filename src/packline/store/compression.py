"""Compress batches one by one, since Arrow's own buffer compression lacks gzip and snappy.

A frame is a row of `FRAMES`. Its data is an Arrow IPC stream of one batch, so each frame can be read alone.
"""

from collections.abc import Iterator
from typing import Literal

import pyarrow as pa

from packline.storage import Place
from packline.storage.disk import DiskPlace

Compression = Literal["auto", "none", "gzip", "snappy", "lz4", "zstd"]

FRAMES = pa.schema([("codec", pa.string()), ("size", pa.int64()), ("data", pa.large_binary())])

_LEVELS = {"gzip": 3}  # Arrow's default of 9 is many times slower, for a few percent


def codec_for(compression: Compression, place: Place, *, compact: bool = False) -> str:
    """`auto` means zstd, but on a disk only for a `compact` shard. The others are read without a copy."""
    if compression != "auto":
        return compression
    return "none" if isinstance(place, DiskPlace) and not compact else "zstd"


def to_stream(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue()


def from_stream(stream: bytes | pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(stream).read_next_batch()


def to_frame(batch: pa.RecordBatch, codec: str) -> pa.RecordBatch:
    plain = to_stream(batch)
    data = plain if codec == "none" else pa.Codec(codec, _LEVELS.get(codec)).compress(plain)
    # Given a memoryview instead of bytes, pyarrow would never free it.
    return pa.record_batch([[codec], [plain.size], [data.to_pybytes()]], schema=FRAMES)


def from_frames(frames: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    for codec, size, data in zip(*frames.columns, strict=True):
        plain = data.as_buffer()
        if codec.as_py() != "none":
            plain = pa.Codec(codec.as_py()).decompress(plain, size.as_py())
        yield from_stream(plain)
