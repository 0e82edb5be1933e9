"""Start a run: check all that the recipe points at, and freeze it. Or pick up a run that was started."""

import os
import re
import secrets
import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from packline.errors import RecipeError
from packline.formats import FORMATS
from packline.output.history.folder import Output
from packline.output.history.lease import LeaseInfo
from packline.output.history.publishing import Claim, require_same_recipe
from packline.plugin_registry import Plugin, require_plugins
from packline.recipe import Recipe
from packline.recipe.curate import possible_splits, unused_sources
from packline.recipe.dates import Interval
from packline.recipe.settings import file_of, folder_of, place_in, recipe_in, without_secrets
from packline.runs.manifests import FrozenFilter, Job, Trigger
from packline.runs.run import Run, read_manifest
from packline.runs.setup.evaluation_items import EVALUATIONS, find_items
from packline.runs.setup.filters import freeze_filters
from packline.runs.setup.frozen_tokenizer import freeze_tokenizer
from packline.runs.setup.inputs import find_sources
from packline.runs.setup.tokenizer_choice import choose
from packline.runs.warnings import kept_warnings
from packline.sources.schemas import SCHEMAS
from packline.storage import Place
from packline.storage.documents import digest, write_sealed
from packline.storage.remote.hub import same_commits
from packline.store.shards import Store
from packline.trainers import TRAINERS, format_for


def start(
    recipe: Recipe, interval: Interval | None, label: str, rebuild: Sequence[str], trigger: Trigger
) -> Run:
    """Check and freeze a recipe, and take the new run's lease. `label` becomes part of the run's id."""
    started = datetime.now(UTC)
    store = Store(place_in(recipe, recipe.store), recipe.shards.compression)
    output = place_in(recipe, recipe.output.path)
    for key, folder in {"store": store.root, "output.path": output}.items():
        if folder.state():
            raise RecipeError(f"{key}: {folder} is a file. Give a folder.")
    latest = Output(output).latest()
    # One recipe file can make several DAGs, so a DAG run claims the output by the recipe's name alone.
    file = digest(os.fsencode(file_of(recipe))) if file_of(recipe) and not trigger.dag_run else ""
    claim = Claim(recipe.name, file, recipe.output.replaces)
    require_same_recipe(Output(output), latest, claim)
    with kept_warnings() as warnings, same_commits():
        sources = find_sources(recipe, interval or Interval.today())
        evaluations, items = find_items(recipe.curate.decontaminate, str(folder_of(recipe)))
        filters = freeze_filters(recipe)
        tokenizer = freeze_tokenizer(store, choose(recipe))
    parts = [f"{started:%Y%m%dT%H%M%S}", re.sub(r"[^A-Za-z0-9_.]+", "-", label)[:80], secrets.token_hex(4)]
    asked = trigger.asked or started
    job = Job(
        run_id="-".join(filter(None, parts)),
        started=started,
        interval_end=interval.rank(asked) if interval else asked,
        recipe=without_secrets(recipe),
        folder=str(folder_of(recipe)),
        output=str(output),
        inputs=sources.inputs,
        rules=sources.rules,
        splits=possible_splits(recipe.curate, recipe.sources, (file.split for file in sources.inputs)),
        unused=unused_sources(recipe.pack.mix, recipe.sources),
        evaluations=evaluations,
        tokenizer=tokenizer,
        rebuild=list(rebuild),
        previous=latest.run_id if latest else "",
        warnings=warnings,
        trigger=trigger,
        claim=claim,
        plugins=_plugins_of(recipe, filters),
        filters=filters,
    )
    run = Run(job, recipe, store, sources.queries)
    # Taking the lease also proves, before any work, that the store and the output can be written.
    host = socket.gethostname()
    run.lease.take(
        LeaseInfo(str(store.root), job.output, host, job.interval_end, started, process=trigger.process)
    )
    run.lease.hold("tokenizer", [tokenizer.key] if tokenizer.key else [])
    if items:
        write_sealed(run.path_of(EVALUATIONS), items)
    run.commit("job", job)
    return run


def _plugins_of(recipe: Recipe, filters: list[FrozenFilter]) -> list[Plugin]:
    output = recipe.output
    named = [
        *(SCHEMAS.plugin(each.schema_) for each in recipe.sources),
        *(each.plugin for each in filters),
        TRAINERS.plugin(output.trainer),
        FORMATS.plugin(format_for(output.trainer, output.format, recipe.task)),
    ]
    return list(dict.fromkeys(filter(None, named)))


def resume(manifest: Place, engine: Mapping[str, Any]) -> Run:
    """Reopen the run that wrote this manifest.

    `engine` replaces the saved Spark settings, because secrets are not saved and the cluster may have moved.
    """
    job = read_manifest(manifest.parent / "job.json", Job)
    require_plugins(job.plugins, f"this machine ({socket.gethostname()})")
    settings = job.recipe["engine"] | {key: engine[key] for key in ("master", "conf") if engine.get(key)}
    recipe = recipe_in(Path(job.folder), job.recipe | {"engine": settings})
    return Run(job, recipe, Store(manifest.parent.parent.parent, recipe.shards.compression), resumed=True)
