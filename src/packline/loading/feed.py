"""Read one device's rows, step by step. Threads fetch, check and decode the blocks ahead of time."""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from packline.formats.base import Column
from packline.loading.kept_fields import KeptFields
from packline.loading.order import Window, windows
from packline.loading.row_buffer import Padded, RowBuffer
from packline.model.values.arrays import Ints
from packline.output.blocks import fetch
from packline.output.history.reader_holds import VersionHold
from packline.output.layout import OutputLayout
from packline.output.version import Split
from packline.storage import Place
from packline.trainers.base import ColumnSpec

# A stretch is a buffer of decoded rows. This size holds a whole window, unless padding makes the rows much
# larger. The window is then read in several stretches.
STRETCH_BYTES = 80 << 20
# The most stretches that are queued at once. A rank may have few rows or none in each window, so reading
# ahead needs a limit.
_MOST_STRETCHES = 8


@dataclass(frozen=True)
class Feed:
    """The rows that one device reads. A step is one global batch. Steps count from 0 across all epochs."""

    folder: Place
    hold: VersionHold
    layout: OutputLayout
    split: Split
    batch_size: int
    seed: int | None
    epochs: int | None
    drop_last: bool
    slots: range  # this device's rows of each global batch
    keep: tuple[str, ...] = ()  # the kept fields to read too

    @property
    def columns(self) -> dict[str, ColumnSpec]:
        field = ColumnSpec(self.layout.rows.most_samples, None, "object", per_sample=True)
        return self.layout.profile.columns(self.layout.rows) | dict.fromkeys(self.keep, field)

    @cached_property
    def steps_per_epoch(self) -> int:
        whole, left_over = divmod(self.split.tally.rows, self.batch_size)
        return whole + bool(left_over and not self.drop_last)

    @cached_property
    def steps(self) -> int | None:
        return None if self.epochs is None else self.epochs * self.steps_per_epoch

    def rows(self, first_step: int, stride: int) -> Generator[list[Padded], None, None]:
        """Yield this device's rows for `first_step` and for every `stride`th step after it.

        Each step's rows come as a list of pieces. An epoch's last step may have fewer rows than the others.
        """
        threads = ThreadPoolExecutor(self.folder.readers, "packline-reader")
        wanted_rows = self._wanted_rows(first_step, stride)
        kept = KeptFields(self.folder, self.split.files, self.keep)
        later = (each for wanted in wanted_rows for each in self._stretches(*wanted, kept, threads))
        queue: deque[RowBuffer] = deque()
        try:
            for step in itertools.count(first_step, stride):
                left = self.split.tally.rows - step % self.steps_per_epoch * self.batch_size
                wanted, pieces = len(range(self.slots.start, min(self.slots.stop, left))), []
                while wanted:
                    queue = queue or deque([next(later)])
                    pieces.append(queue[0].take(wanted))
                    wanted -= pieces[-1].size
                    if not queue[0].left:
                        queue.popleft()
                while self._runs_low(queue) and (stretch := next(later, None)):
                    queue.append(stretch)
                yield pieces
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _runs_low(self, queue: deque[RowBuffer]) -> bool:
        """Whether to start reading another stretch ahead.

        If the queue holds one large stretch, this waits for that stretch's second batch. By then the caller
        has released the previous stretch's memory.
        """
        batch = len(self.slots)
        enough = max(batch, queue[0].size - batch) if len(queue) == 1 else batch
        return len(queue) < _MOST_STRETCHES and sum(each.left for each in queue) < enough

    def _wanted_rows(self, first_step: int, stride: int) -> Iterator[tuple[Window, Ints]]:
        """Yield each window, with the positions in it of the rows that this device needs for these steps."""
        size, per_epoch = self.batch_size, self.steps_per_epoch
        first_epoch = first_step // per_epoch
        for epoch in itertools.count(first_epoch) if self.epochs is None else range(first_epoch, self.epochs):
            shuffle = None if self.seed is None else f"reader {self.seed} epoch {epoch}"
            skipped = first_step - epoch * per_epoch  # negative after the first epoch
            for window in windows(self.folder, self.split.files, shuffle, skipped * size):
                steps, slots = np.divmod(window.first + np.arange(len(window.row_numbers)), size)
                wanted = (skipped <= steps) & (steps < per_epoch) & ((steps - skipped) % stride == 0)
                wanted &= (self.slots.start <= slots) & (slots < self.slots.stop)
                yield window, np.flatnonzero(wanted)

    def _stretches(
        self, window: Window, places: Ints, kept: KeptFields, threads: Executor
    ) -> Iterator[RowBuffer]:
        file_format, spec = self.layout.file_format, self.layout.file_spec

        def decode(number: int) -> dict[str, Column]:
            file, block, first_row = window.blocks[number]
            columns = file_format.decode(fetch(self.folder, file, block), block.rows, spec)
            return columns | kept.of_rows(file, first_row, block.rows)

        count = math.ceil(len(places) / max(1, STRETCH_BYTES // (4 * spec.row_values))) or 1
        once = cache(decode) if count > 1 else decode  # several stretches may need the same block
        for some in np.array_split(places, count):
            rows = window._replace(
                block_numbers=window.block_numbers[some], row_numbers=window.row_numbers[some]
            )
            yield RowBuffer(self.columns, rows, once, threads)
