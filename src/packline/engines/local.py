"""The local engine: worker processes on this machine, shared by all stages."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

from packline.engines import cgroups
from packline.engines.base import Parcel, Progress, R, T, U
from packline.engines.process import usable_cores
from packline.engines.spill import receive_from_files, send_to_file
from packline.errors import TransientError

# Each worker gets one core, so libraries must not start a thread for every core.
_ONE_THREAD = {"TOKENIZERS_PARALLELISM": "false", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# With the default shard sizes, a worker's peak is about 350 MB with a vocabulary of 49,000 tokens, and 850 MB
# with one of 131,000. The driver's is about half as much.
_WORKER_BYTES, _DRIVER_BYTES = 1_000_000_000, 500_000_000


def default_workers() -> int:
    """One worker for each usable core, or as many as fit in a container's memory limit if that is fewer."""
    cores, limit = usable_cores(), cgroups.memory_limit()
    return cores if limit is None else max(1, min(cores, (limit - _DRIVER_BYTES) // _WORKER_BYTES))


class LocalEngine:
    """Runs tasks in worker processes on this machine.

    The workers are plain subprocesses. Workers from multiprocessing would import the caller's script again,
    which runs an unguarded `packline.run(...)` twice and breaks inside an Airflow task.

    `scratch` is a folder for shuffle files. The engine creates and deletes it, so nothing else may use it.
    """

    def __init__(self, workers: int | None, scratch: Path) -> None:
        self._size = workers or default_workers()
        self._scratch = scratch
        self._workers: dict[Connection, subprocess.Popen[bytes]] = {}

    def map(self, label: str, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        progress = Progress(label, len(tasks))
        if min(self._size, len(tasks)) > 1 or self._workers:
            return self._map_on_workers(function, tasks, progress)
        results: list[R] = []  # run in this process, since a single worker would only add start-up time
        for task in tasks:
            results.append(function(task))
            progress.update(len(results))
        return results

    def _map_on_workers(self, function: Callable[[T], R], tasks: Sequence[T], progress: Progress) -> list[R]:
        while len(self._workers) < min(self._size, len(tasks)):
            self._start_worker()
        waiting = iter(enumerate(tasks))
        running: dict[Connection, int] = {}
        results: dict[int, R] = {}
        idle = list(self._workers)
        try:
            while len(results) < len(tasks):
                for worker, (index, task) in zip(idle, waiting, strict=False):
                    running[worker] = index
                    _send(worker, (function, task))
                ready = wait(list(running), timeout=1)
                idle = [worker for worker in running if worker in ready]
                for worker in idle:
                    results[running.pop(worker)] = _receive(worker)
                progress.update(len(results))
        except BaseException:
            self.close()
            raise
        return [results[index] for index in range(len(tasks))]

    def _start_worker(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            self._workers[ours] = subprocess.Popen(
                [sys.executable, "-P", "-m", "packline.engines.worker", str(theirs.fileno())],
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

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
        for process in self._workers.values():
            process.kill()
        for connection, process in self._workers.items():
            process.communicate()
            connection.close()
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
