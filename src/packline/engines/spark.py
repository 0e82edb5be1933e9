"""The Spark engine: Spark's scheduler, retries and shuffle, through the DataFrame API."""

import os
import pickle
import re
import shutil
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from packline.engines.base import Failure, Parcel, Progress, R, T, U, attempt
from packline.errors import PacklineError, RecipeError, TransientError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Results and parcels travel in the same rows. Each result has its task's position as `target`.
_COLUMNS = "target int, sender long, sequence long, content binary"
_SCHEMA = pa.schema(
    [("target", pa.int32()), ("sender", pa.int64()), ("sequence", pa.int64()), ("content", pa.binary())]
)
_FAILED, _WAKE = -1, -2  # values of `sequence` for rows that are no parcels
_BATCH_BYTES = 8 << 20

_DEFAULTS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.sql.execution.arrow.pyspark.validateSchema.enabled": "true",
    "spark.executorEnv.TOKENIZERS_PARALLELISM": "false",
}
_SECRET_NAME = "(?i:secret|password|pwd|token|key|credential)"
_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}


def require_spark(user: str = "The spark engine", otherwise: str = ", or set engine.kind to local") -> None:
    """Refuse early if Spark can't start here."""
    if not (find_spec("pyspark") and find_spec("pandas")):
        raise RecipeError(
            f"{user} needs PySpark and pandas. Install packline with its `spark` extra{otherwise}."
        )
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(os.path.join(home, "bin", "java") if home else "java"):
        raise RecipeError(
            f"{user} needs Java 17 or later, on the PATH or in JAVA_HOME. Install it{otherwise}."
        )


class SparkEngine:
    def __init__(
        self, name: str, master: str | None, workers: int | None, conf: Mapping[str, object]
    ) -> None:
        self._name, self._master, self._workers = name, master, workers
        self._conf = {
            key: str(value).lower() if type(value) is bool else str(value) for key, value in conf.items()
        }
        self._session: SparkSession | None = None
        self._ours = False

    @classmethod
    def of(cls, session: "SparkSession") -> "SparkEngine":
        engine = cls("", None, None, {})
        engine._session = session
        return engine

    def is_local(self) -> bool:
        """Whether the executors are known to share this machine."""
        master = self._session.sparkContext.master if self._session else None
        return bool(re.fullmatch(r"local(\[.*\])?", master or ""))

    def map(self, label: str, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        if not tasks:
            return []
        with self.job(label, len(tasks)) as spark:
            run = partial(_run_tasks, function, [pickle.dumps(task) for task in tasks])
            return _collect(spark.range(len(tasks), numPartitions=len(tasks)).mapInArrow(run, _COLUMNS))

    def exchange(
        self,
        label: str,
        send: Callable[[T], Iterable[Parcel]],
        senders: Sequence[T],
        receive: Callable[[U, list[bytes]], R],
        receivers: Sequence[U],
    ) -> list[R]:
        with self.job(label, len(senders) + len(receivers)) as spark:
            scatter = partial(_run_senders, send, [pickle.dumps(task) for task in senders], len(receivers))
            gather = partial(_run_receiver, receive, [pickle.dumps(task) for task in receivers])
            return _collect(
                spark.range(len(senders), numPartitions=len(senders))
                .mapInArrow(scatter, _COLUMNS)
                .repartitionById(len(receivers), "target")
                .mapInArrow(gather, _COLUMNS)
            )

    def map_partitions(
        self,
        label: str,
        function: Callable[[Iterable[pa.RecordBatch]], R],
        frame: "DataFrame",
        tasks: int | None = None,
    ) -> list[R]:
        """The result for each partition that has rows, in order."""
        with self.job(label, tasks):
            return _collect(frame.mapInArrow(partial(_run_partition, function), _COLUMNS))

    @contextmanager
    def job(
        self, label: str, tasks: int | None = None, secrets: Mapping[str, Any] = {}
    ) -> Iterator["SparkSession"]:
        """Gives the session, shows the job's progress, and turns Spark's errors into ours."""
        from py4j.protocol import Py4JError  # type: ignore[import-untyped]
        from pyspark.errors import AnalysisException, PySparkException

        try:
            self._session = spark = self._session or self._start()
            with _watched(spark, label, tasks), _no_query_logs():
                yield spark
        except AnalysisException as error:
            # After its first line it quotes the query, which may hold a secret.
            said = self._hidden(re.split(r"\n|;|SQLSTATE", str(error).strip())[0], secrets)
            raise RecipeError(
                f"Spark refused it: {said}. Check the names, and the settings under `engine`."
            ) from None
        except (PySparkException, Py4JError) as error:
            raise TransientError(f"Spark failed in {label}: {self._cause(error, secrets)}") from None

    def _start(self) -> "SparkSession":
        from pyspark.sql import SparkSession

        if session := SparkSession.getActiveSession():  # the caller's: use it as it is, and leave it running
            return session
        # Otherwise workers run the first python3 on the PATH, which may lack packline.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        conf = dict(_DEFAULTS)
        master = self._master or self._conf.get("spark.master")
        if master is None and "PYSPARK_GATEWAY_PORT" not in os.environ:  # spark-submit has chosen one
            master = f"local[{self._workers or '*'}]"
        if master:
            conf["spark.master"] = master
        if master and master.startswith("local"):
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            conf |= _LOOPBACK
        on_interrupt = signal.getsignal(signal.SIGINT)
        session = SparkSession.builder.appName(self._name).config(map={**conf, **self._conf}).getOrCreate()
        if on_interrupt is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)  # Spark's own handler outlives its session
        self._ours = True
        return session

    def _cause(self, error: Exception, secrets: Mapping[str, Any]) -> str:
        """The lines of a Spark error that say something."""
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        named = [line for line in lines if re.search(r"(Error|Exception): ", line)]
        text = self._hidden(" ".join(dict.fromkeys(named[:1] + named[-1:] or lines[:1])), secrets)
        if "No module named" in text:
            return f"{text}. Install packline in the executors' Python, which PYSPARK_PYTHON names."
        return f"{text}. Check the settings under `engine`, and Spark's log."

    def _hidden(self, text: str, secrets: Mapping[str, Any]) -> str:
        """Without the values of settings that are named like a secret, or the passwords in a URL."""
        for key, value in {**self._conf, **secrets}.items():
            if value and re.search(_SECRET_NAME, key):
                text = text.replace(str(value), "***")
        text = re.sub(rf"({_SECRET_NAME}\w*=|://[^/@\s:]*:(?=\S*@))[^\s;&@]+", r"\1***", text)
        return text[:1000].rstrip(". ")

    def close(self) -> None:
        if self._session is not None and self._ours:
            self._session.stop()
        self._session = None


