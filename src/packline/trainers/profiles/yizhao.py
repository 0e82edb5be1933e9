"""The `yizhao` trainer, which takes labels that are already shifted."""

import pyarrow as pa

from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.trainers.base import NO_LOSS, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import Grid, ids_and_labels, shift, unshift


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

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        return ids_and_labels(spec) | dict.fromkeys(["attention_mask", "loss_mask"], ColumnSpec(spec.length))

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        inputs, labels = shift(rows.samples)
        grid = Grid(rows.numbers, rows.samples.lengths - 1, spec.length, pad_left=not spec.packed)
        return pa.record_batch(
            grid.pad(
                self.padding(spec),
                input_ids=inputs,
                labels=labels,
                attention_mask=grid.segments(),
                loss_mask=labels != NO_LOSS,
            )
        )

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        grid = Grid(rows.numbers, rows.samples.lengths - 1, spec.length, pad_left=not spec.packed)
        return unshift(rows.samples, grid.take(batch, "input_ids"), grid.take(batch, "labels"), spec.pad_id)
