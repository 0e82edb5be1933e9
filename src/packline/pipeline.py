"""Run the chain of stages, repair a damaged store, and report a failure."""

import datetime
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import msgspec

from packline.engines import process
from packline.engines.base import Engine
from packline.engines.local import LocalEngine
from packline.engines.spark.sessions import require_spark
from packline.errors import Damaged, PacklineError, RecipeError, TransientError, disk_errors
from packline.recipe import Recipe
from packline.recipe.dates import Interval, interval_of
from packline.recipe.problems import one_of, sentence
from packline.runs.accounts.ledger import COUNTS, Ledger
from packline.runs.accounts.scrubbing import scrubbed_errors
from packline.runs.cluster import spark_engine_for, spark_settings
from packline.runs.manifests import ExportManifest, Manifest, Trigger
from packline.runs.outcome.rebuild_reason import LOST, explain
from packline.runs.outcome.result import Result, finish, write_failure
from packline.runs.repair import discard_damaged, export_is_whole
from packline.runs.run import Run
from packline.runs.setup.start import start
from packline.runs.warnings import kept_warnings
from packline.stages.curate import curate
from packline.stages.export import export
from packline.stages.export.preflight import check_kinds, check_labels, check_sources
from packline.stages.pack import pack
from packline.stages.tokenize import in_exports_pass, tokenize
from packline.stages.verify import verify
from packline.stages.write import write
from packline.storage.disk import DiskPlace
from packline.storage.documents import digest
from packline.storage.temporary import temporary_folder

log = logging.getLogger("packline")


class Stage(NamedTuple):
    run: Callable[[Run, Engine], Manifest]
    reads: tuple[str, ...]  # the stages whose results it uses


STAGES = {
    "export": Stage(lambda run, engine: export(run, engine, in_exports_pass(run)), ()),
    "curate": Stage(curate, ("export",)),
    "tokenize": Stage(tokenize, ("export",)),
    "pack": Stage(pack, ("tokenize", "curate")),
    "write": Stage(write, ("pack",)),
    "verify": Stage(verify, ("write",)),
}

_REPAIRS = 2  # the most repairs that one stage may try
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
    why_unpublished = "" if publish else "the run was told not to publish"
    with disk_errors(), temporary_folder() as sign_of_life:
        trigger = Trigger(why_unpublished, process=str(sign_of_life))
        started = begin(recipe, interval_of(date), rebuild=rebuild, trigger=trigger)
        run_stages(started, list(STAGES))
        return finish(started, list(STAGES))


def run_stages(run: Run, stages: Sequence[str], owner: str = "", advice: Sequence[str] = ()) -> None:
    """Run stages that follow each other. If one fails, the run gets a report of the failure.

    `owner` is the DAG run that the report names, and `advice` is added to an error in the data or the recipe.
    """
    try:
        _run_stages(run, stages, owner, advice)
    except BaseException as error:
        # Tell gc that the run has stopped, unless Airflow may try the task again by itself.
        is_final = isinstance(error, PacklineError) and not isinstance(error, TransientError)
        if is_final or not run.job.trigger.dag_run:
            with suppress(OSError, PacklineError):
                run.lease.update(failed=True)
        raise


def _run_stages(run: Run, stages: Sequence[str], owner: str, advice: Sequence[str]) -> None:
    stage = stages[0]
    try:
        with disk_errors():
            for _, group in groupby(stages, partial(_is_on_spark, run.recipe, run.job.trigger)):
                on_one_engine = list(group)
                with open_engine(run, on_one_engine[0]) as engine:
                    for stage in on_one_engine:
                        run_stage(stage, replace(run, stages=on_one_engine), engine)
            # An Airflow task checks the rejects found so far. A whole run waits for pack, to list them all.
            if stage in stages_before("pack"):
                Ledger.before_pack(run, stage).check()
    except PacklineError as error:
        with suppress(OSError, PacklineError):  # the error that matters is the first
            if not isinstance(error, TransientError):
                error.add(*advice)
                _list_rejects(run)
            error.report = write_failure(run, stage, error.args, owner)
        raise


