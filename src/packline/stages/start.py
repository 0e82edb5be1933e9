"""Start a run: check all that the recipe points at, and freeze it. Or pick up a run that was started."""

import re
import secrets
import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from packline.errors import RecipeError
from packline.places import Place
from packline.recipe import Recipe
from packline.recipe.curate import possible_splits, unused_sources
from packline.recipe.dates import Interval
from packline.recipe.model import folder_of, place_in, recipe_in
from packline.stages.choose import choose, suited_to_model
from packline.stages.evaluations import EVALUATIONS, find_items
from packline.stages.frozen_tokenizer import freeze_tokenizer
from packline.stages.inputs import find_sources
from packline.stages.manifests import Job
from packline.stages.run import Run, read_manifest
from packline.stages.warnings import kept_warnings
from packline.store.files import write_sealed
from packline.store.lease import Terms
from packline.store.output import Output
from packline.store.shards import Store


def start(recipe: Recipe, interval: Interval | None, label: str = "", rebuild: Sequence[str] = ()) -> Run:
    """`label` becomes part of the run's id."""
    started = datetime.now(UTC)
    store = Store(place_in(recipe, recipe.store), recipe.shards.compression)
    output = place_in(recipe, recipe.output.path)
    for key, folder in {"store": store.root, "output.path": output}.items():
        if folder.state():
            raise RecipeError(f"{key}: {folder} is a file. Give a folder.")
    with kept_warnings() as warnings:
        sources = find_sources(recipe, interval or Interval.today())
        evaluations, items = find_items(recipe.curate.decontaminate, str(folder_of(recipe)))
        choice = choose(recipe)
        tokenizer = freeze_tokenizer(store, choice)
        recipe = suited_to_model(recipe, choice)
    parts = [f"{started:%Y%m%dT%H%M%S}", re.sub(r"[^A-Za-z0-9_.]+", "-", label)[:80], secrets.token_hex(4)]
    latest = Output(output).latest()
    job = Job(
        run_id="-".join(filter(None, parts)),
        started=started,
        interval_end=interval.rank(started) if interval else started,
        recipe=_without_queries(recipe.model_dump(by_alias=True)),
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
    )
    run = Run(job, recipe, store, sources.queries)
    # This also shows that both can be written, before any work.
    run.lease.take(Terms(str(store.root), job.output, socket.gethostname(), job.interval_end, started))
    run.lease.hold("tokenizer", [tokenizer.key])
    if items:
        write_sealed(run.path_of(EVALUATIONS), items)
    run.commit("job", job)
    return run


def _without_queries(recipe: dict[str, Any]) -> dict[str, Any]:
    hidden = {"sql": "not stored", "args": None}
    return recipe | {
        "sources": [source | hidden if source["sql"] else source for source in recipe["sources"]]
    }


def resume(manifest: Place, engine: Mapping[str, Any]) -> Run:
    """The run that committed this manifest. `engine` is read anew: it may be secret, or have moved."""
    job = read_manifest(manifest.parent / "job.json", Job)
    settings = job.recipe["engine"] | {key: engine[key] for key in ("master", "conf") if engine.get(key)}
    recipe = recipe_in(Path(job.folder), job.recipe | {"engine": settings})
    return Run(job, recipe, Store(manifest.parent.parent.parent, recipe.shards.compression), resumed=True)
