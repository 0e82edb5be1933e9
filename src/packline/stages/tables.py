"""The Arrow schemas of the stages' shards, and the way to and from NumPy."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.packing.samples import Ints, Samples

# `line` counts from 0 at the start of the shard, and `id` is the record's own, as JSON text.
_MESSAGE = pa.struct([("role", pa.string()), ("content", pa.string())])
EXAMPLES = pa.schema([("line", pa.int64()), ("id", pa.string()), ("messages", pa.list_(_MESSAGE))])

_TOKENS = [("ids", pa.large_list(pa.int32())), ("trained", pa.large_list(pa.uint8()))]
TOKENS = pa.schema([("line", pa.int64()), ("id", pa.string()), *_TOKENS])

LIMITS = pa.schema([("kept", pa.int64())])  # tokens of each sample; 0 if it is left out

# From here on, `line` counts from 1 in the input file.
SAMPLES = pa.schema([("input", pa.int64()), ("line", pa.int64()), *_TOKENS])
ROWS = SAMPLES.append(pa.field("row", pa.int64()))
ORIGINS = pa.schema([(name, pa.int64()) for name in ("row", "input", "line", "tokens")])


def token_columns(ids: NDArray[Any], trained: NDArray[Any], offsets: Ints) -> list[pa.Array]:
    return [pa.LargeListArray.from_arrays(offsets, values) for values in (ids, trained.view(np.uint8))]


def sample_columns(samples: Samples) -> list[pa.Array]:
    tokens = token_columns(samples.ids, samples.trained, samples.offsets)
    return [pa.array(samples.inputs), pa.array(samples.lines), *tokens]


def read_samples(batch: pa.RecordBatch) -> Samples:
    """Views of a batch of `TOKENS`, `SAMPLES` or `ROWS`."""
    inputs = batch["input"].to_numpy() if "input" in batch.schema.names else np.zeros(len(batch), np.int64)
    return Samples(
        batch["ids"].values.to_numpy(),
        batch["trained"].values.to_numpy(),
        batch["ids"].offsets.to_numpy(),
        inputs,
        batch["line"].to_numpy(),
    )
