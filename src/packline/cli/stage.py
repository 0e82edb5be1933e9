"""Run stages for an Airflow operator: `python -m packline.cli.stage REPLY_FILE < request.json`.

A task's child process can't import Airflow, and a process of its own can be killed with its JVM and workers.
The request comes on stdin, since it may hold secrets. Its keys, like this command, are private:

    stages      the names of those to run
    overrides   the recipe's keys to replace
    passed_on   the recipe's path and the connections' ids, which go into the reply as they are
    owner       the DAG run, which the report names
    interval, label, rebuild    if the stages start with export: the arguments of `begin`
    manifest                    otherwise: that of the stage before
"""

import json
import sys
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from packline.cli.console import STOPPED, show_log, stop_on_signals
from packline.cli.handoff import cut_to_fit, handoff_of
from packline.cli.summary import summary
from packline.engines.process import tune_process
from packline.errors import PacklineError, TransientError, disk_errors, one_line
from packline.pipeline import STAGES, begin, open_engine, run_stage
from packline.places import place_of
from packline.recipe import Recipe
from packline.recipe.dates import Interval
from packline.recipe.model import read_engine
from packline.stages.emptiness import is_empty, probed
from packline.stages.result import finish
from packline.stages.run import Run
from packline.stages.start import resume


class _NoData(Exception):
    """The interval is empty, so the task is skipped."""


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Run the stages, and return what the next one needs, with a little for people to read."""
    stages = request["stages"]
    run = _begin(request) if stages[0] == "export" else _resume(request)
    with open_engine(run) as engine:
        for stage in stages:
            manifest = run_stage(stage, run, engine)
    handoff = handoff_of(run, stages[-1], manifest) | request["passed_on"]
    if stages[-1] == "verify":
        result, latest = finish(run, list(STAGES), request["owner"]), run.output.latest()
        print(summary(result), file=sys.stderr)
        handoff |= asdict(result) | {"is_latest": bool(latest and latest.fingerprint == result.fingerprint)}
    return cut_to_fit(handoff)


def _begin(request: dict[str, Any]) -> Run:
    path, overrides = request["passed_on"]["recipe"], request["overrides"]
    recipe = Recipe.load(path, overrides)
    if recipe.engine.kind is None:  # in a DAG, the default is Spark
        recipe = Recipe.load(path, overrides | {"engine.kind": "spark"})
    interval = Interval(*map(datetime.fromisoformat, request["interval"])) if request["interval"] else None
    if recipe.airflow.skip_if_empty and is_empty(recipe, read := interval or Interval.today()):
        places = ", ".join(source.path or source.table or "the query" for source in probed(recipe).values())
        raise _NoData(f"There is no record for {read.day} in {places}, and airflow.skip_if_empty is set.")
    return begin(recipe, interval, request["label"], request["rebuild"])


def _resume(request: dict[str, Any]) -> Run:
    engine = read_engine(request["passed_on"]["recipe"], request["overrides"])
    return resume(place_of(request["manifest"]), engine)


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
        reply = {"verdict": "retry" if isinstance(error, TransientError) else "fail", "message": str(error)}
    except KeyboardInterrupt:
        reply = {"verdict": "retry", "message": f"The stage was {STOPPED}"}
    Path(sys.argv[1]).write_text(json.dumps(reply))
