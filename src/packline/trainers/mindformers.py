"""The `mindformers` trainer, for MindFormers' `GPTModel`, which takes labels that are already shifted."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from packline.model.arrays import Ints
from packline.model.samples import Rows
from packline.model.splits import TRAIN
from packline.trainers.base import NO_LOSS, RowSpec, Tokens, Trainer
from packline.trainers.columns import Grid, shift, unshift
from packline.trainers.training_code import Stored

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
    per_sample = ("actual_seq_len",)

    def widths(self, spec: RowSpec) -> dict[str, int]:
        # Attention needs the last end to be the row's, so padding takes a place too.
        ends = (spec.most_samples // _USUAL_ENDS + 1) * _USUAL_ENDS
        names = ["input_ids", "labels", "loss_mask", "position_ids"]
        return dict.fromkeys(names, spec.length) | {"actual_seq_len": ends}

    def columns(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        (inputs, labels), slots = shift(rows.samples), rows.samples.lengths - 1
        grid = Grid(rows.numbers, slots, spec.length)
        ends = Grid(rows.numbers, np.ones_like(slots), self.widths(spec)["actual_seq_len"])
        padding = self.padding(spec)
        tokens = grid.place(
            padding,
            input_ids=inputs,
            labels=labels,
            loss_mask=labels != NO_LOSS,
            position_ids=grid.positions(),
        )
        return pa.record_batch(tokens | ends.place(padding, actual_seq_len=rows.starts(slots) + slots))

    def tokens(self, batch: pa.RecordBatch, row_numbers: Ints, slots: Ints, spec: RowSpec) -> Tokens:
        grid = Grid(row_numbers, slots, spec.length)
        return unshift(grid.take(batch, "input_ids"), grid.take(batch, "labels"), slots, spec.pad_id)

    def padding(self, spec: RowSpec) -> dict[str, int]:
        return super().padding(spec) | {"actual_seq_len": spec.length}

    def how_to_train(self, stored: Stored, spec: RowSpec) -> Sequence[str]:
        if stored.file_format.suffix != ".mindrecord":
            return []
        names = ", ".join(self.widths(spec))
        # Given a folder, it would read the files of every split. It takes no pattern.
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
