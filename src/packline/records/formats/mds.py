"""MosaicML's MDS, which `StreamingDataset` reads through the `index.json` beside the shards.

shard = u32 rows | u32 offset of each row, and of the end | config JSON | the rows
row   = u32 size of each column, by name | the columns
column = a byte for the shape's type | the count, in 1, 2 or 4 bytes | int32 values
"""

import json
import shutil
import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from packline.packing.samples import offsets_of
from packline.records.formats.base import FileSpec, Format, Listed, Room, flat, in_chunks, require

_MOST_BYTES = (1 << 32) - 1  # offsets are u32


def _config(spec: FileSpec) -> dict[str, Any]:
    return {
        "column_encodings": ["ndarray:int32"] * len(spec.widths),
        "column_names": sorted(spec.widths),
        "column_sizes": [None] * len(spec.widths),
        "compression": None,
        "format": "mds",
        "hashes": [],
        "size_limit": min(spec.max_bytes, _MOST_BYTES),
        "version": 2,
    }


def _json(document: dict[str, Any]) -> bytes:
    return json.dumps(document, sort_keys=True).encode()


def _shape(count: int) -> bytes:
    code = (count > 0xFF) + (count > 0xFFFF)
    return bytes([4 + code]) + count.to_bytes(1 << code, "little")


def _encode(column: pa.ListArray) -> Iterator[bytes]:
    values, offsets = flat(column)
    data = values.data.cast("B")
    for start, stop in pairwise(offsets.tolist()):
        yield _shape(stop - start) + data[4 * start : 4 * stop]


def _decode(arrays: Sequence[bytes]) -> pa.ListArray:
    values = []
    for array in arrays:
        start = 1 + (1 << (array[0] & 3))
        require(array[:start] == _shape((len(array) - start) // 4), "an array is not as long as it says")
        values.append(array[start:])
    offsets = offsets_of(np.array([len(each) // 4 for each in values])).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, np.frombuffer(b"".join(values), "<i4"))


def _split_row(row: bytes, columns: int) -> list[bytes]:
    edges = [4 * columns]
    for size in struct.unpack_from(f"<{columns}I", row):
        edges.append(edges[-1] + size)
    require(edges[-1] == len(row), "a row is not as long as its columns")
    return [row[start:stop] for start, stop in pairwise(edges)]


class Mds(Format):
    suffix = ".mds"

    def room(self, spec: FileSpec) -> Room:
        total = min(spec.max_bytes, _MOST_BYTES) - 8 - len(_json(_config(spec)))
        return Room(total, 4 + len(spec.widths) * (4 + 1 + 4), 4)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> None:
        names, config, sizes = sorted(spec.widths), _json(_config(spec)), []
        # The offsets come first in the file, and their number is known last.
        with tempfile.TemporaryFile(dir=path.parent) as rows, path.open("wb") as file:
            for batch in batches:
                for arrays in zip(*(_encode(batch[name]) for name in names), strict=True):
                    sizes.append(
                        rows.write(b"".join([struct.pack(f"<{len(names)}I", *map(len, arrays)), *arrays]))
                    )
            offsets = 4 * (len(sizes) + 2) + len(config) + offsets_of(np.array(sizes))
            file.write(struct.pack("<I", len(sizes)) + offsets.astype("<u4").tobytes() + config)
            rows.seek(0)
            shutil.copyfileobj(rows, file, 1 << 20)

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        names, size = sorted(spec.widths), path.stat().st_size
        with path.open("rb") as file:
            count = int.from_bytes(file.read(4), "little")
            offsets = np.frombuffer(file.read(min(4 * (count + 1), size)), "<u4").astype(np.int64)
            require(
                offsets[-1] == size and (np.diff(offsets) > 0).all(), "its offsets are not those of its rows"
            )
            file.seek(offsets[0])
            for chunk in in_chunks(map(file.read, np.diff(offsets).tolist())):
                columns = zip(*(_split_row(row, len(names)) for row in chunk), strict=True)
                yield pa.record_batch(list(map(_decode, columns)), names)

    def listings(self, split: str, files: Sequence[Listed], spec: FileSpec) -> dict[str, bytes]:
        shards = [
            _config(spec)
            | {"raw_data": {"basename": file.name, "bytes": file.size, "hashes": {}}}
            | {"samples": file.rows, "zip_data": None}
            for file in files
        ]
        return {"index.json": _json({"shards": shards, "version": 2})}

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        return [
            "from streaming import StreamingDataset",
            f"rows = StreamingDataset(local={folder!r}, batch_size=1, shuffle=False)",
        ]
