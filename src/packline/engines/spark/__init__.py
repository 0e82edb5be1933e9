"""The Spark engine. It uses only the DataFrame API of Spark 3.5, so that it also works over Spark Connect."""

import logging
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from packline.engines.base import Parcel, R, T, U
from packline.engines.spark import executor, sessions, versions
from packline.engines.spark.error_messages import explained
from packline.engines.spark.executor_checks import SharedPlace, compare_libraries, inspect_executor
from packline.engines.spark.partitioning import repartition_by_number
from packline.plugin_registry import Plugin, code_digest

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

log = logging.getLogger("packline")

# A shuffle has a block for each pair of partitions, and the driver tracks them all. With more tasks than
# this, a partition runs several tasks.
MAX_PARTITIONS = 5000
_TASKS_AT_ONCE = 16

_PATIENCE_SECONDS = 45


class SparkEngine:
    def __init__(
        self, settings: sessions.Settings, needs: Sequence[SharedPlace] = (), plugins: Sequence[Plugin] = ()
    ) -> None:
        self._settings, self._needs, self._plugins = settings, tuple(needs), tuple(plugins)
        self._session: SparkSession | None = None
        self._ours = self._checked = False

    @classmethod
    def of(cls, session: "SparkSession", needs: Sequence[SharedPlace] = ()) -> "SparkEngine":
        engine = cls(sessions.Settings(), needs)
        engine._session = session
        return engine

    @cached_property
    def is_one_machine(self) -> bool:
        with self.job("starting") as job:
            return sessions.is_local(job.spark)

    def map(self, label: str, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        if not tasks:
            return []
        partitions = self._partitions(tasks)
        with self.job(label, partitions) as job:
            spread = _by_target(_frame(job.spark, tasks), partitions)
            return _results(job, self._apply(spread, executor.run_tasks, function))

    def exchange(
        self,
        label: str,
        send: Callable[[T], Iterable[Parcel]],
        senders: Sequence[T],
        receive: Callable[[U, list[bytes]], R],
        receivers: Sequence[U],
    ) -> list[R]:
        sending, receiving = self._partitions(senders), self._partitions(receivers)
        with self.job(label, sending + receiving) as job:
            parcels = self._apply(_by_target(_frame(job.spark, senders), sending), executor.run_senders, send)
            # Each receiver's task is shuffled with its parcels, so it runs even if it gets no parcels.
            rows = _by_target(parcels.union(_frame(job.spark, receivers)), receiving)
            if len(receivers) > receiving:
                rows = rows.sortWithinPartitions("target")
            return _results(job, self._apply(rows, executor.run_receivers, receive), earlier_tasks=sending)

    def _partitions(self, tasks: Sequence[Any]) -> int:
        """A partition costs Spark about as much as a small task. So on one machine, each runs several."""
        most = MAX_PARTITIONS
        if self.is_one_machine and self._session:
            most = min(
                most, max(2 * self._session.sparkContext.defaultParallelism, len(tasks) // _TASKS_AT_ONCE)
            )
        return max(1, min(len(tasks), most))

    def map_partitions(
        self,
        label: str,
        function: Callable[[Iterable[pa.RecordBatch]], R],
        frame: "DataFrame",
        tasks: int | None = None,
    ) -> list[R]:
        """Call `function` on each partition that has rows, and return the results in order."""
        with self.job(label, tasks) as job:
            return _results(job, self._apply(frame, executor.run_partition, function))

    def _apply(self, frame: "DataFrame", runner: executor.Runner, function: Any) -> "DataFrame":
        # Executors come and go, so each task checks its own executor. Only some tasks need the sources.
        work = pickle.dumps(([need for need in self._needs if need.writes], self._plugins, runner, function))
        return frame.mapInArrow(partial(executor.enter, code_digest("packline"), work), executor.COLUMNS)

    @contextmanager
    def job(
        self, label: str, tasks: int | None = None, secrets: Mapping[str, Any] = {}
    ) -> Iterator[sessions.Job]:
        """Open the session, show the job's progress, and turn Spark's errors into packline's."""
        versions.require_client()  # first, since an old PySpark lacks even the classes of its errors
        with explained(label, {**self._settings.conf, **secrets}):
            if self._session is None:
                self._session, self._ours = sessions.open_session(self._settings)
            if not self._checked:
                versions.require_cluster(self._session)
                self._check_executors(self._session)
                self._checked = True
            with sessions.watched(self._session, label, tasks) as job:
                yield job

    def _check_executors(self, spark: "SparkSession") -> None:
        if sessions.is_local(spark):
            return
        reminder = threading.Timer(
            _PATIENCE_SECONDS,
            log.warning,
            ["No executor has answered yet. Check that the cluster has free cores and memory."],
        )
        reminder.start()
        try:
            with sessions.watched(spark, "checking the executors", None) as job:
                on_every_core = spark.range(100_000)
                inspect = partial(inspect_executor, self._needs)
                compare_libraries(_results(job, self._apply(on_every_core, executor.run_partition, inspect)))
        finally:
            reminder.cancel()

    def close(self) -> None:
        if self._session is not None and self._ours:
            sessions.close_session(self._session)
        self._session = None


def _frame(spark: "SparkSession", tasks: Sequence[Any]) -> "DataFrame":
    """Put the tasks in a DataFrame. In a closure, the whole list would be sent with every task."""
    rows = [(number, executor.TASK, 0, pickle.dumps(task)) for number, task in enumerate(tasks)]
    table = pa.Table.from_batches([executor.batch_of(rows)] if rows else [], executor.SCHEMA)
    # Spark 3.5 takes no Arrow table, and a list would first pass through a Python worker on every core.
    return spark.createDataFrame(table.to_pandas(use_threads=False), executor.COLUMNS)


def _by_target(rows: "DataFrame", partitions: int) -> "DataFrame":
    return repartition_by_number(rows, partitions, rows["target"])


def _results(job: sessions.Job, frame: "DataFrame", earlier_tasks: int = 0) -> list[Any]:
    rows = job.collect(frame, earlier_tasks)
    return [pickle.loads(row.content) for row in sorted(rows, key=lambda row: row.target)]
