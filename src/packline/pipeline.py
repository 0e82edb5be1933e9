"""The chain of stages."""

import datetime
import logging
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import msgspec

from packline.engines.base import Engine
from packline.engines.local import LocalEngine
from packline.engines.spark.sessions import require_spark
from packline.errors import Damaged, PacklineError, RecipeError, TransientError, disk_errors
from packline.formats import FORMATS
from packline.model.splits import TRAIN
from packline.output.read_back import Written
from packline.output.version import RecordCounts
from packline.recipe import Recipe
from packline.recipe.dates import Interval, interval_of
from packline.recipe.problems import one_of, sentence
from packline.recipe.settings import path_in
from packline.runs.cluster import needs_of, spark_engine, spark_settings
from packline.runs.ledger import COUNTS, REJECTS, Ledger
from packline.runs.manifests import ExportManifest, Manifest, PackManifest, Trigger
from packline.runs.rebuild_reason import LOST, explain
from packline.runs.repair import discard_damaged, export_is_whole
from packline.runs.result import Result, finish, write_failure
from packline.runs.run import Run
from packline.runs.setup.start import start
from packline.runs.warnings import kept_warnings
from packline.stages.curate import curate
from packline.stages.export import export
from packline.stages.export.preflight import check_kinds, check_sources
from packline.stages.pack import pack
from packline.stages.tokenize import tokenize
from packline.stages.verify import check_new_file, verify
from packline.stages.write import layout_of, write
from packline.stages.write.file_plan import RowRange
from packline.stages.write.row_file import FileTask, write_file
from packline.storage import Place, place_of
from packline.storage.disk import DiskPlace
from packline.store.shards import Shard
from packline.trainers import format_for
from packline.trainers.base import Tally

log = logging.getLogger("packline")

STAGES: dict[str, Callable[[Run, Engine], Manifest]] = {
    "export": export,
    "curate": curate,
    "tokenize": tokenize,
    "pack": pack,
    "write": write,
    "verify": verify,
}

_REPAIRS = 2  # in one stage
_BY_HAND = Trigger()


def run(
    recipe: Recipe | str | os.PathLike[str],
    *,
    date: datetime.date | str | None = None,
    rebuild: str | Sequence[str] = (),
    publish: bool = True,
) -> Result:
    """Run every stage of a recipe, or of the recipe in a YAML file, and publish the output.

    `date` is the day that `{{ ds }}` stands for, by default today in UTC. `rebuild` names stages that may
    reuse nothing; the later ones follow if the result differs. With `publish=False`, the run makes its
    version and leaves `latest` alone. Progress goes to the `packline` logger.
    Raises `RecipeError` before any work, and `PacklineError` if the run fails.
    """
    if isinstance(recipe, str | os.PathLike):
        recipe = Recipe.load(recipe)
    elif not isinstance(recipe, Recipe):
        raise RecipeError(f"Expected a Recipe or a path, not a {type(recipe).__name__}. Use Recipe(**keys).")
    rebuild = [rebuild] if isinstance(rebuild, str) else rebuild or ()
    trigger = Trigger(why_unpublished="" if publish else "the run was told not to publish")
    with disk_errors():
        started = begin(recipe, interval_of(date), rebuild=rebuild, trigger=trigger)
        run_stages(started, list(STAGES))
        return finish(started, list(STAGES))


def run_stages(run: Run, stages: Sequence[str], owner: str = "", advice: Sequence[str] = ()) -> None:
    """Run stages that follow each other. If one fails, the run gets a report of the failure.

    `owner` is the DAG run that the report names, and `advice` is added to an error in the data or the recipe.
    """
    stage = stages[0]
    try:
        with disk_errors():
            for _, group in groupby(stages, partial(_is_on_spark, run.recipe, run.job.trigger)):
                on_one_engine = list(group)
                with open_engine(run, on_one_engine[0]) as engine:
                    for stage in on_one_engine:
                        run_stage(stage, run, engine)
            # An Airflow task fails on the rejects that it found. A whole run waits for pack, which lists all.
            if stage in _before("pack"):
                Ledger.before_pack(run, stage).check()
    except PacklineError as error:
        with suppress(OSError, PacklineError):  # the error that matters is the first
            if not isinstance(error, TransientError):
                error.args += tuple(advice)
                _list_rejects(run)
            error.report = write_failure(run, stage, error.args, owner)
        raise


def _list_rejects(run: Run) -> None:
    """List the rejects that a failed run has found so far, unless pack has written the full list."""
    done = [stage for stage in _before("pack") if run.path_of(stage).state()]
    if done and not run.path_of(COUNTS).state():
        Ledger.before_pack(run, done[-1]).write_lists()


def _is_on_spark(recipe: Recipe, trigger: Trigger, stage: str) -> bool:
    """A DAG that names no engine runs only export on Spark, since each task on Spark must start a JVM."""
    kind = recipe.engine.kind
    return kind == "spark" or (kind is None and stage == "export" and bool(trigger.dag_run))


