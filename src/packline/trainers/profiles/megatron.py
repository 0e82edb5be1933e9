"""The `megatron` trainer, for pretraining code that cuts its own windows from a stream of tokens."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import Ints
from packline.trainers.base import NO_LOSS, Batch, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import boundaries, per_token, values_of
from packline.trainers.training_code import StoredVersion, call

_SHARED_ROWS = (
    "# Megatron takes a packed row for one document. To keep texts apart, set output.trainer to megatron."
)


class TokensAlone(Trainer):
    """Writes only token ids, unpadded. All of a text is trained, and its end token marks where it ends."""

    default_format = "megatron"
    keeps_mask = False

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        return {"input_ids": ColumnSpec(spec.length, spec.pad_id)}

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        return pa.record_batch({"input_ids": per_token(rows, rows.samples.ids)})

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        ids = values_of(batch, "input_ids")
        return rows.samples.with_tokens(ids=ids, trained=np.ones(len(ids), np.bool_))

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        ids = batch["input_ids"]
        marks = boundaries(counts["input_ids"][:, None], ids.shape[1])
        return {"labels": np.where(marks["position_ids"] > 0, ids, np.int32(NO_LOSS)), **marks}

    def trained_tokens(self, samples: Samples) -> int:
        return len(samples.ids) - len(samples)

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        if not stored.file_format.tokens_only:
            return []
        validation = f"blend({stored.validation!r})" if stored.validation else None
        settings = [
            f"blend_per_split=[(prefixes, weights), {validation}, None]",
            "path_to_cache='megatron-cache'",  # or Megatron writes its indexes into the version
            # Transformer Engine ignores the mask that `reset_attention_mask` makes, but not these boundaries.
            "inter_document_masking=True",
            "create_attention_mask=False",
            "reset_attention_mask=True",
            "reset_position_ids=True",
            "eod_mask_loss=True",
        ]
        evaluation = "--valid-data-path BLEND" if stored.validation else "--eval-iters 0"
        return [
            "# For GPTDatasetConfig(**settings, ...). Before Megatron Core 0.19, documents see each other.",
            *call("settings", "dict", settings),
            f"# For pretrain_gpt.py: --train-data-path BLEND {evaluation} --data-cache-path megatron-cache",
            "# --dataloader-inter-document-masking --eod-mask-loss. A BLEND is each weight and its prefix.",
            *([_SHARED_ROWS] if spec.packed else []),
        ]


class Megatron(TokensAlone):
    """Writes each whole document as a row of its own."""

    packs = False
    whole_documents = True
