"""Check what a plugin's trainer returns, so that a mistake is named before anything is written."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from packline.errors import RecipeError
from packline.formats.base import DTYPES, require
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.plugin_registry import guard_method
from packline.trainers.base import ColumnSpec, RowSpec, Trainer
from packline.trainers.columns import converted


def guarded(trainer: Trainer, plugin: str) -> Trainer:
    guard_method(trainer, "columns", plugin, _checked_columns)
    guard_method(trainer, "encode", plugin, partial(_checked_batch, trainer))
    guard_method(trainer, "decode", plugin, partial(_checked_samples, trainer))
    if (for_pairs := trainer.for_pairs) is not None and not isinstance(for_pairs, Trainer):
        raise RecipeError(f"{plugin} has a `for_pairs` that is not an instance of a Trainer. Fix the plugin.")
    if for_pairs and "encode" not in vars(for_pairs):  # it has no checks yet
        guarded(for_pairs, plugin)
    return trainer


def _checked_columns(columns: Any, _: RowSpec) -> Any:
    is_table = isinstance(columns, dict) and all(isinstance(each, ColumnSpec) for each in columns.values())
    require(is_table and columns, "it must return a dict with a ColumnSpec for each column")
    require(not all(each.per_sample for each in columns.values()), "no column has a value for each token")
    for name, column in columns.items():
        require(column.dtype in DTYPES, f"the dtype of {name} must be one of: {', '.join(DTYPES)}")
        converted(np.array([column.padding]), column.dtype)
    return columns


def _checked_batch(trainer: Trainer, batch: Any, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
    """Returns the batch with its columns in their declared order."""
    columns = trainer.columns(spec)
    require(isinstance(batch, pa.RecordBatch), "it must return a pyarrow.RecordBatch")
    require(sorted(batch.schema.names) == sorted(columns), f"its columns must be {', '.join(columns)}")
    require(len(batch) == len(rows), f"it gave {len(batch):,} rows for {len(rows):,}")
    for name, column in columns.items():
        values = batch[name]
        require(
            values.type == pa.list_(pa.type_for_alias(column.dtype)),
            f"{name} must be a list of {column.dtype}",
        )
        require(not values.null_count + values.values.null_count, f"{name} holds a null")
        counts, least = np.diff(values.offsets.to_numpy()), column.width if trainer.padded else 1
        fits = least <= counts.min() and counts.max() <= column.width
        require(fits, f"each row of {name} must have from {least:,} to {column.width:,} values")
    return batch.select(list(columns))


def _checked_samples(trainer: Trainer, samples: Any, *_: Any) -> Any:
    has_tokens = isinstance(samples, Samples) and samples.per_token.keys() >= {"ids", "trained"}
    require(has_tokens, "it must return `rows.samples.with_tokens(ids=…, trained=…)`")
    require(
        not trainer.writes_label or "label" in samples.per_sample, "its samples need their `label` column"
    )
    return samples
