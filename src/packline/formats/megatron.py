"""Megatron's indexed dataset, with one sequence to a document.

.bin = the tokens of all sequences, end to end
.idx = magic | u64 version | u8 dtype | u64 sequences | u64 documents + 1
       | int32 lengths | int64 offsets in bytes | int64 first sequence of each document, and the end
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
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
    require,
)
from packline.model.values.arrays import Ints, offsets_of, stretch_starts

_HEADER = struct.Struct("<9sQBQQ")
_DTYPE_CODES = {"int32": 4, "uint16": 8}
_READ_TOKENS = 1 << 20


def _dtype(spec: FileSpec) -> np.dtype[Any]:
    return np.dtype("<u2" if spec.vocab_size < 65500 else "<i4")  # as Megatron chooses


def _index(lengths: Ints, dtype: np.dtype[Any]) -> bytes:
    count = len(lengths)
    header = _HEADER.pack(b"MMIDIDX\0\0", 1, _DTYPE_CODES[dtype.name], count, count + 1)
    offsets = offsets_of(lengths)[:-1] * dtype.itemsize
    arrays = [lengths.astype("<i4"), offsets.astype("<i8"), np.arange(count + 1, dtype="<i8")]
    return header + b"".join(array.tobytes() for array in arrays)


def _blend_name(split: str) -> str:
    return f"blend-{split}.txt"


class Megatron(Format):
    suffix = ".bin"
    tokens_only = True

    def companions(self, name: str) -> list[str]:
        return [name.removesuffix(self.suffix) + ".idx"]

    def room(self, spec: FileSpec) -> Room:
        """Return the size budget for the .bin and .idx files together."""
        return Room(spec.max_bytes - _HEADER.size - 8, 4 + 8 + 8, _dtype(spec).itemsize)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        lengths, blocks, in_index = [], [], _HEADER.size
        with path.open("wb") as file:
            for batch in in_blocks(batches):
                (ids, offsets), start = flat(*batch.columns), file.tell()
                file.write(ids.astype(_dtype(spec), copy=False).data)
                lengths.append(np.diff(offsets))
                blocks.append(
                    Block(len(batch), [(start, file.tell()), (in_index, in_index + 4 * len(batch))])
                )
                in_index += 4 * len(batch)
        path.with_name(*self.companions(path.name)).write_bytes(_index(np.concatenate(lengths), _dtype(spec)))
        return blocks

    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        ids = np.frombuffer(parts[0], _dtype(spec)).astype(np.int32, copy=False)
        return dict.fromkeys(spec.widths, Column(ids, offsets_of(np.frombuffer(parts[1], "<i4"))))

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        index, dtype = path.with_name(*self.companions(path.name)).read_bytes(), _dtype(spec)
        lengths = np.frombuffer(index, "<i4", (len(index) - _HEADER.size) // 20, _HEADER.size).astype(
            np.int64
        )
        require(index == _index(lengths, dtype), "its index is not that of one sequence to a document")
        offsets = offsets_of(lengths)
        require(offsets[-1] * dtype.itemsize == path.stat().st_size, "its size is not what its index says")
        with path.open("rb") as file:
            for first, stop in pairwise(stretch_starts(offsets, _READ_TOKENS)):
                edges = offsets[first : stop + 1] - offsets[first]
                ids = np.fromfile(file, dtype, edges[-1]).astype(np.int32, copy=False)
                yield as_batch(dict.fromkeys(spec.widths, Column(ids, edges)))

    def listings(self, split: str, files: Sequence[ListedFile], spec: FileSpec) -> dict[str, bytes]:
        """List each file's weight and prefix, as `--data-path` takes them. A weight is a share of tokens."""
        tokens = sum(file.tokens for file in files)
        lines = (f"{file.tokens / tokens!r} {file.name.removesuffix(self.suffix)}\n" for file in files)
        return {_blend_name(split): "".join(lines).encode()}

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        return [
            "from pathlib import Path",
            "from megatron.core.datasets.indexed_dataset import IndexedDataset",
            f"folder = Path({folder!r})",
            "def blend(split):",
            f"    words = (folder / f{_blend_name('{split}')!r}).read_text().split()",
            "    return [str(folder / name) for name in words[1::2]], list(map(float, words[::2]))",
            f"prefixes, weights = blend({split!r})",
            "files = [IndexedDataset(prefix) for prefix in prefixes]",
        ]
