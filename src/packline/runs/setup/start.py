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
from packline.output.folder import Output
from packline.output.lease import Terms
from packline.output.publishing import Claim, require_own
from packline.recipe import Recipe
from packline.recipe.curate import possible_splits, unused_sources
from packline.recipe.dates import Interval
from packline.recipe.settings import file_of, folder_of, place_in, recipe_in, without_secrets
from packline.runs.manifests import Job, Trigger
from packline.runs.run import Run, read_manifest
from packline.runs.setup.evaluations import EVALUATIONS, find_items
from packline.runs.setup.frozen_tokenizer import freeze_tokenizer
from packline.runs.setup.inputs import find_sources
from packline.runs.setup.tokenizer_choice import choose, suited_to_model
from packline.runs.warnings import kept_warnings
from packline.storage import Place
from packline.storage.documents import digest, write_sealed
from packline.store.shards import Store


def start(
    recipe: Recipe, interval: Interval | None, label: str, rebuild: Sequence[str], trigger: Trigger
) -> Run:
    """`label` becomes part of the run's id."""
    started = datetime.now(UTC)
    store = Store(place_in(recipe, recipe.store), recipe.shards.compression)
    output = place_in(recipe, recipe.output.path)
    for key, folder in {"store": store.root, "output.path": output}.items():
        if folder.state():
            raise RecipeError(f"{key}: {folder} is a file. Give a folder.")
    latest = Output(output).latest()
    # One file can make several DAGs, so there the name alone counts.
    file = digest(os.fsencode(file_of(recipe))) if file_of(recipe) and not trigger.dag_run else ""
    claim = Claim(recipe.name, file, recipe.output.replaces)
    require_own(Output(output), latest, claim)
    with kept_warnings() as warnings:
        sources = find_sources(recipe, interval or Interval.today())
        evaluations, items = find_items(recipe.curate.decontaminate, str(folder_of(recipe)))
        choice = choose(recipe)
        tokenizer = freeze_tokenizer(store, choice)
        recipe = suited_to_model(recipe, choice)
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
        splits=possible_splits(recipe.curate, recipe.sources),
        unused=unused_sources(recipe.pack.mix, recipe.sources),
        evaluations=evaluations,
        tokenizer=tokenizer,
        rebuild=list(rebuild),
        previous=latest.run_id if latest else "",
        warnings=warnings,
        trigger=trigger,
        claim=claim,
    )
    run = Run(job, recipe, store, sources.queries)
    # This also shows that both can be written, before any work.
    run.lease.take(Terms(str(store.root), job.output, socket.gethostname(), job.interval_end, started))
    run.lease.hold("tokenizer", [tokenizer.key])
    if items:
        write_sealed(run.path_of(EVALUATIONS), items)
    run.commit("job", job)
    return run


def resume(manifest: Place, engine: Mapping[str, Any]) -> Run:
    """The run that committed this manifest. `engine` is read anew: it may be secret, or have moved."""
    job = read_manifest(manifest.parent / "job.json", Job)
    settings = job.recipe["engine"] | {key: engine[key] for key in ("master", "conf") if engine.get(key)}
    recipe = recipe_in(Path(job.folder), job.recipe | {"engine": settings})
    return Run(job, recipe, Store(manifest.parent.parent.parent, recipe.shards.compression), resumed=True)
