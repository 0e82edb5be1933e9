"""The base of the trainers that would discard stored boundaries. They get one sample to a row."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import Ints
from packline.trainers.base import NO_LOSS, Batch, ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import boundaries, lists, unshifted_labels, values_of


class OneSample(Trainer):
    """Writes unpadded rows with unshifted labels. Where capitals are trained:

    input_ids       a B C
    attention_mask  1 1 1
    labels          - B C      (- is -100)
    """

    formats: tuple[str, ...] = ("parquet", "arrow")
    packs = False
    for_transformers = True

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        return sample_specs(spec)

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        return pa.record_batch(sample_columns(rows.samples))

    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        trained = values_of(batch, "labels") != NO_LOSS
        return rows.samples.with_tokens(ids=values_of(batch, "input_ids"), trained=trained)

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        return boundaries(counts["input_ids"][:, None], batch["input_ids"].shape[1])


def sample_specs(spec: RowSpec, prefix: str = "") -> dict[str, ColumnSpec]:
    padding = {"input_ids": spec.pad_id, "attention_mask": 0, "labels": NO_LOSS}
    return {prefix + name: ColumnSpec(spec.length, value) for name, value in padding.items()}


def sample_columns(samples: Samples, prefix: str = "") -> dict[str, pa.ListArray]:
    """A row for each sample."""
    ones = np.ones(len(samples.ids), np.int32)
    columns = {"input_ids": samples.ids, "attention_mask": ones, "labels": unshifted_labels(samples)}
    return {prefix + name: lists(values, samples.offsets) for name, values in columns.items()}
