"""The local engine: worker processes on this machine, shared by all stages."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from packline.engines import cgroups
from packline.engines.base import Parcel, Progress, R, T, U
from packline.engines.process import usable_cores
from packline.engines.spill import receive_from_files, send_to_file
from packline.engines.worker import Worker
from packline.errors import TransientError

# With the default shard sizes, a worker's peak is about 350 MB with a vocabulary of 49,000 tokens, and 850 MB
# with one of 131,000. The driver's is about half as much.
_WORKER_BYTES, _DRIVER_BYTES = 1_000_000_000, 500_000_000


def default_workers() -> int:
    """One worker for each usable core, or as many as fit in a container's memory limit if that is fewer."""
    cores, limit = usable_cores(), cgroups.memory_limit()
    return cores if limit is None else max(1, min(cores, (limit - _DRIVER_BYTES) // _WORKER_BYTES))


class LocalEngine:
    """Runs tasks in worker processes on this machine.

    `scratch` is a folder for shuffle files. The engine creates and deletes it, so nothing else may use it.
    With `fork`, the workers are copies of this process, which is safe only if no foreign code has run in it.
    """

    is_one_machine = True

    def __init__(self, workers: int | None, scratch: Path, *, fork: bool = False) -> None:
        self._size = workers or default_workers()
        self._scratch, self._fork = scratch, fork
        self._workers: dict[Connection, Worker] = {}

    def map(self, label: str, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        progress = Progress(label, len(tasks))
        if min(self._size, len(tasks)) > 1 or self._workers:
            return self._map_on_workers(label, function, tasks, progress)
        results: list[R] = []  # run in this process, since a single worker would only add start-up time
        for task in tasks:
            results.append(function(task))
            progress.update(len(results))
        return results

    def _map_on_workers(
        self, label: str, function: Callable[[T], R], tasks: Sequence[T], progress: Progress
    ) -> list[R]:
        while len(self._workers) < min(self._size, len(tasks)):
            started = Worker(fork=self._fork)
            self._workers[started.connection] = started
        waiting = iter(enumerate(tasks))
        running: dict[Connection, int] = {}
        results: dict[int, R] = {}
        idle = list(self._workers)
        try:
            while len(results) < len(tasks):
                for worker, (index, task) in zip(idle, waiting, strict=False):
                    running[worker] = index
                    _send(worker, (label, function, task))
                ready = wait(list(running), timeout=1)
                idle = [worker for worker in running if worker in ready]
                for worker in idle:
                    results[running.pop(worker)] = _receive(worker)
                progress.update(len(results))
        except BaseException:
            self.close()
            raise
        return [results[index] for index in range(len(tasks))]

    def exchange(
        self,
        label: str,
        send: Callable[[T], Iterable[Parcel]],
        senders: Sequence[T],
        receive: Callable[[U, list[bytes]], R],
        receivers: Sequence[U],
    ) -> list[R]:
        folder = self._scratch
        shutil.rmtree(folder, ignore_errors=True)  # a killed attempt may have left files here
        folder.mkdir(parents=True)
        try:
            self.map(f"{label} (shuffle)", partial(send_to_file, folder, send), list(enumerate(senders)))
            gather = partial(receive_from_files, folder, len(senders), receive)
            return self.map(label, gather, list(enumerate(receivers)))
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
        for worker in self._workers.values():
            worker.close()
        self._workers = {}


def _send(worker: Connection, call: Any) -> None:
    try:
        worker.send(call)
    except OSError:
        raise _lost_worker() from None


def _receive(worker: Connection) -> Any:
    try:
        result, error = worker.recv()
    except (EOFError, OSError):
        raise _lost_worker() from None
    if error:
        raise error
    return result


def _lost_worker() -> TransientError:
    return TransientError(
        "A worker process ended in the middle of a task. If it printed nothing, it was probably killed for "
        "lack of memory: lower engine.workers or the sizes under `shards`. A rerun keeps the finished work."
    )
