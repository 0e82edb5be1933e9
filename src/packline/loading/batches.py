"""One device's part of the batch at any step."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from packline.errors import Unreadable, version_errors
from packline.loading.feed import Feed
from packline.loading.row_buffer import Padded
from packline.trainers.base import Batch


class _ReadAhead(NamedTuple):
    """Rows that are being read ahead, starting at `step`."""

    step: int
    stride: int
    rows: Generator[list[Padded], None, None]


class Batches:
    """Gives the batch for any step. The step after the last one asked for is fastest, as it is read ahead."""

    def __init__(self, feed: Feed, tokens: slice, shift_labels: bool) -> None:
        """`tokens` is this device's part of each sequence."""
        self.feed, self._tokens, self._shift_labels = feed, tokens, shift_labels
        self._trainer = feed.layout.profile
        self._per_sample = {name for name, each in feed.columns.items() if each.per_sample}
        # Keyed by process id, as a forked child has none of its parent's threads.
        self._ahead: dict[int, _ReadAhead] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Batches, (self.feed, self._tokens, self._shift_labels)

    def at(self, step: int, stride: int = 1) -> Batch:
        """Return the batch for `step`. `stride` is how many steps later the next call is likely to be."""
        ahead = self._ahead.pop(os.getpid(), None)  # removed, so that a call after an error starts afresh
        if ahead is None or (ahead.step, ahead.stride) != (step, stride):
            ahead = _ReadAhead(step, stride, self.feed.rows(step, stride))  # frees the old buffers
        with reading():
            batch = self._assemble(next(ahead.rows))
        if self.feed.steps is None or step + stride < self.feed.steps:
            self._ahead[os.getpid()] = _ReadAhead(step + stride, stride, ahead.rows)
        return batch

    def _assemble(self, pieces: list[Padded]) -> Batch:
        if missing := len(self.feed.slots) - sum(piece.size for piece in pieces):
            pieces = [*pieces, Padded.filler(self.feed.columns, missing)]
        trainer, (batch, counts) = self._trainer, Padded.join(pieces)
        batch |= trainer.marks(batch, counts)
        if self._shift_labels:
            batch["labels"] = trainer.next_labels(batch)
        if self._tokens == slice(None):
            return batch
        return {
            name: column if name in self._per_sample else np.ascontiguousarray(column[:, self._tokens])
            for name, column in batch.items()
        }


@contextmanager
def reading() -> Iterator[None]:
    """Turns a missing or damaged file into an error with its remedy."""
    with version_errors():
        try:
            yield
        except FileNotFoundError as error:
            raise Unreadable(f"{error.filename} is missing") from None