def run_to_file(recipe: Recipe, target: Path) -> tuple[RecordCounts, Tally, Place]:
    """Run a recipe into one file instead of a version. Returns the counts and the list of rejects.

    The recipe's store must be on the same disk as `target`.
    """
    run = begin(recipe, None)
    sources = [path_in(recipe, recipe.tokenizer.path), *(Path(file.path) for file in run.job.inputs)]
    companions = FORMATS[format_for(recipe.output.trainer, recipe.output.format)].companions(target.name)
    for path in (target, *map(target.with_name, companions)):
        if path.exists() and any(map(path.samefile, sources)):
            raise RecipeError(
                f"Writing {target} would overwrite {path}, which is an input. Choose another name."
            )
    with open_engine(run) as engine:
        for stage in _before("write"):
            run_stage(stage, run, engine)
    packed = run.manifest("pack", PackManifest)
    folder = run.store.root / "file"
    groups = _training_groups(run, packed)
    log.info(f"write: {sum(group.rows for group in groups):,} rows")
    stretches, layout = [RowRange(group, 0, group.rows) for group in groups], layout_of(run, packed)
    written = write_file(FileTask(run.store, stretches, layout, folder, target.name, 0))
    check_new_file(run.store, Written(folder, written, layout))
    # Two files can't be swapped at once. Without its index a file fails to open; with an old one it misreads.
    for companion in written.companions:
        target.with_name(companion.name).unlink(missing_ok=True)
    for stored in [written.file, *written.companions]:
        (folder / stored.name).move_to(place_of(target.with_name(stored.name)))
    return Ledger(run, packed.limits).records, written.tally, run.folder / REJECTS


def _training_groups(run: Run, packed: PackManifest) -> list[Shard]:
    """One file has no place for another split, and all that it holds gets trained."""
    splits = [run.job.splits[number] for number in packed.splits]
    if held_out := " and ".join(sorted(set(splits) - {TRAIN})):
        log.warning(f"The records of the {held_out} split are not in the output, which is for training.")
    return [group for group, split in zip(packed.shards, splits, strict=True) if split == TRAIN]


def begin(
    recipe: Recipe,
    interval: Interval | None,
    label: str = "",
    rebuild: Sequence[str] = (),
    trigger: Trigger = _BY_HAND,
) -> Run:
    for stage in rebuild:
        if stage not in STAGES:
            raise RecipeError(sentence(f"rebuild: {one_of(stage, STAGES)}"))
    if _is_on_spark(recipe, trigger, "export"):
        require_spark(spark_settings(recipe))
    return start(recipe, interval, label, rebuild, trigger)


def run_stage(stage: str, run: Run, engine: Engine) -> Manifest:
    """If it meets a damaged shard, the stages before it run again, and build what is lost."""
    repairs = 0
    with run.lease.renewed():
        while True:
            try:
                if repairs:
                    _repair(stage, run, engine)
                return _commit(stage, run, engine)
            except Damaged as error:
                if repairs == _REPAIRS:
                    raise TransientError(
                        f"{error}, even after it was built again. Check the store's disk, and that every "
                        "machine sees it alike."
                    ) from None
                log.warning(f"{error}. Checking the store, to build again what is lost.")
                repairs += 1


def _commit(stage: str, run: Run, engine: Engine, first: Manifest | None = None) -> Manifest:
    """`first` is the stage's manifest from earlier in this run, if it is being repaired."""
    began = time.monotonic()
    with kept_warnings() as warnings:
        manifest = STAGES[stage](run, engine)
    manifest.warnings = warnings
    manifest.seconds = round(time.monotonic() - began + (first.seconds if first else 0), 3)
    explain(run, stage, manifest)
    if first:
        manifest.why = first.why or (LOST if manifest.built else "")
        again = min(first.built, manifest.reused)
        manifest.built, manifest.reused = manifest.built + again, manifest.reused - again
    run.commit(stage, manifest)
    counts = f"{manifest.built:,} built, {manifest.reused:,} reused, {manifest.seconds:.1f} s"
    log.info(f"{stage}: {counts} ({manifest.why})" if manifest.why else f"{stage}: {counts}")
    if isinstance(manifest, ExportManifest):
        check_sources(run, manifest)
        check_kinds(run, manifest)
    return manifest


def _before(stage: str) -> list[str]:
    return list(STAGES)[: list(STAGES).index(stage)]


def _repair(stage: str, run: Run, engine: Engine) -> None:
    discard_damaged(run, engine)
    run = replace(run, job=msgspec.structs.replace(run.job, rebuild=[]))
    for earlier in _before(stage):
        if earlier == "export" and export_is_whole(run):
            continue  # it would read the sources, which may have moved on
        first = run.manifest(earlier, Manifest)
        if _commit(earlier, run, engine, first).fingerprint != first.fingerprint:
            raise PacklineError(
                f"Part of the store was lost, and {earlier} now gives another result: a source changed "
                "during the run. Start the run again from export."
            )


def open_engine(run: Run, stage: str = "export") -> closing[Engine]:
    """The engine that this stage runs on."""
    settings = run.recipe.engine
    if _is_on_spark(run.recipe, run.job.trigger, stage):
        return closing(spark_engine(run.recipe, needs_of(run, sources=not run.resumed)))
    # A disk that holds the store has room for a shuffle, which the temporary folder may lack.
    root = run.store.root
    if isinstance(root, DiskPlace):
        scratch = root.path / "shuffle" / run.job.run_id
    else:
        scratch = Path(tempfile.gettempdir(), f"packline-{run.job.run_id}")
    return closing(LocalEngine(settings.workers, scratch))