def _list_rejects(run: Run) -> None:
    """List the rejects that a failed run has found so far, unless pack has written the full list."""
    done = [stage for stage in stages_before("pack") if run.path_of(stage).state()]
    if done and not run.path_of(COUNTS).state():
        Ledger.before_pack(run, done[-1]).write_lists()


def _is_on_spark(recipe: Recipe, trigger: Trigger, stage: str) -> bool:
    """Whether a stage runs on Spark.

    A DAG that names no engine runs only export on Spark, since each task on Spark must start a JVM.
    """
    kind = recipe.engine.kind
    return kind == "spark" or (kind is None and stage == "export" and bool(trigger.dag_run))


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
    """Run and commit one stage. If it meets a damaged shard, the earlier stages rebuild what is lost."""
    repairs = 0
    sees_originals = stage in stages_before("tokenize")
    with run.lease.renewed(), scrubbed_errors(run.recipe.curate.redact if sees_originals else []):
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
    """Run a stage and commit its manifest. In a repair, `first` is its manifest from earlier in this run."""
    began = time.monotonic()
    run.settings_used.clear()
    with kept_warnings() as warnings:
        manifest = STAGES[stage].run(run, engine)
    manifest.settings = {name: digest(sorted(keys)) for name, keys in run.settings_used.items() if keys}
    manifest.warnings = warnings
    manifest.seconds = round(time.monotonic() - began + (first.seconds if first else 0), 3)
    explain(run, stage, manifest, STAGES[stage].reads)
    if first:
        manifest.rebuild_reason = first.rebuild_reason or (LOST if manifest.built else "")
        again = min(first.built, manifest.reused)
        manifest.built, manifest.reused = manifest.built + again, manifest.reused - again
    run.commit(stage, manifest)
    counts = f"{manifest.built:,} built, {manifest.reused:,} reused, {manifest.seconds:.1f} s"
    log.info(
        f"{stage}: {counts} ({manifest.rebuild_reason})" if manifest.rebuild_reason else f"{stage}: {counts}"
    )
    if isinstance(manifest, ExportManifest):
        check_sources(run, manifest)
        check_kinds(run, manifest)
        check_labels(run, manifest)
    return manifest


def stages_before(stage: str) -> list[str]:
    return list(STAGES)[: list(STAGES).index(stage)]


def _repair(stage: str, run: Run, engine: Engine) -> None:
    discard_damaged(run, engine)
    run = replace(run, job=msgspec.structs.replace(run.job, rebuild=[]))
    for earlier in stages_before(stage):
        if earlier == "export" and export_is_whole(run):
            continue  # export would read the sources again, and they may have changed
        first = run.manifest(earlier, Manifest)
        if _commit(earlier, run, engine, first).fingerprint != first.fingerprint:
            raise PacklineError(
                f"Part of the store was lost, and {earlier} now gives another result: a source changed "
                "during the run. Start the run again from export."
            )


@contextmanager
def open_engine(run: Run, stage: str = "export") -> Iterator[Engine]:
    """The engine that this stage runs on."""
    if _is_on_spark(run.recipe, run.job.trigger, stage):
        with closing(spark_engine_for(run, reads_files=not run.resumed)) as engine:
            yield engine
        return
    # A disk that holds the store has room for a shuffle, which the temporary folder may lack.
    root = run.store.root
    with (
        nullcontext(root.path / "shuffle") if isinstance(root, DiskPlace) else temporary_folder() as folder,
        closing(
            LocalEngine(run.recipe.engine.workers, folder / run.job.run_id, fork=_may_fork(run))
        ) as local,
    ):
        yield local


def _may_fork(run: Run) -> bool:
    """Whether the workers would need no foreign code and no storage client, whose threads a fork would lose.

    Foreign code is a caller's program, a transform, a filter's function or a plugin.
    """
    job, sources = run.job, run.recipe.sources
    has_code = (
        job.plugins or any(each.transform for each in job.rules) or any(each.function for each in job.filters)
    )
    folders = [folder for each in sources for folder in (each.image_folder, *each.allowed_folders) if folder]
    places = [str(run.store.root), job.output, *folders, *(each.path for each in job.inputs)]
    is_local = all(each.path for each in sources) and not any("://" in place for place in places)
    return process.is_ours and sys.platform == "linux" and is_local and not has_code
