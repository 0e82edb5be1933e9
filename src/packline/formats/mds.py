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
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from packline.formats.base import (
    Block,
    Column,
    FileSpec,
    Format,
    ListedFile,
    Room,
    as_batch,
    flat,
    in_blocks,
    in_chunks,
    require,
)
from packline.model.splits import TRAIN
from packline.model.values.arrays import offsets_of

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
    """Encode a shape as a byte (the number of axes, then 2 bits for the count's width) and the count."""
    code = (count > 0xFF) + (count > 0xFFFF)
    return bytes([1 << 2 | code]) + count.to_bytes(1 << code, "little")


def _encode(column: pa.ListArray) -> Iterator[bytes]:
    values, offsets = flat(column)
    data = values.data.cast("B")
    for start, stop in pairwise(offsets.tolist()):
        yield _shape(stop - start) + data[4 * start : 4 * stop]


def _decode_column(arrays: Sequence[memoryview]) -> Column:
    values = []
    for array in arrays:
        start = 1 + (1 << (array[0] & 3))
        require(array[:start] == _shape((len(array) - start) // 4), "an array is not as long as it says")
        values.append(array[start:])
    offsets = offsets_of(np.array([len(each) // 4 for each in values]))
    joined = pa.allocate_buffer(4 * int(offsets[-1]))  # `bytes.join` would spend longer on getting new pages
    pa.FixedSizeBufferWriter(joined).writelines(values)
    return Column(np.frombuffer(joined, "<i4"), offsets)


def _split_row(row: memoryview, columns: int) -> list[memoryview]:
    edges = list(accumulate(struct.unpack_from(f"<{columns}I", row), initial=4 * columns))
    require(edges[-1] == len(row), "a row is not as long as its columns")
    return [row[start:stop] for start, stop in pairwise(edges)]


def _decode(rows: Iterable[memoryview], spec: FileSpec) -> dict[str, Column]:
    columns = zip(*(_split_row(row, len(spec.widths)) for row in rows), strict=True)
    return dict(zip(sorted(spec.widths), map(_decode_column, columns), strict=True))


def _rows_in(data: memoryview, columns: int) -> Iterator[memoryview]:
    while data:
        size = 4 * columns + sum(struct.unpack_from(f"<{columns}I", data))
        yield data[:size]
        data = data[size:]


class Mds(Format):
    suffix = ".mds"

    def room(self, spec: FileSpec) -> Room:
        total = min(spec.max_bytes, _MOST_BYTES) - 8 - len(_json(_config(spec)))
        return Room(total, 4 + len(spec.widths) * (4 + 1 + 4), 4)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        names, config, sizes = sorted(spec.widths), _json(_config(spec)), []
        firsts = [0]  # each block's first row
        # The offsets come first in the file but are known only at the end, so the rows wait in a temporary
        # file.
        with tempfile.TemporaryFile(dir=path.parent) as rows, path.open("wb") as file:
            for batch in in_blocks(batches):
                for arrays in zip(*(_encode(batch[name]) for name in names), strict=True):
                    head = struct.pack(f"<{len(names)}I", *map(len, arrays))
                    sizes.append(rows.write(b"".join([head, *arrays])))
                firsts.append(len(sizes))
            offsets = 4 * (len(sizes) + 2) + len(config) + offsets_of(np.array(sizes))
            file.write(struct.pack("<I", len(sizes)) + offsets.astype("<u4").tobytes() + config)
            rows.seek(0)
            shutil.copyfileobj(rows, file, 1 << 20)
        return [
            Block(stop - first, [(int(offsets[first]), int(offsets[stop]))])
            for first, stop in pairwise(firsts)
        ]

    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        return _decode(_rows_in(parts[0], len(spec.widths)), spec)

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        size = path.stat().st_size
        with path.open("rb") as file:
            count = int.from_bytes(file.read(4), "little")
            offsets = np.frombuffer(file.read(min(4 * (count + 1), size)), "<u4").astype(np.int64)
            require(
                offsets[-1] == size and (np.diff(offsets) > 0).all(), "its offsets are not those of its rows"
            )
            file.seek(offsets[0])
            for chunk in in_chunks(map(file.read, np.diff(offsets).tolist())):
                yield as_batch(_decode(map(memoryview, chunk), spec))

    def listings(self, split: str, files: Sequence[ListedFile], spec: FileSpec) -> dict[str, bytes]:
        """Make the split's `index.json`. A folder can have only one, so a held-out split gets a subfolder."""
        folder, back = ("", "") if split == TRAIN else (f"{split}/", "../")
        shards = [
            _config(spec)
            | {"raw_data": {"basename": back + file.name, "bytes": file.size, "hashes": {}}}
            | {"samples": file.rows, "zip_data": None}
            for file in files
        ]
        return {f"{folder}index.json": _json({"shards": shards, "version": 2})}

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        which = "" if split == TRAIN else f", split={split!r}"
        return [
            "from streaming import StreamingDataset",
            f"rows = StreamingDataset(local={folder!r}{which}, batch_size=1, shuffle=False)",
        ]
