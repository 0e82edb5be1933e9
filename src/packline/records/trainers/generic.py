"""The `generic` trainer, for models that shift the labels themselves."""

import numpy as np
import pyarrow as pa

from packline.packing.samples import Rows
from packline.records.trainers.base import NO_LOSS, Grid, RowSpec, Tally, tally_padded, to_batch


class Generic:
    """For two samples in a row of 7, where capitals are trained:

    input_ids     a B C d E . .
    labels        - B C - E - -      (- is -100)
    position_ids  0 1 2 0 1 0 0
    segment_ids   1 1 1 2 2 0 0
    """

    default_format = "parquet"
    column_names: tuple[str, ...] = ("input_ids", "labels", "position_ids", "segment_ids")
    label_only_tokens = 0
    takes_pairs = True

    def columns(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        samples = rows.samples
        labels = np.where(samples.trained, samples.ids, np.int32(NO_LOSS))
        labels[samples.offsets[:-1]] = NO_LOSS  # or one sample would be trained to predict the next
        grid = Grid(rows.numbers, samples.lengths, spec.length)
        return to_batch(
            {
                "input_ids": grid.place(samples.ids, spec.pad_id),
                "labels": grid.place(labels, NO_LOSS),
                "position_ids": grid.positions(),
                "segment_ids": grid.segments(),
            }
        )

    def tally(self, batch: pa.RecordBatch) -> Tally:
        return tally_padded(batch, "segment_ids")
