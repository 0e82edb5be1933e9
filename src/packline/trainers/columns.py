"""Helpers that trainers build their columns with: labels, padding and variable-length rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.formats.base import require
from packline.model.example import SIDE_NAMES
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import Ints, offsets_of
from packline.trainers.base import NO_LOSS, Batch, ColumnSpec, RowSpec

Values = NDArray[np.int32]


def values_of(batch: pa.RecordBatch, name: str) -> Values:
    """A column's rows, end to end."""
    values: Values = batch[name].flatten().to_numpy()
    return values


def interleaved(batch: pa.RecordBatch, *names: str) -> pa.ListArray:
    """These columns' lists for the first row, then their lists for the second row, and so on."""
    by_row = np.arange(len(names) * len(batch)).reshape(len(names), -1).T.ravel()
    return pa.concat_arrays([batch[name] for name in names]).take(by_row)


def sides_of(pairs: Samples) -> dict[str, Samples]:
    return {name: pairs.take(np.arange(side, len(pairs), 2)) for side, name in enumerate(SIDE_NAMES)}


def with_label(samples: Samples, batch: pa.RecordBatch, name: str) -> Samples:
    """Add the labels in this column. A batch that is read only for its text may lack the column."""
    labels = batch[name].cast(pa.float64()) if name in batch.schema.names else np.ones(len(batch))
    return samples.with_columns(label=labels)


def lists(values: NDArray[Any], offsets: NDArray[Any], dtype: str = "int32") -> pa.ListArray:
    require(len(values) == offsets[-1], f"a column has {len(values):,} values, and needs {offsets[-1]:,}")
    return pa.ListArray.from_arrays(offsets.astype(np.int32), converted(np.asarray(values), dtype))


def converted(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Floats may be rounded, but no value may change on its way into an integer."""
    result = values.astype(dtype, copy=False)
    is_safe = result.dtype.kind == "f" or np.can_cast(values.dtype, dtype)
    require(is_safe or np.array_equal(result, values), f"some values don't fit {dtype}. Give another dtype")
    return result


def per_token(rows: Rows, values: NDArray[Any], dtype: str = "int32") -> pa.ListArray:
    return lists(values, rows.offsets, dtype)


def per_sample(rows: Rows, values: NDArray[Any], dtype: str = "int32") -> pa.ListArray:
    return lists(values, rows.firsts, dtype)


def ids_and_labels(spec: RowSpec) -> dict[str, ColumnSpec]:
    return {"input_ids": ColumnSpec(spec.length, spec.pad_id), "labels": ColumnSpec(spec.length, NO_LOSS)}


def unshifted_labels(samples: Samples) -> Values:
    labels: Values = np.subtract(samples.ids, NO_LOSS, dtype=np.int32)  # three times as fast as `np.where`
    labels *= samples.trained
    labels += NO_LOSS
    labels[samples.offsets[:-1]] = NO_LOSS  # or one sample would be trained to predict the next
    return labels


def shift(samples: Samples) -> tuple[Values, Values]:
    """Return the inputs without each sample's last token, and the labels without its first."""
    firsts, lasts = samples.offsets[:-1], samples.offsets[1:] - 1
    return np.delete(samples.ids, lasts), np.delete(unshifted_labels(samples), firsts)


def unshift(samples: Samples, inputs: Values, labels: Values, pad_id: int) -> Samples:
    """The inverse of `shift`. A last token that is not trained was never stored, so the pad id stands in."""
    offsets = offsets_of(samples.lengths - 1)
    lasts = labels[offsets[1:] - 1]
    ids = np.insert(inputs, offsets[1:], np.where(lasts == NO_LOSS, pad_id, lasts))
    return samples.with_tokens(ids=ids, trained=np.insert(labels != NO_LOSS, offsets[:-1], False))


def boundaries(lengths: NDArray[Any], width: int) -> Batch:
    """Build `position_ids` and `segment_ids` from each row's sample lengths. A length of 0 is no sample."""
    rows, samples = lengths.shape
    runs = np.column_stack([lengths, width - lengths.sum(axis=1)]).ravel()
    numbers = np.tile(np.roll(np.arange(samples + 1, dtype=np.int32), -1), rows)  # the last run is padding
    segments = np.repeat(numbers, runs).reshape(rows, width)
    starts = np.repeat((offsets_of(runs)[:-1] % width).astype(np.int32), runs).reshape(rows, width)
    positions = (np.arange(width, dtype=np.int32) - starts) * (segments > 0)
    return {"position_ids": positions, "segment_ids": segments}


class Grid:
    """Places values in rows of one length, with padding on one side."""

    def __init__(self, row_numbers: Ints, slots: Ints, length: int, *, pad_left: bool = False) -> None:
        """`row_numbers` and `slots` give each sample's row, and how much of it the sample fills."""
        self._row_numbers, self._slots = row_numbers, slots
        used = np.bincount(row_numbers, slots).astype(np.int32)[:, None]
        place = np.arange(length, dtype=np.int32)
        self._filled = (place >= length - used if pad_left else place < used).ravel()
        self._offsets = np.arange(len(used) + 1) * length

    def pad(self, padding: Mapping[str, float], **columns: NDArray[Any]) -> dict[str, pa.ListArray]:
        """Lay each column's values out in padded rows. `padding` has each column's pad value."""
        return {name: self._padded(values, padding[name]) for name, values in columns.items()}

    def _padded(self, values: NDArray[Any], padding: float) -> pa.ListArray:
        column = np.full(len(self._filled), padding, np.int32)
        column[self._filled] = values
        return lists(column, self._offsets)

    def take(self, batch: pa.RecordBatch, name: str) -> Values:
        """The inverse of `pad`."""
        return values_of(batch, name)[self._filled]

    def segments(self) -> Values:
        """Number each token by its sample: 1 for a row's first sample, 2 for the next, and so on."""
        segments = np.arange(len(self._slots)) - np.searchsorted(self._row_numbers, self._row_numbers) + 1
        return np.repeat(segments.astype(np.int32), self._slots)

    def positions(self) -> Values:
        starts = (np.cumsum(self._slots) - self._slots).astype(np.int32)
        return np.arange(self._slots.sum(), dtype=np.int32) - np.repeat(starts, self._slots)
