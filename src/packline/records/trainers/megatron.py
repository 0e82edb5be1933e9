"""The `megatron` trainer, for pretraining code that cuts its own windows from a stream of tokens."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from packline.packing.samples import Ints, Rows, Samples
from packline.records.trainers.base import NO_LOSS, Batch, RowSpec, Tokens, Trainer
from packline.records.trainers.columns import boundaries, per_token, values_of


class TokensAlone(Trainer):
    """A row's tokens, without padding. All of a text is trained, and its end token marks where it ends."""

    default_format = "megatron"
    keeps_mask = False

    def widths(self, spec: RowSpec) -> dict[str, int]:
        return {"input_ids": spec.length}

    def columns(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        return pa.record_batch({"input_ids": per_token(rows, rows.samples.ids)})

    def tokens(self, batch: pa.RecordBatch, row_numbers: Ints, slots: Ints, spec: RowSpec) -> Tokens:
        ids = values_of(batch, "input_ids")
        return ids, np.ones(len(ids), np.bool_)

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        ids = batch["input_ids"]
        marks = boundaries(counts["input_ids"][:, None], ids.shape[1])
        return {"labels": np.where(marks["position_ids"] > 0, ids, np.int32(NO_LOSS)), **marks}

    def trained_tokens(self, samples: Samples) -> int:
        return len(samples.ids) - len(samples)


class Megatron(TokensAlone):
    """A row is one whole document."""

    packs = False
    whole_documents = True
