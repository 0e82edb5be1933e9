"""Write: rows to one trainer's columns in one file format, with each sample's origin beside them."""

import math
from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import Any

import msgspec

from packline.engines.base import Engine
from packline.places import Place
from packline.records.formats.base import FileSpec
from packline.records.trainers.base import RowSpec
from packline.sources.rules import Rules
from packline.stages.limit import limit_of
from packline.stages.manifests import PackManifest, RecordFile, Version, WriteManifest
from packline.stages.pack import shuffle_seed
from packline.stages.record_file import FileTask, Receipt, check_or_write, states_of
from packline.stages.run import Run
from packline.store.files import digest, read_json
from packline.store.output import MANIFEST
from packline.store.shards import Shard

LOGIC = 1

SPLIT = "train"

# A small output gets a few files all the same, so that several cores can write and read it.
_FEW_FILES, _SMALLEST_FILE_BYTES = 4, 16_000_000


def settings(run: Run) -> dict[str, Any]:
    """Every setting that changes the records, given the inputs."""
    recipe, tokenizer = run.recipe, run.job.tokenizer
    return {
        "sources": {
            str(number): _shown(rules) for number, rules in enumerate(run.job.rules) if rules != Rules()
        },
        "tokenizer": {
            "digest": tokenizer.key,
            "vocab_size": tokenizer.vocab_size,
            "pad_id": tokenizer.pad_id,
        },
        "chat": recipe.chat.model_dump(exclude={"template"}),
        "pack": {
            "length": recipe.pack.length,
            "strategy": recipe.pack.strategy,
            "overflow": limit_of(run).overflow,
            "shuffle": shuffle_seed(run) is not None,
            "seed": shuffle_seed(run),
        },
        "output": {
            "trainer": recipe.output.trainer,
            "format": run.format_name,
            "max_shard_size": recipe.output.max_shard_size,
        },
        "shards": recipe.shards.model_dump(exclude={"compression"}),
    }


def _shown(rules: Rules) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(rules)
    if transform := rules.transform:
        shown["transform"] = {
            "name": f"{transform.module}:{transform.function}",
            "digest": digest(transform.code),
        }
    return shown


def write(run: Run, engine: Engine) -> WriteManifest:
    packed = run.manifest("pack", PackManifest)
    fingerprint = digest("write", LOGIC, packed.fingerprint, settings(run))[:16]
    folder = run.output.version(fingerprint)
    tasks = _plan(run, packed.shards, folder)
    run.lease.update(version=fingerprint, files=[name for task in tasks for name in task.names])
    run.lease.hold("files", [task.key for task in tasks])

    may_reuse = not run.output.is_doomed(fingerprint) and "write" not in run.job.rebuild
    files, expected = _written_before(folder, tasks) if may_reuse else ({}, {})
    doubtful = [(task, expected.get(task.name)) for task in tasks if task.name not in files]
    results = engine.map("write", check_or_write, doubtful)
    files |= {written.file.name: written for written, _ in results}
    built = sum(is_new for _, is_new in results)
    return WriteManifest(
        [files[task.name] for task in tasks], fingerprint=fingerprint, built=built, reused=len(tasks) - built
    )


def _written_before(
    folder: Place, tasks: list[FileTask]
) -> tuple[dict[str, RecordFile], dict[str, RecordFile]]:
    """By name: the files that are untouched since they were written, and what all the known ones held."""

    def look(task: FileTask) -> tuple[RecordFile, bool] | None:
        receipt = task.store.recall("files", task.key, Receipt)
        return (receipt.written, receipt.states == states_of(task)) if receipt else None

    version = read_json(folder / MANIFEST, Version)
    listed = [file for split in version.splits.values() for file in split.files] if version else []
    found = list(filter(None, folder.each(look, tasks)))
    return (
        {written.file.name: written for written, is_untouched in found if is_untouched},
        {written.file.name: written for written in listed + [written for written, _ in found]},
    )


def _plan(run: Run, groups: list[Shard], folder: Place) -> list[FileTask]:
    """Files of equal row counts, sized as if nothing compressed, so each is written under its final name."""
    firsts = list(accumulate((group.rows for group in groups), initial=0))
    rows, spec = firsts[-1], _file_spec(run)
    few = min(_FEW_FILES, rows, rows * spec.row_bytes // _SMALLEST_FILE_BYTES)
    count = max(few, math.ceil(rows / run.format.rows_per_file(spec)))
    tasks = []
    for number, (start, stop) in enumerate(pairwise(rows * n // count for n in range(count + 1))):
        stretches = [
            (groups[n], max(start, firsts[n]) - firsts[n], min(stop, firsts[n + 1]) - firsts[n])
            for n in range(bisect_right(firsts, start) - 1, bisect_right(firsts, stop - 1))
        ]
        name = f"{SPLIT}-{number:05d}-of-{count:05d}{run.format.suffix}"
        tasks.append(file_task(run, stretches, folder / name, f"origins/{number:05d}.origins"))
    return tasks


def file_task(run: Run, stretches: list[tuple[Shard, int, int]], path: Place, origins_name: str) -> FileTask:
    row_spec = RowSpec(run.recipe.pack.length, run.recipe.pack.strategy != "none", run.job.tokenizer.pad_id)
    return FileTask(
        run.store,
        stretches,
        run.trainer,
        row_spec,
        run.format,
        _file_spec(run),
        path.parent,
        path.name,
        origins_name,
    )


def _file_spec(run: Run) -> FileSpec:
    return FileSpec(run.trainer.column_names, run.recipe.pack.length, run.recipe.output.max_shard_size)
