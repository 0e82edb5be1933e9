"""One device's part of the batch at any step."""

import os
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from packline.errors import PacklineError, Unreadable, disk_errors
from packline.loading.feed import Feed, Row
from packline.records.trainers.base import Batch


class Batches:
    """Any step can be asked for, but the one after the last is ready soonest."""

    def __init__(self, feed: Feed, tokens: slice, shift_labels: bool) -> None:
        """`tokens` is this device's part of each sequence."""
        self.feed, self._tokens, self._shift_labels = feed, tokens, shift_labels
        # By process, as a forked child has none of its parent's threads: the next step, the stride, the rows.
        self._open: dict[int, tuple[int, int, Generator[list[Row], None, None]]] = {}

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

    def _assemble(self, rows: list[Row]) -> Batch:
        trainer, spec = self.feed.layout.profile, self.feed.layout.rows
        height, paddings = len(self.feed.slots), trainer.padding(spec)
        batch, counts = {}, {}
        for name, width in trainer.widths(spec).items():
            stored = [
                values[offsets[n] : offsets[n + 1]] for block, n in rows for values, offsets in [block[name]]
            ]
            stored += [memoryview(b"")] * (height - len(rows))
            if not trainer.padded or len(rows) < height:
                counts[name] = np.array(list(map(len, stored)))
                padding = np.full(width, paddings[name], np.int32).data
                stored = [part for values in stored for part in (values, padding[len(values) :])]
            batch[name] = np.frombuffer(bytearray().join(stored), np.int32).reshape(height, width)
        batch |= trainer.marks(batch, counts)
        if self._shift_labels:
            batch["labels"] = trainer.next_labels(batch)
        return {
            name: column if name in trainer.per_sample else np.ascontiguousarray(column[:, self._tokens])
            for name, column in batch.items()
        }


@contextmanager
def reading() -> Iterator[None]:
    try:
        with disk_errors():
            try:
                yield
            except FileNotFoundError as error:
                raise Unreadable(f"{error.filename} is missing") from None
    except Unreadable as error:
        raise PacklineError(
            f"{error}. Copy the version again, or run its recipe again, which rewrites what is damaged."
        ) from None
