"""The `.origins` file beside each row file, which traces every sample to its record."""

from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from packline.model.kept_fields import kept_columns
from packline.model.rows import Rows
from packline.model.values.arrays import Ints
from packline.model.values.field_types import FieldType, arrow_type

ORIGINS = pa.schema([(name, pa.int64()) for name in ("row", "input", "line", "tokens", "content")])
LINE_BITS = 40


def places_in(origins: pa.Table) -> Ints:
    """For each sample, its input file's number, with its line in the low bits."""
    places: Ints = origins["input"].to_numpy() << LINE_BITS | origins["line"].to_numpy()
    return places


def origins_schema(kept: Mapping[str, FieldType]) -> pa.Schema:
    return pa.schema([*ORIGINS, *((name, arrow_type(kind)) for name, kind in kept.items())])


def origins_of(rows: Rows, first_row: int, label_only: int, kept: Mapping[str, FieldType]) -> pa.RecordBatch:
    samples = rows.samples
    slots = samples.unpadded_lengths - label_only
    columns = [rows.numbers + first_row, samples["input"], samples["line"], slots, samples["content"]]
    return pa.record_batch([*columns, *kept_columns(samples, kept).values()], schema=origins_schema(kept))


class OriginsReader:
    """Reads origins in step with the rows, since the origins of tiny samples can outweigh their tokens."""

    def __init__(self, file: pa.NativeFile | BinaryIO) -> None:
        reader = pa.ipc.open_file(file)
        self._batches = map(reader.get_batch, range(reader.num_record_batches))
        self._held = np.zeros((len(ORIGINS), 0), np.int64)

    def before(self, row: int) -> Ints:
        """Take the unread origins of the samples before `row`, as the columns of `ORIGINS`."""
        parts = [self._held]
        while not (parts[-1][0, -1:] >= row).any() and (batch := next(self._batches, None)) is not None:
            absent = np.zeros(len(batch), np.int64)  # release 0.1.0 wrote no `content`
            columns = [batch[name] if name in batch.schema.names else absent for name in ORIGINS.names]
            parts.append(np.array(list(map(np.asarray, columns)), np.int64))
        held = np.hstack(parts) if len(parts) > 1 else self._held
        taken, self._held = np.hsplit(held, [np.searchsorted(held[0], row)])
        return taken
