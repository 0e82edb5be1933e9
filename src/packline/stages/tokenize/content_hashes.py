"""The hashes by which `packline diff` knows a record, wherever it stands in its file.

Versions store them, so they must stay the same in later releases. A test pins them.
"""

from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from packline.model.arrays import Ints, present


def content_hashes(batch: pa.RecordBatch, paired: bool) -> Ints:
    """Of all that each example says, but not of its id, line or split. A pair's two sides get one hash."""
    messages = batch["messages"]
    firsts = messages.offsets.to_numpy()
    hashes = np.zeros(len(batch), np.uint64)
    for name in ("role", "content"):
        texts = messages.values.field(name)
        ends = np.frombuffer(texts.buffers()[1], np.int32)[texts.offset :][: len(texts) + 1]
        hashes = _hash_stretches(texts.buffers()[2] or b"", ends[firsts], hashes)
        if name == "content":  # where one message ends and the next begins
            hashes = _hash_stretches(np.diff(ends).tobytes(), 4 * firsts, hashes)
    for name in ("fields", "tools", "switched_off", "history"):
        for row, value in present(batch[name]).items():
            hashes[row] = xxhash.xxh3_64_intdigest(msgspec.json.encode([name, value]), int(hashes[row]))
    if paired:
        pairs = np.arange(0, hashes.nbytes + 1, 16)
        hashes = np.repeat(_hash_stretches(hashes.tobytes(), pairs, np.zeros(len(pairs) - 1, np.uint64)), 2)
    return hashes.view(np.int64)


def _hash_stretches(data: Any, edges: NDArray[Any], seeds: NDArray[np.uint64]) -> NDArray[np.uint64]:
    view, hash_of = memoryview(data), xxhash.xxh3_64_intdigest
    stretches = zip(pairwise(edges.tolist()), seeds.tolist(), strict=True)
    return np.array([hash_of(view[start:stop], seed) for (start, stop), seed in stretches], np.uint64)