@contextmanager
def _no_query_logs() -> Iterator[None]:
    """PySpark logs a failed query with its plan and its arguments, which may hold secrets."""
    from pyspark.logger import PySparkLogger

    loggers = [PySparkLogger.getLogger(f"{kind}QueryContextLogger") for kind in ("SQL", "DataFrame")]
    with ExitStack() as restore:
        for logger in loggers:
            restore.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        yield


@contextmanager
def _watched(spark: "SparkSession", label: str, tasks: int | None) -> Iterator[None]:
    """Report the progress of the jobs that the block starts, and cancel them if it fails."""
    context, tag = spark.sparkContext, f"packline-{uuid.uuid4().hex}"
    progress, stop = Progress(label, tasks), threading.Event()

    def watch() -> None:
        tracker = context.statusTracker()
        done: dict[int, int] = {}
        while not stop.wait(1):
            for stage in {*tracker.getActiveStageIds(), *done}:
                if info := tracker.getStageInfo(stage):
                    done[stage] = info.numCompletedTasks
            progress.update(sum(done.values()))

    watcher = threading.Thread(target=watch, daemon=True)
    context.addJobTag(tag)
    watcher.start()
    try:
        yield
    except BaseException:
        context.cancelJobsWithTag(tag)
        raise
    finally:
        stop.set()
        watcher.join()
        context.removeJobTag(tag)


def _collect(frame: "DataFrame") -> list[Any]:
    results = [pickle.loads(row.content) for row in sorted(frame.collect(), key=lambda row: row.target)]
    for result in results:
        if isinstance(result, Failure):
            raise result.error
    return results


# The rest runs on executors.


def _batch(rows: list[tuple[int, int, int, bytes]]) -> pa.RecordBatch:
    return pa.record_batch(list(map(list, zip(*rows, strict=True))), schema=_SCHEMA)


def _numbers(batches: Iterable[pa.RecordBatch]) -> Iterator[int]:
    return (number for batch in batches for number in batch["id"].to_pylist())


def _run_tasks(
    function: Callable[[T], R], tasks: list[bytes], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for number in _numbers(batches):
        yield _batch([(number, 0, 0, pickle.dumps(attempt(function, pickle.loads(tasks[number]))))])


def _run_partition(
    function: Callable[[Iterable[pa.RecordBatch]], R], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    yield _batch([(_partition_number(), 0, 0, pickle.dumps(attempt(function, batches)))])


def _partition_number() -> int:
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def _run_senders(
    send: Callable[[T], Iterable[Parcel]],
    tasks: list[bytes],
    receivers: int,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for number in _numbers(batches):
        # Spark skips an empty partition, but a receiver must run even if it gets no parcel.
        rows, size = [(receiver, 0, _WAKE, b"") for receiver in range(receivers) if number == 0], 0
        try:
            for sequence, (receiver, content) in enumerate(send(pickle.loads(tasks[number]))):
                rows.append((receiver, number, sequence, content))
                size += len(content)
                if size >= _BATCH_BYTES:
                    yield _batch(rows)
                    rows, size = [], 0
        except PacklineError as error:
            # Every receiver is told, so that none commits a result without this sender's parcels.
            rows = [
                (receiver, number, _FAILED, pickle.dumps(Failure(error))) for receiver in range(receivers)
            ]
        if rows:
            yield _batch(rows)


def _run_receiver(
    receive: Callable[[U, list[bytes]], R], tasks: list[bytes], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    number = _partition_number()
    rows = sorted(row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
    assert all(row[0] == number for row in rows)
    result = next((content for _, _, sequence, content in rows if sequence == _FAILED), None)
    if result is None:
        parcels = [content for _, _, sequence, content in rows if sequence != _WAKE]
        del rows
        result = pickle.dumps(attempt(receive, pickle.loads(tasks[number]), parcels))
    yield _batch([(number, 0, 0, result)])
