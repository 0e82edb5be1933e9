"""One device's rows, step by step. Threads fetch, check and decode its blocks a window ahead."""

import itertools
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from packline.loading.order import Window, windows
from packline.places import Place
from packline.records.layout import RecordLayout
from packline.store.blocks import ListedBlock, fetch
from packline.store.version import RecordFile, Split

# Memory views, since these are sliced for each row, and NumPy would take longer over that than over the copy.
Decoded = dict[str, tuple[memoryview, memoryview]]  # for each column, its values and its rows' offsets
Row = tuple[Decoded, int]


@dataclass(frozen=True)
class Feed:
    """A step is one global batch. Steps count from 0, through all the epochs."""

    folder: Place
    layout: RecordLayout
    split: Split
    batch_size: int
    seed: int | None
    epochs: int | None
    drop_last: bool
    slots: range  # this device's rows of each global batch

    @property
    def steps_per_epoch(self) -> int:
        whole, left_over = divmod(self.split.tally.rows, self.batch_size)
        return whole + bool(left_over and not self.drop_last)

    @property
    def steps(self) -> int | None:
        return self.epochs and self.epochs * self.steps_per_epoch

    def rows(self, first_step: int, stride: int) -> Generator[list[Row], None, None]:
        """For this step and every `stride`th after it. The last step of an epoch may lack some or all."""
        threads = ThreadPoolExecutor(self.folder.readers, "packline-reader")
        try:
            queues = (self._request(each, threads) for each in self._shares(first_step, stride))
            rows = _one_ahead(queues)
            for step in itertools.count(first_step, stride):
                left = self.split.tally.rows - step % self.steps_per_epoch * self.batch_size
                count = len(range(self.slots.start, min(self.slots.stop, left)))
                yield [(block.result(), row) for block, row in itertools.islice(rows, count)]
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _shares(self, first_step: int, stride: int) -> Iterator[Window]:
        """The windows, with only the rows that are wanted."""
        size, per_epoch = self.batch_size, self.steps_per_epoch
        first_epoch = first_step // per_epoch
        for epoch in itertools.count(first_epoch) if self.epochs is None else range(first_epoch, self.epochs):
            shuffle = None if self.seed is None else f"reader {self.seed} epoch {epoch}"
            skipped = first_step - epoch * per_epoch  # negative after the first epoch
            for window in windows(self.folder, self.split.files, shuffle, skipped * size):
                steps, slots = np.divmod(window.first + np.arange(len(window.row_numbers)), size)
                wanted = (skipped <= steps) & (steps < per_epoch) & ((steps - skipped) % stride == 0)
                wanted &= (self.slots.start <= slots) & (slots < self.slots.stop)
                yield window._replace(
                    block_numbers=window.block_numbers[wanted], row_numbers=window.row_numbers[wanted]
                )

    def _request(self, window: Window, threads: ThreadPoolExecutor) -> deque[tuple[Future[Decoded], int]]:
        """Its blocks, in the order in which they are needed."""
        numbers = window.block_numbers.tolist()
        blocks = {n: threads.submit(self._decode, *window.blocks[n]) for n in dict.fromkeys(numbers)}
        return deque(zip(map(blocks.__getitem__, numbers), window.row_numbers.tolist(), strict=True))

    def _decode(self, file: RecordFile, block: ListedBlock) -> Decoded:
        parts = fetch(self.folder, file, block)
        columns = self.layout.file_format.decode(parts, block.rows, self.layout.file_spec)
        return {name: (values.data, offsets.data) for name, (values, offsets) in columns.items()}


def _one_ahead(queues: Iterator[deque[tuple[Future[Decoded], int]]]) -> Iterator[tuple[Future[Decoded], int]]:
    """Each queue's rows, once the next has been requested. A block is freed when its last row has gone."""
    for queue, _ in itertools.pairwise(itertools.chain(queues, [deque()])):
        while queue:
            yield queue.popleft()
