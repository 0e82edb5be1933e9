"""One device's part of the batch at any step."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from packline.errors import Unreadable, version_errors
from packline.loading.feed import Feed
from packline.loading.stretch import Padded
from packline.records.trainers.base import Batch


class Batches:
    """Any step can be asked for, but the one after the last is ready soonest."""

    def __init__(self, feed: Feed, tokens: slice, shift_labels: bool) -> None:
        """`tokens` is this device's part of each sequence."""
        self.feed, self._tokens, self._shift_labels = feed, tokens, shift_labels
        self._trainer = feed.layout.profile
        # By process, as a forked child has none of its parent's threads: the next step, the stride, the rows.
        self._open: dict[int, tuple[int, int, Generator[list[Padded], None, None]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Batches, (self.feed, self._tokens, self._shift_labels)

    def at(self, step: int, stride: int = 1) -> Batch:
        """`stride` is how many steps later the next call is likely to be."""
        left_off = self._open.pop(os.getpid(), None)  # so after an error, the next call starts afresh
        rows = left_off[2] if left_off and left_off[:2] == (step, stride) else self.feed.rows(step, stride)
        del left_off
        with reading():
            batch = self._assemble(next(rows))
        if self.feed.steps is None or step + stride < self.feed.steps:
            self._open[os.getpid()] = step + stride, stride, rows
        return batch

    def _assemble(self, pieces: list[Padded]) -> Batch:
        if missing := len(self.feed.slots) - sum(piece.size for piece in pieces):
            pieces = [*pieces, Padded.filler(self.feed.layout, missing)]
        trainer, (batch, counts) = self._trainer, Padded.join(pieces)
        batch |= trainer.marks(batch, counts)
        if self._shift_labels:
            batch["labels"] = trainer.next_labels(batch)
        if self._tokens == slice(None):
            return batch
        return {
            name: column if name in trainer.per_sample else np.ascontiguousarray(column[:, self._tokens])
            for name, column in batch.items()
        }


@contextmanager
def reading() -> Iterator[None]:
    with version_errors():
        try:
            yield
        except FileNotFoundError as error:
            raise Unreadable(f"{error.filename} is missing") from None
