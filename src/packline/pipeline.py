"""The chain of stages."""

import datetime
import logging
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from packline.engines.base import Engine
from packline.engines.local import LocalEngine
from packline.engines.spark import require_spark
from packline.errors import RecipeError, disk_errors
from packline.places import Place, place_of
from packline.places.disk import DiskPlace
from packline.recipe import Recipe
from packline.recipe.dates import Interval, interval_of
from packline.recipe.model import path_in
from packline.records.trainers.base import Tally
from packline.stages.export import export
from packline.stages.ledger import REJECTS, Ledger
from packline.stages.manifests import Manifest, PackManifest, Records
from packline.stages.pack import pack
from packline.stages.queries import spark_engine
from packline.stages.result import Result, finish
from packline.stages.run import Run
from packline.stages.start import start
from packline.stages.tokenize import tokenize
from packline.stages.verify import check_file, check_task, verify
from packline.stages.write import file_task, write, write_file

log = logging.getLogger("packline")

STAGES: dict[str, Callable[[Run, Engine], Manifest]] = {
    "export": export,
    "tokenize": tokenize,
    "pack": pack,
    "write": write,
    "verify": verify,
}


def run(recipe: Recipe | str | os.PathLike[str], *, date: datetime.date | str | None = None) -> Result:
    """Run every stage of a recipe, or of the recipe in a YAML file, and publish the output.

    `date` is the day that `{{ ds }}` stands for, by default today in UTC. Progress goes to the `packline`
    logger. Raises `RecipeError` before any work, and `PacklineError` if the run fails.
    """
    if not isinstance(recipe, Recipe):
        recipe = Recipe.load(recipe)
    with disk_errors():
        started = begin(recipe, interval_of(date))
        with open_engine(started) as engine:
            for stage in STAGES:
                run_stage(stage, started, engine)
        return finish(started, list(STAGES))


def run_to_file(recipe: Recipe, target: Path) -> tuple[Records, Tally, Place]:
    """Run a recipe into one file instead of a version. Returns the counts and the list of rejects.

    The recipe's store must be on the same disk as `target`.
    """
    run = begin(recipe, None)
    sources = [path_in(recipe, recipe.tokenizer.path), *(Path(file.path) for file in run.job.inputs)]
    for path in (target, *(target.with_name(target.name + ending) for ending in run.format.companions)):
        if path.exists() and any(map(path.samefile, sources)):
            raise RecipeError(
                f"Writing {target} would overwrite {path}, which is an input. Choose another name."
            )
    with open_engine(run) as engine:
        for stage in ("export", "tokenize", "pack"):
            run_stage(stage, run, engine)
    packed = run.manifest("pack", PackManifest)
    folder = run.store.root / "file"
    log.info(f"write: {sum(group.rows for group in packed.shards):,} rows")
    stretches = [(group, 0, group.rows) for group in packed.shards]
    written = write_file(file_task(run, stretches, folder / target.name, "origins/0"))
    check_file(check_task(run, folder, written))
    # Two files can't be swapped at once. Without its index a file fails to open; with an old one it misreads.
    for companion in written.companions:
        target.with_name(companion.name).unlink(missing_ok=True)
    for stored in [written.file, *written.companions]:
        (folder / stored.name).move_to(place_of(target.with_name(stored.name)))
    return Ledger(run, packed.limits).records, written.tally, run.folder / REJECTS


def begin(recipe: Recipe, interval: Interval | None, label: str = "") -> Run:
    if recipe.engine.kind == "spark":
        require_spark()
    return start(recipe, interval, label)


def run_stage(stage: str, run: Run, engine: Engine) -> Manifest:
    began = time.monotonic()
    manifest = STAGES[stage](run, engine)
    manifest.seconds = round(time.monotonic() - began, 3)
    run.commit(stage, manifest)
    log.info(f"{stage}: {manifest.built:,} built, {manifest.reused:,} reused, {manifest.seconds:.1f} s")
    return manifest


def open_engine(run: Run) -> closing[Engine]:
    settings = run.recipe.engine
    if settings.kind == "spark":
        return closing(spark_engine(run.recipe))
    # A disk that holds the store has room for a shuffle, which the temporary folder may lack.
    root = run.store.root
    scratch = root.path / "shuffle" if isinstance(root, DiskPlace) else Path(tempfile.gettempdir())
    return closing(LocalEngine(settings.workers, scratch))
