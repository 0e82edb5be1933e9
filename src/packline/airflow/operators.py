"""Airflow operators. Each runs stages in a child process, and passes a small dict to the next by XCom."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.providers.common.compat.sdk import AirflowException, AirflowFailException, AirflowSkipException
from airflow.sdk import BaseOperator

from packline.airflow import assets
from packline.airflow.child import Child
from packline.airflow.connections import spark_overrides
from packline.airflow.pointer import leave_pointer, lines_of, owner_of
from packline.airflow.storage_connections import ConnectionIds, environment_with, storage_variables
from packline.errors import RecipeError

if TYPE_CHECKING:
    from packline.airflow.dags.form import FilledForm, Form

# A copy of `pipeline.STAGES`, since importing `pipeline` would make DAG files slow to parse.
STAGES = ("export", "curate", "tokenize", "pack", "write", "verify")
_PASSED_ON = ("recipe", "spark_conn_id", "storage_conn_id")


class _StageOperator(BaseOperator):
    _stage: ClassVar[str]  # the last stage that this operator runs
    _child: Child | None = None
    _earlier_tasks: Sequence[str] = ()  # the ids of the tasks that run the earlier stages

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.prepare_template()

    def prepare_template(self) -> None:
        """Declare the last task's Asset.

        Airflow calls this after the DAG file has run, when even a task that was added late has its DAG.
        """
        if self._stage == STAGES[-1]:
            assets.declare(self)

    def execute(self, context: Any) -> dict[str, Any]:
        self._child, passed_on = Child(), {}
        try:
            request = self._request(context)
            passed_on = request["passed_on"]
            result = self._run(self._child, context, request)
        except BaseException as error:  # Airflow's timeout is not an `Exception`
            self._point_at_failure(context, error, self._child.report, passed_on.get("storage_conn_id"))
            raise
        finally:
            self._child = None
        if self._stage == STAGES[-1]:
            where = {key: result[key] for key in ("report", "storage_conn_id")}
            leave_pointer(context, self._earlier_tasks, **where)
            assets.announce(self, context, result)
        return result

    def _request(self, context: Any) -> dict[str, Any]:
        """Build the request for the child process. `packline.cli.stage` describes its keys."""
        raise NotImplementedError

    def _run(self, child: Child, context: Any, request: dict[str, Any]) -> dict[str, Any]:
        passed_on = request["passed_on"]
        storage = storage_variables(passed_on["storage_conn_id"])
        for_executors = {f"engine.conf.spark.executorEnv.{name}": value for name, value in storage.items()}
        request["overrides"] |= for_executors | spark_overrides(passed_on["spark_conn_id"])
        request["owner"] = owner_of(self.dag_id, context.get("run_id", ""))
        return child.run(request, environment_with(storage), self._show)

    def _stages_from(self, first: str) -> Sequence[str]:
        return STAGES[STAGES.index(first) : STAGES.index(self._stage) + 1]

    def _point_at_failure(
        self, context: Any, error: BaseException, report: str | None, storage_conn_id: ConnectionIds
    ) -> None:
        # Only the text of Airflow's exceptions is shown, since another error's text might contain a secret.
        is_ours = isinstance(error, AirflowException | AirflowFailException | AirflowSkipException)
        lines = lines_of(error) if is_ours else [f"The task ended with {type(error).__name__}. See its log."]
        content = {"report": report, "storage_conn_id": storage_conn_id} if report else {"error": lines}
        with suppress(Exception):  # Airflow may refuse an XCom from a task that is marked as failed
            leave_pointer(context, self._earlier_tasks, **content)

    def _show(self, line: str) -> None:
        if line:
            (self.log.warning if line.startswith("warning: ") else self.log.info)("%s", line)

    def on_kill(self) -> None:
        if child := self._child:
            child.is_killed = True
            child.stop()


class _FirstOperator(_StageOperator):
    template_fields: Sequence[str] = (
        "recipe",
        "overrides",
        "spark_conn_id",
        "storage_conn_id",
        "rebuild",
        "publish",
    )
    _form: "Form | None" = None  # the trigger form, if `build_dag` made the DAG
    _refusal = ""  # if set, every run of the DAG fails with this message

    def __init__(
        self,
        *,
        recipe: str | os.PathLike[str],
        overrides: Mapping[str, Any] | None = None,
        spark_conn_id: str | None = None,
        storage_conn_id: ConnectionIds = None,
        rebuild: str | Sequence[str] = (),
        publish: bool | str = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.recipe = os.fspath(recipe) if isinstance(recipe, os.PathLike) else recipe
        self.overrides = overrides
        self.spark_conn_id = spark_conn_id
        self.storage_conn_id = storage_conn_id
        self.rebuild = rebuild
        self.publish = publish

    def _request(self, context: Any) -> dict[str, Any]:
        from packline.airflow.bundles import require_outside_bundles
        from packline.airflow.dags.form import FilledForm
        from packline.recipe import Recipe

        if self._refusal:
            raise AirflowFailException(self._refusal)
        folder = Path(self.dag.fileloc).parent if self.get_dag() else Path()
        path = os.path.abspath(folder / os.path.expanduser(self.recipe))
        overrides, form = dict(self.overrides or {}), FilledForm({}, [], None)
        try:
            recipe = Recipe.load(path, overrides)
            require_outside_bundles(recipe, path)
            if self._form:
                form = self._form.read(context, self.params.keys(), recipe)
        except RecipeError as error:
            raise AirflowFailException(str(error)) from None
        # A manual or Asset run may have no date at all.
        day, dag_run = context.get("logical_date"), context.get("dag_run")
        start, end = (context.get(f"data_interval_{edge}") or day for edge in ("start", "end"))
        asked = getattr(dag_run, "run_after", None)
        stages = filter(None, [self.rebuild] if isinstance(self.rebuild, str) else self.rebuild)
        return {
            "stages": self._stages_from("export"),
            "overrides": overrides | form.changed,
            "passed_on": {
                "recipe": path,
                "spark_conn_id": self.spark_conn_id or recipe.airflow.spark_conn_id,
                "storage_conn_id": self.storage_conn_id or recipe.airflow.storage_conn_id,
            },
            "interval": day and [moment.astimezone(UTC).isoformat() for moment in (day, start, end)],
            "label": context.get("run_id") or "",
            "rebuild": [*form.rebuild, *stages],
            "trigger": {
                "why_unpublished": self._why_unpublished(form),
                "asked": asked and asked.astimezone(UTC).isoformat(),
                "is_cleared": bool(getattr(dag_run, "clear_number", 0)),
                "form": form.changed,
            },
        }

    def _why_unpublished(self, form: "FilledForm") -> str:
        publish = str(self.publish).strip().lower()  # a rendered template is a string
        if publish not in ("true", "false"):
            raise AirflowFailException(f"publish is {self.publish!r:.40}. Give True or False.")
        if form.publish is False or publish == "false":
            return "publish was switched off"
        if form.changed and not form.publish:
            return "the trigger form changed the recipe, and its publish field was not set"
        return ""


class ExportOperator(_FirstOperator):
    """Freeze a recipe, and read its sources into the store.

    `recipe` is the path of a YAML file. A relative path starts at the DAG file's folder. `overrides` replaces
    keys of the recipe, as in `{"pack.length": 4096}`. Unless an engine or a cluster is named, export runs on
    local Spark, and the later stages run on the local engine.

    `spark_conn_id` and `storage_conn_id` replace the recipe's connections. `rebuild` names the stages that
    must not reuse earlier work. With `publish=False`, the run does not move `latest`.
    """

    _stage = "export"


class PipelineOperator(_FirstOperator):
    """Run all the stages in one task.

    It takes the arguments of `ExportOperator`, and publishes and returns its result as `VerifyOperator` does.
    """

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
        if previous:
            self._earlier_tasks = [*getattr(previous, "_earlier_tasks", []), previous.task_id]

    def _request(self, context: Any) -> dict[str, Any]:
        if not isinstance(self.upstream, Mapping) or self.upstream.get("stage") not in self._follows:
            raise AirflowFailException(
                f"Set {self.task_id}'s `upstream=` to the `.output` of {self._follows[0].title()}Operator."
            )
        self._require_current_export(context.get("ti"))
        return {
            "stages": self._stages_from(STAGES[STAGES.index(self.upstream["stage"]) + 1]),
            "overrides": dict(self.overrides or {}),
            "passed_on": {key: self.upstream[key] for key in _PASSED_ON},
            "manifest": self.upstream["manifest"],
        }

    def _require_current_export(self, task_instance: Any) -> None:
        """Fail if export was rerun without the tasks after it, whose results then come from the old data."""
        if len(self._earlier_tasks) < 2 or getattr(task_instance, "map_index", None) != -1:
            return
        export, second, *_ = self._earlier_tasks
        exported = task_instance.xcom_pull(task_ids=export)
        if isinstance(exported, Mapping) and exported.get("run_id") != self.upstream["run_id"]:
            raise AirflowFailException(
                f"{export} has run again, but the task before this one has not, so it has the old data. "
                f"Clear the run from {second}, with the tasks after it."
            )


class CurateOperator(_LaterOperator):
    """Filter and redact the records, find duplicates and leaks, and assign each record to a split."""

    _stage, _follows = "curate", ("export",)


class TokenizeOperator(_LaterOperator):
    """Turn the exported chats into token ids and loss masks. Directly after export, it curates first."""

    _stage, _follows = "tokenize", ("curate", "export")


class PackOperator(_LaterOperator):
    """Apply the length limit, list the rejected records, and pack the samples into rows."""

    _stage, _follows = "pack", ("tokenize",)


class WriteOperator(_LaterOperator):
    """Write the rows in the trainer's columns and format."""

    _stage, _follows = "write", ("pack",)


class VerifyOperator(_LaterOperator):
    """Read the row files back and publish them. The result also has the fields of `packline run --json`.

    If `latest` moves, each Asset in `outlets` gets an event with the version's folder and counts.
    """

    _stage, _follows = "verify", ("write",)
