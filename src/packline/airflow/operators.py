"""Each operator runs one stage in a child process, and returns a small dict for the next through XCom."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import Any, ClassVar

import psutil
from airflow.sdk import BaseHook, BaseOperator
from airflow.sdk.exceptions import AirflowException, AirflowFailException

_SECONDS_TO_STOP = 3  # Airflow itself kills a task after five


class _StageOperator(BaseOperator):
    template_fields: Sequence[str] = ("overrides", "spark_conn_id")
    stage: ClassVar[str]
    overrides: Mapping[str, Any] | None
    spark_conn_id: str | None
    _child: subprocess.Popen[str] | None = None

    def _run_stage(self, **request: Any) -> dict[str, Any]:
        request |= {"stage": self.stage, "overrides": {**(self.overrides or {}), **self._spark_settings()}}
        with tempfile.TemporaryDirectory() as scratch:
            reply_file = Path(scratch) / "reply.json"
            # It stays in the task's process group, which is what Airflow signals.
            with subprocess.Popen(
                [sys.executable, "-P", "-m", "packline.cli.stage", reply_file],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            ) as child:
                self._child = child
                assert child.stdin and child.stdout
                try:
                    with child.stdin:
                        json.dump(request, child.stdin, default=str)
                    for line in child.stdout:
                        self.log.info("%s", line.rstrip())
                    child.wait()
                finally:
                    self.on_kill()  # a timeout raises here, and would otherwise leave the work running
                    self._child = None
            if not reply_file.exists():
                raise AirflowException(
                    f"The {self.stage} stage ended with status {child.returncode}. See the log."
                )
            reply = json.loads(reply_file.read_text())
        if failure := reply.get("failure"):
            raise (AirflowException if failure["retry"] else AirflowFailException)(failure["message"])
        return dict(reply["handoff"])

    def _spark_settings(self) -> dict[str, Any]:
        """The connection's host and port are the master, and its extras that start with `spark.` are conf."""
        if not self.spark_conn_id:
            return {}
        connection = BaseHook.get_connection(self.spark_conn_id)
        extras = connection.extra_dejson.items()
        settings = {f"engine.conf.{key}": value for key, value in extras if key.startswith("spark.")}
        if host := connection.host:
            scheme = "spark://" if connection.port and "://" not in host else ""
            settings["engine.master"] = f"{scheme}{host}:{connection.port}" if connection.port else host
        return settings

    def on_kill(self) -> None:
        if self._child is None or self._child.poll() is not None:
            return
        family: list[psutil.Process] = []
        with suppress(psutil.NoSuchProcess):
            child = psutil.Process(self._child.pid)
            family = [child, *child.children(recursive=True)]
            child.terminate()  # only the child can cancel a job on a Spark Connect server
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while child.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.05)
            family += child.children(recursive=True)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class ExportOperator(_StageOperator):
    """Freeze a recipe, and read its sources into the store.

    `recipe` is the path of a YAML file; a relative one starts at the DAG file's folder. `overrides` replaces
    its keys, as in `{"pack.length": 4096}`. Unless one of them names an engine, the stages run on Spark.
    """

    template_fields: Sequence[str] = ("recipe", *_StageOperator.template_fields)
    stage = "export"

    def __init__(
        self,
        *,
        recipe: str | os.PathLike[str],
        overrides: Mapping[str, Any] | None = None,
        spark_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.recipe = os.fspath(recipe) if isinstance(recipe, os.PathLike) else recipe
        self.overrides = overrides
        self.spark_conn_id = spark_conn_id

    def execute(self, context: Any) -> dict[str, Any]:
        folder = Path(self.dag.fileloc).parent if self.get_dag() else Path()
        # A manual or Asset run may have no date at all.
        day = context.get("logical_date")
        start, end = (context.get(f"data_interval_{edge}") or day for edge in ("start", "end"))
        interval = day and [moment.astimezone(UTC).isoformat() for moment in (day, start, end)]
        recipe = os.path.abspath(folder / os.path.expanduser(self.recipe))
        return self._run_stage(recipe=recipe, interval=interval, label=context.get("run_id") or "")


class _LaterOperator(_StageOperator):
    # Only a template field turns `previous.output` into a dependency.
    template_fields: Sequence[str] = ("upstream", *_StageOperator.template_fields)
    follows: ClassVar[tuple[str, ...]]

    def __init__(self, *, upstream: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.upstream = upstream
        # Spark's settings may hold secrets, so they pass from operator to operator and not through XCom.
        previous = getattr(upstream, "operator", None)
        self.overrides = getattr(previous, "overrides", None)
        self.spark_conn_id = getattr(previous, "spark_conn_id", None)

    def execute(self, context: Any) -> dict[str, Any]:
        if not isinstance(self.upstream, Mapping) or self.upstream.get("stage") not in self.follows:
            raise AirflowFailException(
                f"Set {self.task_id}'s `upstream=` to the `.output` of {self.follows[0].title()}Operator."
            )
        recipe, manifest, after = (self.upstream[key] for key in ("recipe", "manifest", "stage"))
        return self._run_stage(recipe=recipe, manifest=manifest, after=after)


class CurateOperator(_LaterOperator):
    """Find the duplicates and the leaks of evaluation sets, and give each record its split."""

    stage, follows = "curate", ("export",)


class TokenizeOperator(_LaterOperator):
    """Turn the exported chats into ids and loss masks. Straight after export, it curates first."""

    stage, follows = "tokenize", ("curate", "export")


class PackOperator(_LaterOperator):
    """Apply the length limit, list the rejects, and pack the samples into rows."""

    stage, follows = "pack", ("tokenize",)


class WriteOperator(_LaterOperator):
    """Write the rows in the trainer's columns and format."""

    stage, follows = "write", ("pack",)


class VerifyOperator(_LaterOperator):
    """Read the files back and publish them. Its result also has the fields of `packline run --json`."""

    stage, follows = "verify", ("write",)
