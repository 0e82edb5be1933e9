"""A reader as a torch `DataLoader`. Only this module imports torch."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, get_worker_info

from packline.errors import ArgumentError
from packline.loading.batches import Batches
from packline.loading.progress import Progress

_DECIDED = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "in_order")


class Loader(DataLoader):  # type: ignore[misc]
    """Its items are whole batches, and its indices are steps. So workers hold no place of their own."""

    def __init__(self, batches: Batches, progress: Progress, **options: Any) -> None:
        for name in _DECIDED:
            if name in options:
                raise ArgumentError(
                    f"The reader decides what is in each batch, and the order. Leave {name} out."
                )
        super().__init__(_Steps(batches), batch_size=None, sampler=progress, **options)
        self._progress = progress

    def __iter__(self) -> Iterator[Any]:
        return self._progress.counted(super().__iter__)

    def state_dict(self) -> dict[str, Any]:
        return self._progress.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._progress.load(state)


class _Steps:
    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def __getitem__(self, step: int) -> dict[str, Any]:
        worker = get_worker_info()  # workers get the steps in turn
        batch = self._batches.at(step, worker.num_workers if worker else 1)
        return {name: column.astype(np.int64) for name, column in batch.items()}  # as torch's losses need
