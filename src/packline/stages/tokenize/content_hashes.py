"""The hashes by which `packline diff` recognizes a record, wherever the record stands in its file.

Versions store these hashes, so they must stay the same in later releases. A test pins them.
"""

from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from packline.model.example_batch import Chats
from packline.model.values.arrays import Ints, present


def content_hashes(examples: pa.RecordBatch, chats: Chats) -> Ints:
    """For each record, a hash of all its content, but not of its id, line or split."""
    hashes = np.zeros(len(chats), np.uint64)
    for texts in (chats.roles, chats.contents):
        ends = np.frombuffer(texts.buffers()[1], np.int32)[texts.offset :][: len(texts) + 1]
        hashes = _hash_stretches(texts.buffers()[2] or b"", ends[chats.offsets], hashes)
    hashes = _hash_stretches(np.diff(ends).tobytes(), 4 * chats.offsets, hashes)  # where each content ends
    for name, values in chats.details():
        owners = chats.offsets.searchsorted(list(values), side="right") - 1
        for chat, (message, value) in zip(owners.tolist(), values.items(), strict=True):
            if name == "images":  # an image is the same wherever its file is
                value = [[each["part"], each["name"]] for each in value]
            hashes[chat] = _hash([name, message - int(chats.offsets[chat]), value], hashes[chat])
    if len(chats) > len(examples):  # some records have several chats
        edges = hashes.itemsize * chats.records.searchsorted(np.arange(len(examples) + 1))
        hashes = _hash_stretches(hashes.tobytes(), edges, np.zeros(len(examples), np.uint64))
    for name in ("tools", "label", "variables", "truth"):
        for record, value in present(examples[name]).items():
            hashes[record] = _hash([name, value], hashes[record])
    return hashes.view(np.int64)


def _hash(value: Any, seed: np.uint64) -> int:
    return xxhash.xxh3_64_intdigest(msgspec.json.encode(value), int(seed))


def _hash_stretches(data: Any, edges: NDArray[Any], seeds: NDArray[np.uint64]) -> NDArray[np.uint64]:
    view, hash_of = memoryview(data), xxhash.xxh3_64_intdigest
    stretches = zip(pairwise(edges.tolist()), seeds.tolist(), strict=True)
    return np.array([hash_of(view[start:stop], seed) for (start, stop), seed in stretches], np.uint64)
