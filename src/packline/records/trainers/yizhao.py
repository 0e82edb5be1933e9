"""The `yizhao` trainer, which takes labels that are already shifted."""

import numpy as np
import pyarrow as pa

from packline.packing.samples import Rows
from packline.records.trainers.base import NO_LOSS, Grid, RowSpec, Tally, tally_padded, to_batch


class Yizhao:
    """A sample's last token is only a label. For samples `a b C D` and `e F G`, where capitals are trained:

        input_ids       a b C e F . .
        labels          - C D F G - -      (- is -100)
        attention_mask  1 1 1 2 2 0 0
        loss_mask       0 1 1 1 1 0 0

    Unpacked rows are padded on the left.
    """

    default_format = "mindrecord"
    column_names: tuple[str, ...] = ("input_ids", "labels", "attention_mask", "loss_mask")
    label_only_tokens = 1
    takes_pairs = False

    def columns(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        samples = rows.samples
        firsts, lasts = samples.offsets[:-1], samples.offsets[1:] - 1
        trained = np.delete(samples.trained, firsts)
        labels = np.where(trained, np.delete(samples.ids, firsts), np.int32(NO_LOSS))
        grid = Grid(rows.numbers, samples.lengths - 1, spec.length, pad_left=not spec.packed)
        return to_batch(
            {
                "input_ids": grid.place(np.delete(samples.ids, lasts), spec.pad_id),
                "labels": grid.place(labels, NO_LOSS),
                "attention_mask": grid.segments(),
                "loss_mask": grid.place(trained, 0),
            }
        )

    def tally(self, batch: pa.RecordBatch) -> Tally:
        return tally_padded(batch, "attention_mask")
