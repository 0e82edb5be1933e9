"""OLMo-core's files, as open-instruct writes them. In spite of their names, they have no NumPy header.

token_ids_part_0000.npy      the tokens of all samples, end to end
labels_mask_part_0000.npy    a byte for each token: 1 if it is trained
token_ids_part_0000.csv.gz   a line `start,end` for each sample
"""

import gzip
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from packline.formats.base import Block, Column, FileSpec, Format, Room, as_batch, flat, in_blocks, require
from packline.model.values.arrays import Ints, stretch_starts

_READ_TOKENS = 1 << 20
_LINE_BYTES = 64  # an upper bound, with the sample's share of gzip's headers


def _dtype(spec: FileSpec) -> np.dtype[Any]:
    return np.dtype("<u2" if spec.vocab_size <= 1 << 16 else "<u4")


def _offsets(compressed: bytes | memoryview) -> Ints:
    spans = np.loadtxt(io.BytesIO(gzip.decompress(compressed)), np.int64, delimiter=",", ndmin=2)
    require(np.array_equal(spans[1:, 0], spans[:-1, 1]), "its samples do not follow one another")
    return np.append(spans[0, 0], spans[:, 1])


def _columns(ids: Any, mask: Any, offsets: Ints) -> dict[str, Column]:
    edges = offsets - offsets[0]
    return {
        "input_ids": Column(ids.astype(np.int32), edges),
        "label_mask": Column(mask.astype(np.int32), edges),
    }


class Olmo(Format):
    suffix = ".npy"
    only_for = "olmo"

    def file_name(self, stem: str, number: int, count: int) -> str:
        return f"{stem}/token_ids_part_{number:04d}.npy"

    def split_pattern(self, split: str) -> str:
        return f"{split}/token_ids_part_*.npy"

    def companions(self, name: str) -> list[str]:
        return [name.replace("token_ids_part", "labels_mask_part"), name.removesuffix(".npy") + ".csv.gz"]

    def room(self, spec: FileSpec) -> Room:
        return Room(spec.max_bytes, _LINE_BYTES, (_dtype(spec).itemsize + 1) / 2)

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> list[Block]:
        mask_path, spans_path = map(path.with_name, self.companions(path.name))
        blocks = []
        with (
            path.open("wb") as ids_file,
            mask_path.open("wb") as mask_file,
            spans_path.open("wb") as spans_file,
        ):
            files = ids_file, mask_file, spans_file
            for batch in in_blocks(batches):
                (ids, offsets), starts = flat(batch["input_ids"]), [file.tell() for file in files]
                ids_file.write(ids.astype(_dtype(spec)).data)
                mask_file.write(flat(batch["label_mask"]).values.astype(np.uint8).data)
                lines = "".join(f"{start},{end}\n" for start, end in pairwise((offsets + starts[1]).tolist()))
                # Each block is a gzip member of its own, so that it can be read alone.
                spans_file.write(gzip.compress(lines.encode(), 1, mtime=0))
                blocks.append(
                    Block(len(batch), [(a, file.tell()) for a, file in zip(starts, files, strict=True)])
                )
        return blocks

    def decode(self, parts: Sequence[memoryview], rows: int, spec: FileSpec) -> dict[str, Column]:
        return _columns(
            np.frombuffer(parts[0], _dtype(spec)), np.frombuffer(parts[1], np.uint8), _offsets(parts[2])
        )

    def read(self, path: Path, spec: FileSpec) -> Iterator[pa.RecordBatch]:
        mask_path, spans_path = map(path.with_name, self.companions(path.name))
        offsets, dtype = _offsets(spans_path.read_bytes()), _dtype(spec)
        sizes = 0, path.stat().st_size / dtype.itemsize, mask_path.stat().st_size
        require(
            sizes == (offsets[0], offsets[-1], offsets[-1]), "its size is not what its list of samples says"
        )
        with path.open("rb") as ids_file, mask_path.open("rb") as mask_file:
            for first, stop in pairwise(stretch_starts(offsets, _READ_TOKENS)):
                count = offsets[stop] - offsets[first]
                ids, mask = np.fromfile(ids_file, dtype, count), np.fromfile(mask_file, np.uint8, count)
                yield as_batch(_columns(ids, mask, offsets[first : stop + 1]))

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        return [
            "from pathlib import Path",
            "import numpy as np",
            "def files(split, kind):",
            f"    return sorted(map(str, Path({folder!r}, split).glob(kind + '_part_*.npy')))",
            f"dtype = np.{_dtype(spec).name}",
            f"tokens = [np.memmap(path, dtype, 'r') for path in files({split!r}, 'token_ids')]",
        ]
