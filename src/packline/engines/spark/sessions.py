"""Start, watch and stop a SparkSession, classic or Connect. Only this module knows how the two differ."""

import os
import re
import shutil
import signal
import socket
import sys
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from packline.engines import process
from packline.engines.base import Progress
from packline.engines.spark import versions
from packline.errors import RecipeError, TransientError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Row, SparkSession

_ANY_SESSION = {"spark.sql.execution.arrow.pyspark.validateSchema.enabled": "true"}
_CLASSIC = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    # Spark would log each failed task with a stack trace, and perhaps a secret. packline's own error says why
    # a job failed.
    "spark.log.level": "FATAL",
    "spark.sql.execution.arrow.pyspark.enabled": "true",  # the tasks then reach the JVM faster
    "spark.executorEnv.TOKENIZERS_PARALLELISM": "false",
}
_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
_FEW_CORES = 4  # with this many cores or fewer, the JVM's optimizing compiler costs more time than it saves
_CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"


@dataclass(frozen=True)
class Settings:
    name: str = "packline"
    master: str | None = field(default=None, repr=False)
    workers: int | None = None
    conf: Mapping[str, object] = field(default_factory=dict, repr=False)

    @property
    def remote(self) -> str | None:
        """The address of a Spark Connect server, if the work goes to one."""
        named = self.master or self.conf.get("spark.remote") or self.conf.get("spark.master")
        address = str(named or os.environ.get("SPARK_REMOTE"))
        return address if address.startswith("sc://") else None


def require_spark(
    settings: Settings,
    user: str = "The spark engine",
    otherwise: str = ", or set engine.kind to local",
) -> None:
    """Raise `RecipeError` if Spark can't start here because a package or Java is missing or too old."""
    is_remote = _CONNECT_MODE in os.environ or bool(settings.remote)
    # The `spark` extra installs the newest PySpark, which would hide the PySpark of a cluster.
    if not find_spec("pyspark"):
        raise RecipeError(
            f"{user} needs PySpark. On a cluster, use the cluster's own: put $SPARK_HOME/python and "
            "$SPARK_HOME/python/lib/py4j-*.zip on PYTHONPATH, and don't install another. On a machine "
            f"without Spark, install packline with its `spark` extra{otherwise}."
        )
    versions.require_client()
    if not find_spec("pandas"):
        raise RecipeError(f"{user} needs pandas. Install packline with its `cluster` extra{otherwise}.")
    if is_remote and not all(map(find_spec, ["grpc", "grpc_status"])):
        raise RecipeError(
            f"{user} needs gRPC for Spark Connect. Install grpcio-status and zstandard{otherwise}."
        )
    home = os.environ.get("JAVA_HOME")
    if not is_remote and not shutil.which(os.path.join(home, "bin", "java") if home else "java"):
        raise RecipeError(
            f"{user} needs Java 17 or later, on the PATH or in JAVA_HOME. Install it{otherwise}."
        )


def is_connect(spark: "SparkSession") -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def is_local(spark: "SparkSession") -> bool:
    """Whether the executors are known to share this machine."""
    return not is_connect(spark) and bool(re.fullmatch(r"local(\[.*\])?", str(spark.sparkContext.master)))


def open_session(settings: Settings) -> tuple["SparkSession", bool]:
    """Return a session, and whether packline started it and so must stop it.

    If the caller has a session already, that session is used with its settings unchanged.
    """
    from pyspark.sql import SparkSession

    if session := SparkSession.getActiveSession():
        return session, False
    conf = {
        key: str(each).lower() if type(each) is bool else str(each) for key, each in settings.conf.items()
    }
    if remote := settings.remote:
        return _connect(settings.name, remote, _ANY_SESSION | conf), True
    if session := _inactive_session():
        return session, False
    return _start(settings, conf), True


def _inactive_session() -> "SparkSession | None":
    """Return the caller's session, if this process has one that is not active in this thread.

    A session is active only in the thread that made it, and only until a Ctrl-C.
    """
    import pyspark
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    if _CONNECT_MODE in os.environ:
        with suppress(PySparkException):
            return SparkSession.active()
    elif pyspark.SparkContext._active_spark_context:  # the context may have no session yet
        return SparkSession.builder.getOrCreate()
    return None


def _start(settings: Settings, given: dict[str, str]) -> "SparkSession":
    from pyspark.sql import SparkSession

    versions.require_matching_home()
    # Otherwise workers run the first python3 on the PATH, which may lack packline.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    conf = _ANY_SESSION | _CLASSIC
    master = settings.master or given.get("spark.master", "")
    # PYSPARK_GATEWAY_PORT is set under spark-submit, which has chosen the master already.
    if not master and "PYSPARK_GATEWAY_PORT" not in os.environ:
        master = f"local[{settings.workers or '*'}]"
    if master.startswith("spark://"):
        _require_listener(master)
    if re.match(r"local|spark://(127\.0\.0\.1|localhost):", master):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        conf |= _LOOPBACK
    if master.startswith("local") and process.is_ours:
        conf |= _tuned_for_one_machine()
    conf |= given | ({"spark.master": master} if master else {})
    on_interrupt = signal.getsignal(signal.SIGINT)
    session = SparkSession.builder.appName(settings.name).config(map=dict(conf)).getOrCreate()
    if on_interrupt is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, on_interrupt)  # Spark's own handler outlives its session
    return session


