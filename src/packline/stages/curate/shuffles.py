"""A chain of shuffles of Arrow batches. Each receiver's result waits in the store, not on the driver."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.engines.base import Engine, Parcel, T, U
from packline.model.values.arrays import Ints, joined
from packline.runs.run import Run
from packline.storage.base import scratch_name
from packline.store.shards import Shard, Store

Mail = Iterable[tuple[Ints, pa.RecordBatch]]  # batches, with the number of each row's receiver

_PARCEL_BYTES = 4 << 20


class StepResult(NamedTuple):
    """The batch that one receiver made in a step, which waits in the store for a later step."""

    store: Store
    shard: Shard  # its `records` are whatever the receiver counted

    def read(self) -> pa.RecordBatch:
        return next(self.store.batches(self.shard))


class ShuffleChain:
    """Runs shuffles and keeps their results until closed. After a crash, `packline gc` clears them."""

    def __init__(self, run: Run, engine: Engine) -> None:
        self._engine, self._steps = engine, count()
        self._scratch = Store(run.lease.in_store / scratch_name(), run.store.compression)
        # How many keys one task takes, so that it needs about as much memory as a group in pack.
        self.task_rows = max(1, run.recipe.shards.group_tokens // 4)

    def buckets_for(self, rows: int, most: int) -> int:
        return max(1, min(most, math.ceil(rows / self.task_rows)))

    def step(
        self,
        label: str,
        schema: pa.Schema,
        send: Callable[[T], Mail],
        senders: Sequence[T],
        receive: Callable[[U, pa.RecordBatch], tuple[pa.RecordBatch, int]],
        receivers: Mapping[int, U],
    ) -> list[StepResult]:
        """Run one shuffle, and return each receiver's result.

        `receivers` must be keyed by ascending number. `receive` returns a batch to store, and a count for the
        driver.
        """
        parcels = partial(_parcels, np.array(list(receivers)), send)
        keep = partial(_keep, self._scratch, f"step{next(self._steps)}", schema, receive)
        shards = self._engine.exchange(f"curate ({label})", parcels, senders, keep, list(receivers.items()))
        return [StepResult(self._scratch, shard) for shard in shards]

    def close(self) -> None:
        self._scratch.root.delete_folder()


def _parcels(numbers: Ints, send: Callable[[T], Mail], sender: T) -> Iterator[Parcel]:
    """Cut a sender's mail into parcels, each addressed by its receiver's position in `numbers`."""
    for receivers, batch in send(sender):
        order = np.argsort(receivers, kind="stable")
        positions, batch = numbers.searchsorted(receivers[order]), batch.take(order)
        rows = max(1, _PARCEL_BYTES * len(batch) // max(1, batch.nbytes))
        cuts = np.union1d(np.flatnonzero(np.diff(positions)) + 1, [*range(0, len(batch), rows), len(batch)])
        for start, stop in pairwise(cuts.tolist()):
            yield int(positions[start]), batch[start:stop].serialize().to_pybytes()


def _keep(
    scratch: Store,
    step: str,
    schema: pa.Schema,
    receive: Callable[[U, pa.RecordBatch], tuple[pa.RecordBatch, int]],
    receiver: tuple[int, U],
    parcels: list[bytes],
) -> Shard:
    number, task = receiver
    rows = joined([pa.ipc.read_record_batch(parcel, schema) for parcel in parcels], schema)
    parcels.clear()
    batch, counted = receive(task, rows)
    with scratch.writer(step, str(number), batch.schema) as writer:
        writer.write(batch)
        return writer.commit(counted)


def to_askers(bucket: StepResult) -> Mail:
    links = bucket.read()
    yield links["asker"].to_numpy(), links
