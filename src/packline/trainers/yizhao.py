"""The `yizhao` trainer, which takes labels that are already shifted."""

import pyarrow as pa

from packline.model.arrays import Ints
from packline.model.samples import Rows
from packline.trainers.base import NO_LOSS, RowSpec, Tokens, Trainer
from packline.trainers.columns import Grid, shift, unshift


class Yizhao(Trainer):
    """A sample's last token is only a label. For samples `a b C D` and `e F G`, where capitals are trained:

        input_ids       a b C e F . .
        labels          - C D F G - -      (- is -100)
        attention_mask  1 1 1 2 2 0 0
        loss_mask       0 1 1 1 1 0 0

    Unpacked rows are padded on the left.
    """

    default_format = "mindrecord"
    label_only_tokens = 1
    padded = True

    def widths(self, spec: RowSpec) -> dict[str, int]:
        return dict.fromkeys(["input_ids", "labels", "attention_mask", "loss_mask"], spec.length)

    def columns(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        inputs, labels = shift(rows.samples)
        grid = Grid(rows.numbers, rows.samples.lengths - 1, spec.length, pad_left=not spec.packed)
        return pa.record_batch(
            grid.place(
                self.padding(spec),
                input_ids=inputs,
                labels=labels,
                attention_mask=grid.segments(),
                loss_mask=labels != NO_LOSS,
            )
        )

    def tokens(self, batch: pa.RecordBatch, row_numbers: Ints, slots: Ints, spec: RowSpec) -> Tokens:
        grid = Grid(row_numbers, slots, spec.length, pad_left=not spec.packed)
        return unshift(grid.take(batch, "input_ids"), grid.take(batch, "labels"), slots, spec.pad_id)
