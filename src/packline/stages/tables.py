"""The Arrow schemas of the stages' shards, and the way to and from NumPy."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from packline.packing.samples import Rows, Samples

# `line` counts from 0 at the start of the shard, and `id` is the record's own, as JSON text. `fields` and
# `tools` are JSON text too, since a struct would give each record the keys of all the others.
_MESSAGE = pa.struct([("role", pa.string()), ("content", pa.string())])
_KIND = ("kind", pa.uint8())
_REPLIES = pa.list_(pa.int16())
EXAMPLES = pa.schema(
    [
        *[("line", pa.int64()), ("id", pa.string()), _KIND, ("messages", pa.list_(_MESSAGE))],
        *[("fields", pa.string()), ("tools", pa.string()), ("switched_off", _REPLIES), ("history", _REPLIES)],
        ("split_key", pa.string()),
    ]
)

# One row for each record. A split is given by its place in the job's list.
_SPLIT = ("split", pa.uint8())
LEFT_OUT = 255
TRAITS = pa.schema(
    [
        *[("line", pa.int64()), ("id", pa.string()), _SPLIT],
        ("item", pa.int32()),  # of an evaluation file, that it matches
        ("content", pa.binary(16)),  # a digest
        ("bands", pa.large_list(pa.uint64())),
    ]
)
MASK = pa.schema([("line", pa.int64()), _SPLIT])

_TOKENS = [_KIND, ("ids", pa.large_list(pa.int32())), ("trained", pa.large_list(pa.uint8()))]
TOKENS = pa.schema([("line", pa.int64()), ("id", pa.string()), *_TOKENS])

LIMITS = pa.schema([("kept", pa.int64()), _KIND, _SPLIT])  # `kept` counts the tokens of each sample

# From here on, `line` counts from 1 in the input file.
SAMPLES = pa.schema([("input", pa.int64()), ("line", pa.int64()), *_TOKENS])
ROWS = SAMPLES.append(pa.field("row", pa.int64()))
ORIGINS = pa.schema([(name, pa.int64()) for name in ("row", "input", "line", "tokens")])


def joined(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    table = pa.Table.from_batches(batches, schema)
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=schema)


def token_columns(samples: Samples) -> list[pa.Array]:
    lists = (
        pa.LargeListArray.from_arrays(samples.offsets, values) for values in (samples.ids, samples.trained)
    )
    return [pa.array(samples.kinds), *lists]


def sample_columns(samples: Samples) -> list[pa.Array]:
    return [pa.array(samples.inputs), pa.array(samples.lines), *token_columns(samples)]


def read_samples(batch: pa.RecordBatch) -> Samples:
    """Views of a batch of `TOKENS`, `SAMPLES` or `ROWS`."""
    inputs = batch["input"].to_numpy() if "input" in batch.schema.names else np.zeros(len(batch), np.int64)
    return Samples(
        batch["ids"].values.to_numpy(),
        batch["trained"].values.to_numpy(),
        batch["ids"].offsets.to_numpy(),
        inputs,
        batch["line"].to_numpy(),
        batch["kind"].to_numpy(),
    )


def read_rows(batch: pa.RecordBatch) -> Rows:
    return Rows(read_samples(batch), batch["row"].to_numpy())
