"""Write: rows to one trainer's columns in one file format, with each sample's origin beside them."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from packline.engines.base import Engine
from packline.packing.samples import Rows
from packline.places import Place
from packline.records.formats.base import FileSpec, Format
from packline.records.trainers.base import RowSpec, Tally, Trainer
from packline.sources.rules import Rules
from packline.stages.limit import limit_of
from packline.stages.manifests import PackManifest, RecordFile, StoredFile, Version, WriteManifest
from packline.stages.pack import shuffle_seed
from packline.stages.run import Run
from packline.stages.tables import ORIGINS, read_samples
from packline.store.files import digest, read_json, sha256
from packline.store.output import MANIFEST
from packline.store.shards import Shard, Store, arrow_writer

LOGIC = 1

SPLIT = "train"

_BATCH_SLOTS = 1 << 20  # a whole group's columns at once would take far more memory
# A small output gets a few files all the same, so that several cores can write and read it.
_FEW_FILES, _SMALLEST_FILE_BYTES = 4, 16_000_000


@dataclass(frozen=True)
class FileTask:
    store: Store
    stretches: list[tuple[Shard, int, int]]  # a group, its first row and its last + 1
    trainer: Trainer
    row_spec: RowSpec
    format: Format
    file_spec: FileSpec
    folder: Place
    name: str
    origins_name: str


def settings(run: Run) -> dict[str, Any]:
    """Every setting that changes the records, given the inputs."""
    recipe, tokenizer = run.recipe, run.job.tokenizer
    return {
        "sources": {
            str(number): _shown(rules) for number, rules in enumerate(run.job.rules) if rules != Rules()
        },
        "tokenizer": {
            "digest": tokenizer.shard.key,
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
        "shards": recipe.shards.model_dump(),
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

    version = read_json(folder / MANIFEST, Version)
    earlier = version.splits[SPLIT].files if version else []
    files = {each.file.name: each for each in earlier if _intact(run.store, folder, each)}
    missing = [task for task in tasks if task.name not in files]
    files |= {each.file.name: each for each in engine.map("write", write_file, missing)}
    return WriteManifest(
        [files[task.name] for task in tasks],
        fingerprint=fingerprint,
        built=len(missing),
        reused=len(tasks) - len(missing),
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


def _intact(store: Store, folder: Place, record_file: RecordFile) -> bool:
    for stored in record_file.parts:
        state = (folder / stored.name).state()
        if state is None:
            return False
        if store.recall(state, "sha256") != [stored.sha256]:
            with (folder / stored.name).on_disk() as path:
                if sha256(path) != stored.sha256:
                    return False
            store.remember(state, "sha256", [stored.sha256])
    return True


def write_file(task: FileTask) -> RecordFile:
    tally = Tally()  # counted from the samples, so that verify checks the trainer and the format against it

    def batches(origins: pa.ipc.RecordBatchFileWriter) -> Iterator[pa.RecordBatch]:
        nonlocal tally
        for rows in _row_batches(task):
            samples = rows.samples
            slots = samples.lengths - task.trainer.label_only_tokens
            columns = [rows.numbers + tally.rows, samples.inputs, samples.lines, slots]
            origins.write_batch(pa.record_batch(columns, schema=ORIGINS))
            trained = np.count_nonzero(samples.trained) - np.count_nonzero(
                samples.trained[samples.offsets[:-1]]
            )
            tally += Tally(len(rows), len(samples), int(slots.sum()), int(trained))
            yield task.trainer.columns(rows, task.row_spec)

    def stored(name: str, path: Path) -> StoredFile:
        return StoredFile(name, path.stat().st_size, sha256(path))

    with (
        (task.folder / task.name).staged(durable=True) as path,
        (task.folder / task.origins_name).staged(durable=True) as origins_path,
    ):
        with arrow_writer(origins_path, ORIGINS) as origins:
            task.format.write(path, batches(origins), task.file_spec)
        names = [task.name + ending for ending in ("", *task.format.companions)]
        file, *companions = (stored(name, path.with_name(name)) for name in names)
        return RecordFile(file, companions, stored(task.origins_name, origins_path), tally)


def _row_batches(task: FileTask) -> Iterator[Rows]:
    step = max(1, _BATCH_SLOTS // task.row_spec.length)
    for group, start, stop in task.stretches:
        batch = next(task.store.batches(group))
        rows = Rows(read_samples(batch), batch["row"].to_numpy())
        for first in range(start, stop, step):
            yield rows.slice(first, min(first + step, stop))
