"""The Arrow schemas of the stages' shards, and the way to and from NumPy."""

from typing import Any

import numpy as np
import pyarrow as pa

from packline.model.samples import Rows, Samples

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
        ("split", pa.string()),  # a held-out split, if the record's own column names one
    ]
)

# One row for each record. A split is given by its place in the job's list.
_SPLIT = ("split", pa.uint8())
TRAITS = pa.schema(
    [
        *[("line", pa.int64()), ("id", pa.string()), _SPLIT],
        ("is_pinned", pa.bool_()),  # held out by its source, its file's name or its column, and not by a hash
        ("openings", pa.large_list(pa.uint64())),  # this and the next two are those of `Openings`
        ("sizes", pa.large_list(pa.uint8())),
        ("setup", pa.uint64()),
        ("item", pa.int32()),  # of an evaluation file, that it matches
        ("content", pa.binary(16)),  # a digest
        ("bands", pa.large_list(pa.uint64())),
    ]
)
MASK = pa.schema([("line", pa.int64()), _SPLIT])

LIMITS = pa.schema([("kept", pa.int64()), _KIND, _SPLIT])  # `kept` counts the tokens of each sample


def id_type(vocab_size: int) -> type[np.integer[Any]]:
    """Tokens are copied several times on their way to a file, so they are kept in few bytes."""
    return np.uint16 if vocab_size <= 1 << 16 else np.int32


def token_batch(samples: Samples, record_ids: list[str | None]) -> pa.RecordBatch:
    """A shard of tokenize. `line` counts from 0 at its start."""
    return pa.record_batch(
        {"line": samples.lines, "id": pa.array(record_ids, pa.string()), **_tokens(samples)}
    )


def sample_batch(samples: Samples) -> pa.RecordBatch:
    """From here on, `line` counts from 1 in the input file."""
    return pa.record_batch({"input": samples.inputs, "line": samples.lines, **_tokens(samples)})


def row_batch(rows: Rows) -> pa.RecordBatch:
    return sample_batch(rows.samples).append_column("row", pa.array(rows.numbers))


def _tokens(samples: Samples) -> dict[str, Any]:
    ids, trained = (
        pa.LargeListArray.from_arrays(samples.offsets, each) for each in (samples.ids, samples.trained)
    )
    return {"kind": samples.kinds, "content": samples.contents, "ids": ids, "trained": trained}


def read_samples(batch: pa.RecordBatch) -> Samples:
    """Views of any of those three."""
    inputs = batch["input"].to_numpy() if "input" in batch.schema.names else np.zeros(len(batch), np.int64)
    return Samples(
        batch["ids"].values.to_numpy(),
        batch["trained"].values.to_numpy(),
        batch["ids"].offsets.to_numpy(),
        inputs,
        batch["line"].to_numpy(),
        batch["kind"].to_numpy(),
        batch["content"].to_numpy(),
    )


def read_rows(batch: pa.RecordBatch) -> Rows:
    return Rows(read_samples(batch), batch["row"].to_numpy())
