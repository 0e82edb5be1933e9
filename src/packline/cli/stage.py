"""Run stages for an Airflow operator: `python -m packline.cli.stage REPLY_FILE < request.json`.

The stages get a separate process, so that it can be killed along with its JVM and workers. That process can't
import Airflow. The request comes on stdin, since it may hold secrets. This command and its keys are private:

    stages      the names of the stages to run
    overrides   the recipe's keys to replace
    passed_on   the recipe's path and the connections' ids, which are copied into the reply
    owner       the DAG run, which the report names
    interval, label, rebuild, trigger    if the stages start with export: the arguments of `begin`
    manifest                             otherwise: the previous stage's manifest
"""

import json
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from packline.cli.console import STOPPED, show_log, stop_on_signals
from packline.cli.handoff import cut_to_fit, handoff_of
from packline.cli.summary import summary
from packline.engines.process import tune_process
from packline.errors import PacklineError, RecipeError, TransientError, disk_errors, one_line
from packline.pipeline import STAGES, begin, run_stages
from packline.preview.empty_interval import is_empty, probed
from packline.recipe import Recipe
from packline.recipe.dates import Interval
from packline.recipe.settings import read_engine
from packline.runs.cluster import spark_settings
from packline.runs.manifests import Manifest, Trigger, VerifyManifest
from packline.runs.outcome.result import finish
from packline.runs.run import Run
from packline.runs.setup.start import resume
from packline.storage import place_of

_FROZEN = (
    "Export froze the recipe and the data for this run. After you change either, clear the run from export, "
    "with the tasks after it."
)


class _NoData(Exception):
    """The interval is empty, so the task is skipped."""


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Run the stages. Returns what the next stage needs, and a few facts for people to read."""
    stages, owner = request["stages"], request["owner"]
    run = _begin(request) if stages[0] == "export" else _resume(request)
    run_stages(run, stages, owner, [*_about_form(run.job.trigger.form), *([_FROZEN] if run.resumed else [])])
    handoff = handoff_of(run, stages[-1], run.manifest(stages[-1], Manifest)) | request["passed_on"]
    if stages[-1] == "verify":
        result = finish(run, list(STAGES), owner)
        print(summary(result), file=sys.stderr)
        publication = run.manifest("verify", VerifyManifest).publication
        handoff |= asdict(result) | {
            "is_published": not publication.why_not,
            "moved_latest": publication.latest != publication.previous,
        }
    return cut_to_fit(handoff)


def _about_form(form: dict[str, Any]) -> list[str]:
    values = " and ".join(f"{key} to {value}" for key, value in form.items())
    said = f"This run's trigger form set {values}, in place of the recipe. To change that, trigger a new run."
    return [said] if form else []


def _begin(request: dict[str, Any]) -> Run:
    path, overrides = request["passed_on"]["recipe"], request["overrides"]
    trigger = msgspec.convert(request["trigger"] | {"dag_run": request["owner"]}, Trigger)
    interval = Interval(*map(datetime.fromisoformat, request["interval"])) if request["interval"] else None
    try:
        recipe = Recipe.load(path, overrides)
        if recipe.engine.kind is None and (request["passed_on"]["spark_conn_id"] or _names_a_cluster(recipe)):
            recipe = Recipe.load(path, overrides | {"engine.kind": "spark"})
        if recipe.airflow.skip_if_empty and is_empty(recipe, read := interval or Interval.today()):
            places = ", ".join(
                source.path or source.table or "the query" for source in probed(recipe).values()
            )
            raise _NoData(f"There is no record for {read.day} in {places}, and airflow.skip_if_empty is set.")
        in_file = read_engine(path, {})
        trigger = msgspec.structs.replace(
            trigger,
            asked=trigger.asked and min(trigger.asked, datetime.now(UTC)),
            needs_recipe_file=bool(in_file.conf) or ";" in (in_file.master or ""),
        )
        return begin(recipe, interval, request["label"], request["rebuild"], trigger)
    except RecipeError as error:
        raise RecipeError(*error.problems, *_about_form(trigger.form)) from None


def _names_a_cluster(recipe: Recipe) -> bool:
    """Whether `engine.conf` or SPARK_REMOTE names a cluster. `engine.master` already sets `engine.kind`."""
    return "spark.master" in recipe.engine.conf or bool(spark_settings(recipe).remote)


def _resume(request: dict[str, Any]) -> Run:
    manifest = place_of(request["manifest"])
    run = resume(manifest, {})
    if not run.job.trigger.dag_run:
        raise PacklineError("An earlier release of packline began this run. Clear the run from export.")
    if run.recipe.engine.kind != "spark":
        return run
    try:
        engine = read_engine(request["passed_on"]["recipe"], request["overrides"])
    except RecipeError as error:  # the recipe was edited since export, and is now invalid
        if run.job.trigger.needs_recipe_file:
            remedy = (
                "This task needs Spark's settings from the recipe. It will pass once the recipe is sound."
            )
            raise TransientError(*error.problems, remedy) from None
        engine = read_engine(None, request["overrides"])
    return resume(manifest, {"master": engine.master, "conf": engine.conf})


if __name__ == "__main__":
    stop_on_signals()
    tune_process()
    reply: dict[str, Any]
    try:
        with show_log(), disk_errors():
            reply = {"handoff": answer(json.load(sys.stdin))}
    except _NoData as error:
        reply = {"verdict": "skip", "message": one_line(str(error))}
    except PacklineError as error:
        verdict = "retry" if isinstance(error, TransientError) else "fail"
        reply = {"verdict": verdict, "message": str(error), "report": error.report}
    except KeyboardInterrupt:
        reply = {"verdict": "retry", "message": f"The stage was {STOPPED}"}
    Path(sys.argv[1]).write_text(json.dumps(reply))
