"""The `megatron_bridge` trainer, whose collator shifts the tokens but not the mask."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from packline.packing.samples import Ints, Rows
from packline.records.trainers.base import NO_LOSS, Batch, RowSpec, Tokens, Trainer, one_place_earlier
from packline.records.trainers.columns import Values, boundaries, per_sample, per_token, values_of


class MegatronBridge(Trainer):
    """A sample is stored whole, but fills one slot less. For `a b C D` and `e F G`, with capitals trained:

    input_ids     a b C D e F G
    loss_mask     0 1 1 0 1 1 0
    seq_start_id  0 4
    """

    label_only_tokens = 1
    per_sample = ("seq_start_id",)

    def widths(self, spec: RowSpec) -> dict[str, int]:
        stored = spec.length + spec.most_samples
        return {"input_ids": stored, "loss_mask": stored, "seq_start_id": spec.most_samples}

    def columns(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        samples = rows.samples
        next_is_trained = np.roll(samples.trained, -1)
        next_is_trained[samples.offsets[1:] - 1] = 0
        return pa.record_batch(
            {
                "input_ids": per_token(rows, samples.ids),
                "loss_mask": per_token(rows, next_is_trained),
                "seq_start_id": per_sample(rows, rows.starts(samples.lengths)),
            }
        )

    def tokens(self, batch: pa.RecordBatch, row_numbers: Ints, slots: Ints, spec: RowSpec) -> Tokens:
        return values_of(batch, "input_ids"), np.roll(values_of(batch, "loss_mask") != 0, 1)

    def padding(self, spec: RowSpec) -> dict[str, int]:
        return super().padding(spec) | {"seq_start_id": -1}

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        starts, ends = batch["seq_start_id"], counts["input_ids"][:, None]
        lengths = np.diff(np.where(starts < 0, ends, starts), append=ends)
        return boundaries(lengths, batch["input_ids"].shape[1])

    def next_labels(self, batch: Batch) -> Values:
        return np.where(batch["loss_mask"], one_place_earlier(batch["input_ids"]), np.int32(NO_LOSS))

    def how_to_train(self, folder: str, format_name: str, spec: RowSpec, alone: bool) -> Sequence[str]:
        if format_name != "parquet":
            return []
        return [
            "# In Megatron-Bridge, turn on enable_offline_packing and answer_only_loss.",
            "# Set offline_packing_specs to:",
            f"#   PackedSequenceSpecs(packed_sequence_size={spec.length}, "
            f"packed_train_data_path={folder + '/train-*.parquet'!r})",
        ]
