"""The `mindformers` trainer, for MindFormers' `GPTModel`, which takes labels that are already shifted."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.splits import TRAIN
from packline.trainers.base import NO_LOSS, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import Grid, ids_and_labels, shift, unshift
from packline.trainers.training_code import StoredVersion

_USUAL_ENDS = 128  # the width that MindFormers' own packer gives `actual_seq_len`


class MindFormers(Trainer):
    """A sample's last token is only a label. For samples `a b C D` and `e F G`, where capitals are trained:

    input_ids       a b C e F . .
    labels          - C D F G - -      (- is -100)
    loss_mask       0 1 1 1 1 0 0
    position_ids    0 1 2 0 1 0 0
    actual_seq_len  3 5 7 7 7 …
    """

    default_format = "mindrecord"
    label_only_tokens = 1
    padded = True

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        # Attention needs the last value to be the row's length, so there must be a spare entry for padding.
        ends = (spec.most_samples // _USUAL_ENDS + 1) * _USUAL_ENDS
        return {
            **ids_and_labels(spec),
            **dict.fromkeys(["loss_mask", "position_ids"], ColumnSpec(spec.length)),
            "actual_seq_len": ColumnSpec(ends, spec.length, per_sample=True),
        }

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        (inputs, labels), slots = shift(rows.samples), rows.samples.lengths - 1
        grid = Grid(rows.numbers, slots, spec.length)
        ends = Grid(rows.numbers, np.ones_like(slots), self.columns(spec)["actual_seq_len"].width)
        padding = self.padding(spec)
        tokens = grid.pad(
            padding,
            input_ids=inputs,
            labels=labels,
            loss_mask=labels != NO_LOSS,
            position_ids=grid.positions(),
        )
        return pa.record_batch(tokens | ends.pad(padding, actual_seq_len=rows.starts(slots) + slots))

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        grid = Grid(rows.numbers, rows.samples.lengths - 1, spec.length)
        return unshift(rows.samples, grid.take(batch, "input_ids"), grid.take(batch, "labels"), spec.pad_id)

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        if stored.file_format.suffix != ".mindrecord":
            return []
        names = ", ".join(self.columns(spec))
        # List the files, since MindFormers takes no pattern, and given a folder would read every split.
        files = json.dumps([f"{stored.folder}/{name}" for name in stored.files[TRAIN]], ensure_ascii=False)
        return [
            "# In MindFormers' config, replace all of data_loader, and set the other keys:",
            "#   train_dataset:",
            f"#     data_loader: {{type: MindDataset, dataset_files: {files}}}",
            f"#     input_columns: [{names}]",
            f"#     construct_args_key: [{names}]",
            "#   model:",
            f"#     model_config: {{seq_length: {spec.length}, use_eod_attn_mask_compression: True}}",
            "#   runner_config: {batch_size: 1}",
        ]