def _tuned_for_one_machine() -> dict[str, str]:
    """Tune the JVM's options for a local Spark, and return the Spark settings to add.

    Don't use this in a caller's process: the JVM would outlive the run, and serve the caller's own jobs.
    """
    if process.usable_cores() <= _FEW_CORES:
        os.environ["SPARK_SUBMIT_OPTS"] = f"-XX:TieredStopAtLevel=1 {os.environ.get('SPARK_SUBMIT_OPTS', '')}"
    # Another Python may lack packline, and only a task, not the daemon, could report that clearly.
    if os.environ["PYSPARK_PYTHON"] != sys.executable:
        return {}
    return {"spark.python.daemon.module": "packline.engines.spark_daemon"}


def _require_listener(master: str) -> None:
    """Fail early if no Spark master answers. Spark would try for a minute, and not say why it gave up."""
    for address in master.removeprefix("spark://").split(","):
        host, _, port = address.rstrip("/").rpartition(":")
        with suppress(OSError, ValueError, OverflowError):
            return socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    raise TransientError(f"No Spark master answers at {master}. Check engine.master, and that it is running.")


def _connect(name: str, remote: str, conf: dict[str, str]) -> Any:
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    _require_server(remote)
    with warnings.catch_warnings(action="ignore"):
        session = SparkSession.builder.remote(remote).create()
        try:
            _ = session.version
        except PySparkException as error:
            session.release_session_on_close = False  # type: ignore[attr-defined]
            close_session(session)
            code = re.search(r"StatusCode\.(\w+)", str(error))
            raise _no_session(remote, code[1] if code else type(error).__name__) from None
    for key, value in {"spark.app.name": name, **conf}.items():
        with suppress(PySparkException):  # some settings are fixed when the server starts
            session.conf.set(key, value)
    return session


def _require_server(remote: str) -> None:
    """Fail early if no Connect server answers.

    PySpark tries a request for ten minutes, which suits a job but not a mistyped address.
    """
    import grpc  # type: ignore[import-untyped]
    from pyspark.errors import PySparkException
    from pyspark.sql.connect.client import SparkConnectClient

    try:
        client = SparkConnectClient(remote)
    except (ValueError, PySparkException):  # its message would quote the token
        raise RecipeError(
            "Spark Connect's address is not valid. Write it like sc://HOST:PORT/;token=…"
        ) from None
    try:
        client._channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
    except grpc.RpcError as error:  # any other error is an answer, since Spark has no such method
        if error.code() == grpc.StatusCode.UNAVAILABLE:
            raise _no_session(remote, error.code().name) from None
    finally:
        client.close()


def _no_session(remote: str, reason: str) -> TransientError:
    return TransientError(
        f"The Spark Connect server at {re.split('[;?]', remote)[0]} did not take a session ({reason}). Check "
        "the address and the token, and that it is running."
    )


def close_session(spark: "SparkSession") -> None:
    spark.stop()
    if is_connect(spark):
        os.environ.pop(_CONNECT_MODE, None)  # otherwise this process could never start a classic session


@dataclass(frozen=True)
class Job:
    spark: "SparkSession"
    progress: Progress

    def collect(self, frame: "DataFrame", earlier_tasks: int) -> list["Row"]:
        """Compute the frame's rows. `earlier_tasks` counts the tasks before the frame's last shuffle."""
        from pyspark.sql import functions

        if not is_connect(self.spark):
            return frame.collect()
        # A Connect server before Spark 4 reports no progress. But every server computes all the partitions in
        # one job, and sends them in order as they are done.
        rows = []
        for row in frame.withColumn("partition", functions.spark_partition_id()).toLocalIterator():
            rows.append(row)
            self.progress.update(earlier_tasks + row.partition + 1)
        return rows


@contextmanager
def watched(spark: "SparkSession", label: str, tasks: int | None) -> Iterator[Job]:
    """Report the progress of the jobs that the block starts, and cancel them if it fails."""
    tag, progress = f"packline-{uuid.uuid4().hex}", Progress(label, tasks)
    with _watched_connect(spark, tag) if is_connect(spark) else _watched_classic(spark, tag, progress):
        yield Job(spark, progress)


@contextmanager
def _watched_classic(spark: "SparkSession", tag: str, progress: Progress) -> Iterator[None]:
    context, stop = spark.sparkContext, threading.Event()

    def watch() -> None:
        tracker = context.statusTracker()
        done: dict[int, int] = {}
        with suppress(Exception):  # a JVM that dies is reported by the job itself
            while not stop.wait(1):
                for stage in {*tracker.getActiveStageIds(), *done}:
                    if info := tracker.getStageInfo(stage):
                        done[stage] = info.numCompletedTasks
                progress.update(sum(done.values()))
            # If the block succeeded, no job is left to cancel. This thread does the cancelling because Ctrl-C
            # breaks the other thread's connection to the JVM.
            context.cancelJobsWithTag(tag)

    watcher = threading.Thread(target=watch, daemon=True)
    context.addJobTag(tag)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()
        with suppress(Exception):
            context.removeJobTag(tag)


@contextmanager
def _watched_connect(spark: Any, tag: str) -> Iterator[None]:
    spark.addTag(tag)
    try:
        yield
    except (KeyboardInterrupt, SystemExit):  # otherwise the server would go on with the job after we exit
        spark.interruptTag(tag)
        raise
    finally:
        spark.removeTag(tag)
