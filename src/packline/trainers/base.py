"""What every trainer profile provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.model.arrays import Ints
from packline.model.samples import Rows, Samples
from packline.trainers.training_code import Stored

NO_LOSS = -100

Batch = dict[str, NDArray[np.int32]]  # rows by values, for each column
Tokens = tuple[NDArray[np.int32], NDArray[np.bool_]]  # ids end to end, and which are trained


class RowSpec(msgspec.Struct, frozen=True):
    length: int  # `pack.length`, or the longest document
    packed: bool
    pad_id: int
    most_samples: int  # in one row


class Tally(msgspec.Struct, frozen=True):
    rows: int = 0
    samples: int = 0
    tokens: int = 0  # slots that aren't padding
    trained_tokens: int = 0  # labels that carry loss

    def __add__(self, other: "Tally") -> "Tally":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Tally(*map(sum, pairs))

    def __str__(self) -> str:
        return (
            f"{self.rows:,} rows, {self.samples:,} samples and "
            f"{self.tokens:,} tokens with {self.trained_tokens:,} trained"
        )


class Trainer(ABC):
    default_format = "parquet"
    label_only_tokens = 0  # how many of a sample's tokens take no slot, being only a label
    padded = False
    packs = True  # if not, a row holds one record
    whole_documents = False  # it takes no length, and keeps each source in files of its own
    keeps_mask = True
    for_transformers = False  # it is the model that must keep a row's samples apart
    per_sample: tuple[str, ...] = ()  # the columns that have a value for each sample, and not each token

    @abstractmethod
    def widths(self, spec: RowSpec) -> dict[str, int]:
        """Its columns, each with the most values that it holds in one row."""

    @abstractmethod
    def columns(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch: ...

    @abstractmethod
    def tokens(self, batch: pa.RecordBatch, row_numbers: Ints, slots: Ints, spec: RowSpec) -> Tokens:
        """The inverse of `columns`, given each sample's row and how much of it the sample fills."""

    def padding(self, spec: RowSpec) -> dict[str, int]:
        """For each column, what fills a row to its width. A row of nothing else carries no loss."""
        usual = {"input_ids": spec.pad_id, "labels": NO_LOSS}
        return {name: usual.get(name, 0) for name in self.widths(spec)}

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        """For rows that are stored without padding: columns that show what the padding of a batch is.

        `counts` has, for each column, how many values each row had.
        """
        return {}

    def next_labels(self, batch: Batch) -> NDArray[np.int32]:
        """At each place, the token that should be predicted there."""
        return batch["labels"] if self.label_only_tokens else one_place_earlier(batch["labels"])

    def how_to_train(self, stored: Stored, spec: RowSpec) -> Sequence[str]:
        """Lines of Python that follow the format's own, if the trainer reads that format."""
        return []

    def trained_tokens(self, samples: Samples) -> int:
        """Nothing predicts a sample's first token, so its flag doesn't count."""
        return int(np.count_nonzero(samples.trained) - samples.trained[samples.offsets[:-1]].sum())

    def tally(self, rows: Rows) -> Tally:
        samples = rows.samples
        slots = len(samples.ids) - self.label_only_tokens * len(samples)
        return Tally(len(rows), len(samples), slots, self.trained_tokens(samples))


def one_place_earlier(labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """No sample learns the next one's first token, since that has no label."""
    shifted = np.full_like(labels, NO_LOSS)
    shifted[:, :-1] = labels[:, 1:]
    return shifted
