"""What every trainer provides. A trainer turns rows of samples into named columns, and back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.model.example import Task
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import Ints
from packline.tokenizers.models.model_config import ModelFacts
from packline.trainers.training_code import StoredVersion

NO_LOSS = -100

Batch = dict[str, NDArray[Any]]  # for each column, an array of shape (rows, values)


class ColumnSpec(NamedTuple):
    """A column that a trainer writes. In each row, the column holds a list of numbers that is not empty."""

    width: int  # the most values in one row
    padding: Any = 0  # the value that pads a row. A row that is all padding must carry no loss
    dtype: str = "int32"
    per_sample: bool = False  # whether the column has a value for each sample, instead of each token


class RowSpec(msgspec.Struct, frozen=True):
    length: int  # `pack.length`, or the length of the longest document
    packed: bool
    pad_id: int
    most_samples: int  # the most samples in one row
    multiple: int = 1  # `pack.multiple`
    end_id: int = 0  # pads a sample to that multiple
    may_pack: bool = False  # whether a trainer that gets one sample to a row may pack the rows itself
    holds_other_columns: bool = False  # whether the files may have `Trainer.other_columns`
    most_images: int = 0  # the most images in one row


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
    formats: tuple[str, ...] = ()  # the formats that the trainer can load, if not all
    language = "python"  # of `how_to_train`. In any other language, the lines load the rows too
    tokenized = True
    spare_slots = 0  # how many of a row's slots always stay empty
    label_only_tokens = 0  # how many of a sample's tokens take no slot, because they are only labels
    padded = False  # whether every row of a column has the column's full width
    packs = True  # if not, a row holds one sample, or one pair
    whole_documents = False  # whether `pack.length` is unused, and each source gets its own files
    keeps_mask = True
    trains_all_after_prompt = False  # whether the rows hold a prompt and replies, in place of a mask
    for_transformers = False  # whether the rows are for a transformers model, which must keep samples apart
    takes_images = False
    writes_label = False  # whether the samples' `label` column is used. If not, labelled records are refused

    @property
    def for_pairs(self) -> "Trainer | None":
        """The trainer to use instead for preference pairs, or None if pairs are refused."""
        return None

    def for_task(self, task: Task) -> "Trainer | None":
        """The trainer to use for a task, or None if the task is refused."""
        return self if task == "sft" else self.for_pairs if task == "preference" else None

    def why_not_to_pack(self, model: ModelFacts, length: int) -> str:
        """Why this model would train differently on packed rows, or "" if it would not.

        Trainers that don't run transformers' models keep samples apart in their own way.
        """
        return model.why_samples_mix if self.for_transformers else ""

    @abstractmethod
    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        """The columns that `encode` makes, in their order."""

    def other_columns(self, spec: RowSpec) -> dict[str, pa.DataType]:
        """The columns that come after those, and are no lists of numbers. `Reader` leaves them out."""
        return {}

    @abstractmethod
    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch: ...

    @abstractmethod
    def decode(self, batch: pa.RecordBatch, rows: Rows, spec: RowSpec) -> Samples:
        """The inverse of `encode`. `verify` uses it to check a file, and `inspect` to show a row.

        `rows` has each sample's row and length, but no tokens. Returns its samples with `ids`, `trained` and
        any other column that `encode` reads.
        """

    def padding(self, spec: RowSpec) -> dict[str, float]:
        return {name: column.padding for name, column in self.columns(spec).items()}

    def marks(self, batch: Batch, counts: Mapping[str, Ints]) -> Batch:
        """Return extra columns that show where `Reader` padded a batch, if the stored rows are unpadded.

        `counts` has, for each column, how many values each row had before padding.
        """
        return {}

    def next_labels(self, batch: Batch) -> NDArray[np.int32]:
        """Return, for each position, the token that the model should predict there."""
        return batch["labels"] if self.label_only_tokens else one_place_earlier(batch["labels"])

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        """Return training code to follow the format's loading code, if the trainer reads that format."""
        return []

    def other_files(self) -> dict[str, bytes]:
        """The name and content of each file that the trainer needs beside the rows."""
        return {}

    def trained_tokens(self, samples: Samples) -> int:
        """Count the trained tokens. A sample's first token doesn't count, since nothing predicts it."""
        return int(np.count_nonzero(samples.trained) - samples.trained[samples.offsets[:-1]].sum())

    def tally(self, rows: Rows) -> Tally:
        samples = rows.samples
        slots = int(samples.unpadded_lengths.sum()) - self.label_only_tokens * len(samples)
        return Tally(len(rows), len(samples), slots, self.trained_tokens(samples))


def one_place_earlier(labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """Shift the labels. No sample learns the next sample's first token, since that token has no label."""
    shifted = np.full_like(labels, NO_LOSS)
    shifted[:, :-1] = labels[:, 1:]
    return shifted
