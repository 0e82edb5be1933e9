"""A reader as a torch `DataLoader`."""

import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, get_worker_info

from packline.errors import ArgumentError, PacklineError
from packline.loading.batches import Batches
from packline.loading.progress import ReaderProgress

# `DataLoader` options that would change the batches or their order, each with its one harmless value.
_FIXED_OPTIONS = {
    "batch_size": None,
    "shuffle": False,
    "sampler": None,
    "batch_sampler": None,
    "drop_last": False,
    "in_order": True,
}


class Loader(DataLoader):  # type: ignore[misc]
    """A `DataLoader` whose indices are steps and whose items are whole batches.

    The workers therefore have no position of their own to save.
    """

    def __init__(self, batches: Batches, progress: ReaderProgress, **options: Any) -> None:
        for name, harmless in _FIXED_OPTIONS.items():
            if options.pop(name, harmless) is not harmless:
                raise ArgumentError(
                    f"The reader decides what is in each batch, and the order. Leave {name} out."
                )
        super().__init__(_Steps(batches), batch_size=None, sampler=progress, **options)
        self._progress = progress

    def __iter__(self) -> Iterator[Any]:
        return self._progress.counted(self._batches_left)

    def _batches_left(self) -> Iterator[Any]:
        try:
            yield from super().__iter__()
        except PacklineError as error:
            # Otherwise the traceback's frames would keep the workers alive during a retry.
            traceback.clear_frames(error.__traceback__)
            if self.num_workers:  # torch puts a worker's whole traceback in one string
                error.args = tuple(line for each in error.args for line in each.split("\n"))
            raise

    def state_dict(self) -> dict[str, Any]:
        return self._progress.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._progress.load(state)


class _Steps:
    def __init__(self, batches: Batches) -> None:
        self._batches = batches

    def __len__(self) -> int:
        raise TypeError(
            "A reader's loader has no dataset to measure or shard. It is already this rank's share, so loop "
            "over it as it is, without Accelerate's prepare."
        )

    def __getitem__(self, step: int) -> dict[str, Any]:
        worker = get_worker_info()  # workers get the steps in turn
        batch = self._batches.at(step, worker.num_workers if worker else 1)
        # torch's losses need int64. A plugin's column of floats stays as it is.
        return {
            name: each.astype(np.int64 if each.dtype.kind == "i" else each.dtype)
            for name, each in batch.items()
        }
