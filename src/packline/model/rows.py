"""`Rows`: samples that packing has assigned to rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from packline.model.samples import Samples
from packline.model.values.arrays import Ints, offsets_of


@dataclass(frozen=True)
class Rows:
    """Samples in the order of their rows."""

    samples: Samples
    numbers: Ints  # for each sample, its row: 0, 0, 1, 2, 2…

    def __len__(self) -> int:
        return int(self.numbers[-1]) + 1 if len(self.numbers) else 0

    @property
    def firsts(self) -> Ints:
        """The index of each row's first sample, followed by the number of samples."""
        return np.searchsorted(self.numbers, np.arange(len(self) + 1))

    @property
    def offsets(self) -> Ints:
        """The offset of each row's first token, followed by the end of the last row."""
        return self.samples.offsets[self.firsts]

    def starts(self, sizes: Ints) -> Ints:
        """Where each sample starts in its row, if the samples have these sizes."""
        offsets = offsets_of(sizes)
        return offsets[:-1] - offsets[self.firsts[self.numbers]]

    def to_batch(self) -> pa.RecordBatch:
        return self.samples.with_columns(row=self.numbers).to_batch()

    @staticmethod
    def from_batch(batch: pa.RecordBatch) -> "Rows":
        samples = Samples.from_batch(batch)
        return Rows(samples.without("row"), samples["row"])

    def slice(self, start: int, stop: int) -> "Rows":
        first, last = np.searchsorted(self.numbers, [start, stop]).tolist()
        return Rows(self.samples.slice(first, last), self.numbers[first:last] - start)
