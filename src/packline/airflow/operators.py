"""Each operator runs stages in a child process, and returns a small dict for the next through XCom."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowFailException

from packline.airflow import assets
from packline.airflow.child import Child
from packline.airflow.connections import (
    environment_with,
    spark_overrides,
    storage_settings,
    storage_variables,
)
from packline.airflow.pointer import leave_pointer, owner_of
from packline.errors import RecipeError

if TYPE_CHECKING:
    from packline.airflow.form import Form

# As in `pipeline`, which a DAG file would be slow to import.
STAGES = ("export", "curate", "tokenize", "pack", "write", "verify")
_PASSED_ON = ("recipe", "spark_conn_id", "storage_conn_id")


class _StageOperator(BaseOperator):
    _stage: ClassVar[str]  # the last that it runs
    _child: Child | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.prepare_template()

    def prepare_template(self) -> None:
        """Airflow calls this once the DAG file has run, when even a task that was added late has its DAG."""
        if self._stage == STAGES[-1]:
            assets.declare(self)

    def _run(
        self,
        context: Any,
        first: str,
        passed_on: dict[str, Any],
        overrides: Mapping[str, Any],
        **request: Any,
    ) -> dict[str, Any]:
        """Run the stages from `first` to this operator's. `packline.cli.stage` describes the request."""
        storage = storage_variables(storage_settings(passed_on["storage_conn_id"]))
        for_executors = {f"engine.conf.spark.executorEnv.{name}": value for name, value in storage.items()}
        request |= {
            "stages": STAGES[STAGES.index(first) : STAGES.index(self._stage) + 1],
            "passed_on": passed_on,
            "overrides": {**overrides, **for_executors, **spark_overrides(passed_on["spark_conn_id"])},
            "owner": owner_of(self.dag_id, context.get("run_id", "")),
        }
        self._child = Child()
        try:
            result = self._child.run(request, environment_with(storage), self._show)
        finally:
            self._child = None
        if self._stage == STAGES[-1]:
            leave_pointer(context, result)
            assets.announce(self, context, result)
        return result

    def _show(self, line: str) -> None:
        if line:
            (self.log.warning if line.startswith("warning: ") else self.log.info)("%s", line)

    def on_kill(self) -> None:
        if child := self._child:
            child.stop()


class _FirstOperator(_StageOperator):
    template_fields: Sequence[str] = ("recipe", "overrides", "spark_conn_id", "storage_conn_id", "rebuild")
    _form: "Form | None" = None  # in a DAG that `build_dag` made

    def __init__(
        self,
        *,
        recipe: str | os.PathLike[str],
        overrides: Mapping[str, Any] | None = None,
        spark_conn_id: str | None = None,
        storage_conn_id: str | None = None,
        rebuild: str | Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.recipe = os.fspath(recipe) if isinstance(recipe, os.PathLike) else recipe
        self.overrides = overrides
        self.spark_conn_id = spark_conn_id
        self.storage_conn_id = storage_conn_id
        self.rebuild = rebuild

    def execute(self, context: Any) -> dict[str, Any]:
        from packline.recipe import Recipe

        folder = Path(self.dag.fileloc).parent if self.get_dag() else Path()
        path = os.path.abspath(folder / os.path.expanduser(self.recipe))
        changed, rebuild = self._form.read(context, self.params.keys()) if self._form else ({}, [])
        rebuild += filter(None, [self.rebuild] if isinstance(self.rebuild, str) else self.rebuild)
        overrides = {**(self.overrides or {}), **changed}
        try:
            settings = Recipe.load(path, overrides).airflow
        except RecipeError as error:
            raise AirflowFailException(str(error)) from None
        passed_on = {
            "recipe": path,
            "spark_conn_id": self.spark_conn_id or settings.spark_conn_id,
            "storage_conn_id": self.storage_conn_id or settings.storage_conn_id,
        }
        # A manual or Asset run may have no date at all.
        day = context.get("logical_date")
        start, end = (context.get(f"data_interval_{edge}") or day for edge in ("start", "end"))
        interval = day and [moment.astimezone(UTC).isoformat() for moment in (day, start, end)]
        label = context.get("run_id") or ""
        return self._run(
            context, "export", passed_on, overrides, interval=interval, label=label, rebuild=rebuild
        )


class ExportOperator(_FirstOperator):
    """Freeze a recipe, and read its sources into the store.

    `recipe` is the path of a YAML file; a relative one starts at the DAG file's folder. `overrides` replaces
    its keys, as in `{"pack.length": 4096}`. Unless one of them names an engine, the stages run on Spark.
    The two connections replace those of the recipe. `rebuild` names stages that may reuse nothing.
    """

    _stage = "export"


class PipelineOperator(_FirstOperator):
    """All the stages in one task. It takes what `ExportOperator` takes, and ends as `VerifyOperator` does."""

    _stage = "verify"


class _LaterOperator(_StageOperator):
    # Only a template field turns `previous.output` into a dependency.
    template_fields: Sequence[str] = ("upstream", "overrides")
    _follows: ClassVar[tuple[str, ...]]  # the stages that its upstream task may have ended with

    def __init__(self, *, upstream: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.upstream = upstream
        # Spark's settings may hold secrets, so they pass from operator to operator and not through XCom.
        previous = getattr(upstream, "operator", None)
        self.overrides = getattr(previous, "overrides", None)

    def execute(self, context: Any) -> dict[str, Any]:
        if not isinstance(self.upstream, Mapping) or self.upstream.get("stage") not in self._follows:
            raise AirflowFailException(
                f"Set {self.task_id}'s `upstream=` to the `.output` of {self._follows[0].title()}Operator."
            )
        first = STAGES[STAGES.index(self.upstream["stage"]) + 1]
        passed_on = {key: self.upstream[key] for key in _PASSED_ON}
        return self._run(context, first, passed_on, self.overrides or {}, manifest=self.upstream["manifest"])


class CurateOperator(_LaterOperator):
    """Find the duplicates and the leaks of evaluation sets, and give each record its split."""

    _stage, _follows = "curate", ("export",)


class TokenizeOperator(_LaterOperator):
    """Turn the exported chats into ids and loss masks. Straight after export, it curates first."""

    _stage, _follows = "tokenize", ("curate", "export")


class PackOperator(_LaterOperator):
    """Apply the length limit, list the rejects, and pack the samples into rows."""

    _stage, _follows = "pack", ("tokenize",)


class WriteOperator(_LaterOperator):
    """Write the rows in the trainer's columns and format."""

    _stage, _follows = "write", ("pack",)


class VerifyOperator(_LaterOperator):
    """Read the files back and publish them. Its result also has the fields of `packline run --json`.

    If the version is new, each Asset in `outlets` gets an event with its folder and counts.
    """

    _stage, _follows = "verify", ("write",)
