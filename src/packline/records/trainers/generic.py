"""The `generic` trainer, for models that shift the labels themselves."""

import pyarrow as pa

from packline.packing.samples import Ints, Rows
from packline.records.trainers.base import NO_LOSS, RowSpec, Tokens, Trainer
from packline.records.trainers.columns import Grid, unshifted_labels


class Generic(Trainer):
    """For two samples in a row of 7, where capitals are trained:

    input_ids     a B C d E . .
    labels        - B C - E - -      (- is -100)
    position_ids  0 1 2 0 1 0 0
    segment_ids   1 1 1 2 2 0 0
    """

    padded = True

    def widths(self, spec: RowSpec) -> dict[str, int]:
        return dict.fromkeys(["input_ids", "labels", "position_ids", "segment_ids"], spec.length)

    def columns(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        grid = Grid(rows.numbers, rows.samples.lengths, spec.length)
        return pa.record_batch(
            grid.place(
                self.padding(spec),
                input_ids=rows.samples.ids,
                labels=unshifted_labels(rows.samples),
                position_ids=grid.positions(),
                segment_ids=grid.segments(),
            )
        )

    def tokens(self, batch: pa.RecordBatch, row_numbers: Ints, slots: Ints, spec: RowSpec) -> Tokens:
        grid = Grid(row_numbers, slots, spec.length)
        return grid.take(batch, "input_ids"), grid.take(batch, "labels") != NO_LOSS
