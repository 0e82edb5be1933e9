"""Read the samples in packline's record files, or in a peer's, without packline.

A sample is a string with one character for each token, which holds its id and whether it is trained. So
Python's own string methods hash, search and edit millions of tokens quickly.
"""

import struct
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

_FIRST = 0x10000  # past the surrogates, which leaves room for 524,288 ids
_MEGATRON_HEADER = struct.Struct("<9sQBQQ")
_MEGATRON_TYPES = {4: "<i4", 8: "<u2"}


def token(id: int, trained: bool = False) -> str:
    return chr(_FIRST + 2 * id + trained)


def tokens_of(sample: str) -> list[tuple[int, int]]:
    """Each token's id, and 1 if it is trained."""
    return [divmod(ord(character) - _FIRST, 2) for character in sample]


def read_samples(files: Iterable[str], with_labels: bool) -> Iterator[str]:
    for file in map(Path, files):
        if file.suffix == ".bin":
            yield from _megatron_samples(file)
        elif file.suffix == ".parquet":
            yield from _row_samples(pq.ParquetFile(file).iter_batches(256), with_labels)
        else:
            yield from _row_samples(pa.ipc.open_stream(file), with_labels)


def _megatron_samples(file: Path) -> Iterator[str]:
    index = file.with_suffix(".idx").read_bytes()
    _, _, type_code, count, _ = _MEGATRON_HEADER.unpack_from(index)
    lengths = np.frombuffer(index, "<i4", count, _MEGATRON_HEADER.size)
    return _cut(np.fromfile(file, _MEGATRON_TYPES[type_code]), False, lengths)


def _row_samples(batches: Iterable[pa.RecordBatch], with_labels: bool) -> Iterator[str]:
    for batch in batches:
        ids = batch["input_ids"].flatten().to_numpy()
        labels = batch["labels"].flatten().to_numpy() if "labels" in batch.schema.names else ids
        if np.any((labels != ids) & (labels != -100)):
            raise ValueError("A label is neither its token's id nor -100.")
        packed = "seq_lengths" in batch.schema.names
        lengths = batch["seq_lengths"].flatten() if packed else batch["input_ids"].value_lengths()
        yield from _cut(ids, with_labels and labels == ids, lengths.to_numpy())


def _cut(
    ids: NDArray[np.integer], trained: NDArray[np.bool_] | bool, lengths: NDArray[np.integer]
) -> Iterator[str]:
    if lengths.sum() != len(ids):
        raise ValueError(f"The samples' lengths add up to {lengths.sum():,}, but there are {len(ids):,} ids.")
    text = (_FIRST + 2 * ids.astype("<u4") + trained).astype("<u4").tobytes().decode("utf-32-le")
    return (text[start:end] for start, end in pairwise([0, *np.cumsum(lengths).tolist()]))
