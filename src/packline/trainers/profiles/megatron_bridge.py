"""The `megatron_bridge` trainer, whose collator shifts the tokens but not the mask."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.splits import TRAIN
from packline.model.values.arrays import Ints
from packline.trainers.base import NO_LOSS, Batch, ColumnSpec, RowSpec, Trainer, one_place_earlier
from packline.trainers.columns import Values, boundaries, per_sample, per_token, values_of
from packline.trainers.training_code import StoredVersion


class MegatronBridge(Trainer):
    """A sample is stored whole, but its last token takes no slot.

    For samples `a b C D` and `e F G`, where capitals are trained:

    input_ids     a b C D e F G
    loss_mask     0 1 1 0 1 1 0
    seq_start_id  0 4
    """

    label_only_tokens = 1

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        stored = spec.length + spec.most_samples
        return {
            "input_ids": ColumnSpec(stored, spec.pad_id),
            "loss_mask": ColumnSpec(stored),
            "seq_start_id": ColumnSpec(spec.most_samples, -1, per_sample=True),
        }

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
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

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        trained = np.roll(values_of(batch, "loss_mask") != 0, 1)
        return rows.samples.with_tokens(ids=values_of(batch, "input_ids"), trained=trained)

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        starts, ends = batch["seq_start_id"], counts["input_ids"][:, None]
        lengths = np.diff(np.where(starts < 0, ends, starts), append=ends)
        return boundaries(lengths, batch["input_ids"].shape[1])

    def next_labels(self, batch: Batch) -> Values:
        return np.where(batch["loss_mask"], one_place_earlier(batch["input_ids"]), np.int32(NO_LOSS))

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        if stored.file_format.suffix != ".parquet":
            return []
        splits = {"train": TRAIN, "val": stored.validation}
        options: dict[str, int] = {"answer_only_loss": True}
        if 16 % spec.multiple:  # by default, a row is padded to a multiple of 16, as one more sequence
            options["pad_seq_length_to_mult"] = math.lcm(16, spec.multiple)
        # Replace the whole dataset config, or a Megatron-Bridge recipe would still evaluate on its own data.
        code = [
            "from megatron.bridge.data.builders import GPTSFTDatasetConfig",
            "from megatron.bridge.data.packing.config import PackedSequenceSpecs",
            "specs = PackedSequenceSpecs(",
            f"    packed_sequence_size={spec.length},",
            *([f"    pad_seq_to_mult={spec.multiple},"] if spec.multiple > 1 else []),
            *(
                f"    packed_{key}_data_path={stored.file_format.pattern(stored.folder, split)!r},"
                for key, split in splits.items()
                if split
            ),
            ")",
            "config.dataset = GPTSFTDatasetConfig(",
            f"    seq_length={spec.length},",
            "    dataset_root='bridge-cache',",
            "    enable_offline_packing=True,",
            "    offline_packing_specs=specs,",
            f"    dataset_kwargs={options!r},",
            f"    do_validation={bool(stored.validation)},",
            "    do_test=False,",
            ")",
            f"config.model.seq_length = {spec.length}",
            "config.train.micro_batch_size = 1",
            f"config.validation.{'eval_micro_batch_size = 1' if stored.validation else 'eval_iters = 0'}",
        ]
        if spec.multiple > 1:  # context parallelism insists on these
            code += [
                "config.model.calculate_per_token_loss = True",
                "config.ddp.average_in_collective = False",
            ]
        return ["# In Megatron-Bridge, change your recipe's config:", *(f"#   {line}" for line in code)]
