"""Run one stage for an Airflow operator: `python -m packline.cli.stage REPLY_FILE < request.json`.

A task's child process can't import Airflow, and a process of its own can be killed with its JVM and workers.
The request comes on stdin, since it may hold secrets.
"""

import json
import sys
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from packline.cli.console import STOPPED, show_log, stop_on_signals
from packline.cli.summary import summary
from packline.errors import PacklineError, TransientError, disk_errors
from packline.pipeline import STAGES, begin, open_engine, run_stage
from packline.places import place_of
from packline.recipe import Recipe
from packline.recipe.dates import Interval
from packline.recipe.model import read_engine
from packline.stages.manifests import Manifest, WriteManifest
from packline.stages.result import finish
from packline.stages.run import Run
from packline.stages.start import resume

# XCom lives in Airflow's database. The manifest has the whole list.
_LIST_BYTES = 16_000


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Run the stage, and return what the next one needs, with a little for people to read."""
    stage = request["stage"]
    run = _begin(request) if stage == "export" else _resume(request)
    with open_engine(run) as engine:
        if (stage, request.get("after")) == ("tokenize", "export"):
            run_stage("curate", run, engine)
        manifest = run_stage(stage, run, engine)
    shards = _shards(run, stage, manifest)
    handoff = {
        "stage": stage,
        "recipe": request["recipe"],
        "run_id": run.job.run_id,
        "manifest": str(run.path_of(stage)),
        "fingerprint": manifest.fingerprint,
        "counts": {
            "shards": len(shards),
            "records": sum(shard["records"] for shard in shards),
            "built": manifest.built,
            "reused": manifest.reused,
        },
        "shards": _cut_short(shards),
    }
    if stage == list(STAGES)[-1]:
        result = finish(run, list(STAGES))
        print(summary(result), file=sys.stderr)
        handoff |= asdict(result)
        for split in handoff["splits"].values():
            split["files"] = _cut_short(split["files"], _LIST_BYTES // len(result.splits))
    return handoff


def _begin(request: dict[str, Any]) -> Run:
    recipe = Recipe.load(request["recipe"], request["overrides"])
    if recipe.engine.kind is None:
        recipe = Recipe.load(request["recipe"], request["overrides"] | {"engine.kind": "spark"})
    interval = None
    if request["interval"]:
        day, start, end = map(datetime.fromisoformat, request["interval"])
        interval = Interval(day.date(), start, end)
    return begin(recipe, interval, request["label"])


def _resume(request: dict[str, Any]) -> Run:
    return resume(place_of(request["manifest"]), read_engine(request["recipe"], request["overrides"]))


def _shards(run: Run, stage: str, manifest: Manifest) -> list[dict[str, Any]]:
    if stage in ("write", "verify"):
        folder = run.output.version(manifest.fingerprint)
        return [
            {"uri": str(folder / each.file.name), "bytes": each.file.size, "records": each.tally.samples}
            for each in run.manifest("write", WriteManifest).files
        ]
    return [
        {
            "uri": str(run.store.files(shard)[0]),
            "bytes": shard.size,
            "records": shard.records,
        }
        for shard in manifest.shards
    ]


def _cut_short(items: list[Any], most_bytes: int = _LIST_BYTES) -> list[Any]:
    for count, item in enumerate(items):
        most_bytes -= len(json.dumps(item)) + 2
        if most_bytes < 0:
            return items[:count]
    return items


if __name__ == "__main__":
    stop_on_signals()
    try:
        with show_log(), disk_errors():
            reply = {"handoff": answer(json.load(sys.stdin))}
    except PacklineError as error:
        reply = {"failure": {"message": str(error), "retry": isinstance(error, TransientError)}}
    except KeyboardInterrupt:
        reply = {"failure": {"message": f"The stage was {STOPPED}", "retry": True}}
    Path(sys.argv[1]).write_text(json.dumps(reply))
