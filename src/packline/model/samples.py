"""Samples and rows, held as flat arrays."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packline.model.arrays import Ints, gather, offsets_of


class Kind(IntEnum):
    CHAT = 0
    TEXT = 1  # the one kind that may be cut between rows
    CHOSEN = 2
    REJECTED = 3  # always right after its chosen side


def samples_per_record(kinds: Container[int]) -> int:
    """Pairs are never mixed with other records."""
    return 2 if Kind.CHOSEN in kinds else 1


@dataclass(frozen=True)
class Samples:
    """Tokenized records, end to end, neither shifted nor padded."""

    ids: NDArray[Any]  # int32, or in the store perhaps a smaller type
    trained: NDArray[np.uint8]  # 1 where the model should predict this token
    offsets: Ints  # sample n is ids[offsets[n]:offsets[n + 1]]
    inputs: Ints  # for each sample, the number of its input file
    lines: Ints
    kinds: NDArray[np.uint8]
    contents: Ints  # a hash of what its record says, by which `packline diff` knows the record

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def slice(self, start: int, stop: int) -> "Samples":
        offsets = self.offsets[start : stop + 1]
        tokens = slice(offsets[0], offsets[-1])
        return Samples(
            self.ids[tokens],
            self.trained[tokens],
            offsets - offsets[0],
            self.inputs[start:stop],
            self.lines[start:stop],
            self.kinds[start:stop],
            self.contents[start:stop],
        )

    def take(self, indices: Ints, lengths: Ints | None = None) -> "Samples":
        """These samples in this order, each cut to its entry in `lengths` if that is given."""
        lengths = self.lengths[indices] if lengths is None else lengths
        starts = self.offsets[indices]
        return Samples(
            gather(self.ids, starts, lengths),
            gather(self.trained, starts, lengths),
            offsets_of(lengths),
            self.inputs[indices],
            self.lines[indices],
            self.kinds[indices],
            self.contents[indices],
        )

    def cut(self, cuts: Ints, overlap: int) -> "Samples":
        """Each piece between cuts as a sample of its own.

        A sample's last `overlap` tokens are only labels. Cuts don't count them, and the next
        piece starts with them.
        """
        if not len(cuts):
            return self
        starts = offsets_of(self.lengths - overlap)
        edges = np.union1d(starts, cuts)
        parents = np.searchsorted(starts, edges[:-1], side="right") - 1
        ids, trained = self.ids, self.trained
        if overlap:
            at = cuts + overlap * (np.searchsorted(starts, cuts) - 1)
            repeated = (at[:, None] + np.arange(overlap)).ravel()
            ids = np.insert(ids, np.repeat(at, overlap), ids[repeated])
            trained = np.insert(trained, np.repeat(at, overlap), trained[repeated])
        offsets = offsets_of(np.diff(edges) + overlap)
        inherited = self.inputs[parents], self.lines[parents], self.kinds[parents], self.contents[parents]
        return Samples(ids, trained, offsets, *inherited)

    @staticmethod
    def join(parts: Sequence["Samples"]) -> "Samples":
        none = np.zeros(0, np.int64)
        flags = none.astype(np.uint8)
        parts = parts or [Samples(none.astype(np.int32), flags, offsets_of(none), none, none, flags, none)]
        return Samples(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.trained for part in parts]),
            offsets_of(np.concatenate([part.lengths for part in parts])),
            np.concatenate([part.inputs for part in parts]),
            np.concatenate([part.lines for part in parts]),
            np.concatenate([part.kinds for part in parts]),
            np.concatenate([part.contents for part in parts]),
        )


@dataclass(frozen=True)
class Rows:
    """Samples in the order of their rows."""

    samples: Samples
    numbers: Ints  # for each sample, its row: 0, 0, 1, 2, 2…

    def __len__(self) -> int:
        return int(self.numbers[-1]) + 1 if len(self.numbers) else 0

    @property
    def firsts(self) -> Ints:
        """Each row's first sample, and then the number of samples."""
        return np.searchsorted(self.numbers, np.arange(len(self) + 1))

    @property
    def offsets(self) -> Ints:
        """Where each row's tokens start, and then where the last ends."""
        return self.samples.offsets[self.firsts]

    def starts(self, sizes: Ints) -> Ints:
        """Where each sample starts in its row, if they have these sizes."""
        offsets = offsets_of(sizes)
        return offsets[:-1] - offsets[self.firsts[self.numbers]]

    def slice(self, start: int, stop: int) -> "Rows":
        first, last = np.searchsorted(self.numbers, [start, stop]).tolist()
        return Rows(self.samples.slice(first, last), self.numbers[first:last] - start)
