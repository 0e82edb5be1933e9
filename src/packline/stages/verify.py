"""Verify: read every new file back, then make the version exist and move `latest`."""

import logging
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from packline.engines.base import Engine
from packline.errors import PacklineError
from packline.places import Place
from packline.records.formats.base import Format
from packline.records.trainers.base import Tally, Trainer
from packline.stages.export import require_unchanged_inputs
from packline.stages.ledger import Ledger
from packline.stages.manifests import (
    ExportManifest,
    Manifest,
    PackManifest,
    RecordFile,
    Split,
    Version,
    VersionInput,
    WriteManifest,
)
from packline.stages.record_file import file_key
from packline.stages.run import Run
from packline.stages.write import SPLIT, settings
from packline.store.files import read_json, sha256, to_json
from packline.store.output import MANIFEST, Latest

log = logging.getLogger("packline")


@dataclass(frozen=True)
class CheckTask:
    folder: Place
    written: RecordFile
    trainer: Trainer
    format: Format
    length: int
    vocab_size: int
    receipt: Place


class _Unreadable(PacklineError):
    """A file is not what was written."""


def check_task(run: Run, folder: Place, written: RecordFile) -> CheckTask:
    receipt = run.store.path("files", file_key(folder / written.file.name))
    return CheckTask(
        folder,
        written,
        run.trainer,
        run.format,
        run.recipe.pack.length,
        run.job.tokenizer.vocab_size,
        receipt,
    )


def verify(run: Run, engine: Engine) -> Manifest:
    written = run.manifest("write", WriteManifest)
    folder = run.output.version(written.fingerprint)
    doom = run.output.doom(written.fingerprint)
    earlier = None if doom.state() else read_json(folder / MANIFEST, Version)
    version = _version(run, written)
    # The write stage has just made sure that the files of an existing version are as they were.
    unchanged = earlier is not None and _without_names(earlier) == _without_names(version)
    is_checked = unchanged and not written.built and "verify" not in run.job.rebuild
    tasks = [] if is_checked else [check_task(run, folder, each) for each in written.files]
    engine.map("verify", check_file, tasks)
    if not run.resumed:
        require_unchanged_inputs(run)
    if not unchanged:
        (folder / MANIFEST).write_bytes(to_json(version), durable=True, within=folder.parent)
        doom.delete()

    job = run.job
    latest = run.output.publish(Latest(written.fingerprint, job.interval_end, job.started, job.run_id))
    if latest.fingerprint != written.fingerprint:
        log.warning(
            f"latest stays at {latest.fingerprint}, which a run for a later time made "
            f"({latest.interval_end:%Y-%m-%d %H:%M} UTC). This run's version is {folder}"
        )
    reused = len(written.files) - len(tasks)
    return Manifest(fingerprint=written.fingerprint, built=len(tasks), reused=reused)


def _without_names(version: Version) -> bytes:
    """A version keeps the names that its inputs had when it was made."""
    inputs = [msgspec.structs.replace(each, name="", source=0) for each in version.inputs]
    return msgspec.json.encode(msgspec.structs.replace(version, inputs=inputs), order="sorted")


def _version(run: Run, written: WriteManifest) -> Version:
    limits = run.manifest("pack", PackManifest).limits
    records = Ledger(run, limits).records
    tally = sum((each.tally for each in written.files), Tally())
    if tally.tokens != sum(shard.tokens for shard in limits):
        raise PacklineError(
            f"The counts in {run.output.version(written.fingerprint) / MANIFEST} are not those of the "
            "records. Run again with --rebuild write."
        )
    exported = run.manifest("export", ExportManifest)
    lines = [0] * len(run.job.inputs)
    for origin, shard in zip(exported.origins, exported.shards, strict=True):
        lines[origin.input] += shard.lines
    inputs = [
        VersionInput(file.source, file.name, count) for file, count in zip(run.job.inputs, lines, strict=True)
    ]
    return Version(written.fingerprint, settings(run), inputs, records, {SPLIT: Split(tally, written.files)})


def check_file(task: CheckTask) -> None:
    try:
        _check_file(task)
    except _Unreadable:
        task.receipt.delete()  # or a rerun would take the file on trust
        raise


def _check_file(task: CheckTask) -> None:
    written = task.written
    with (
        (task.folder / written.file.name).on_disk(task.format.companions) as copy,
        (task.folder / written.origins.name).on_disk() as origins,
    ):
        for stored in written.parts:
            if sha256(origins if stored is written.origins else copy.with_name(stored.name)) != stored.sha256:
                raise _damaged(task.folder / stored.name, "its checksum is not that of what was written")
        _check_rows(task, copy)


def _check_rows(task: CheckTask, copy: Path) -> None:
    path = task.folder / task.written.file.name
    tally = Tally()
    try:
        for batch in task.format.read(copy):
            if any((np.diff(column.offsets.to_numpy()) != task.length).any() for column in batch.columns):
                raise _damaged(path, f"a row is not {task.length:,} long")
            ids = batch["input_ids"].flatten().to_numpy()
            if ids.min() < 0 or ids.max() >= task.vocab_size:
                raise _damaged(path, f"it holds an id outside the vocabulary of {task.vocab_size:,}")
            tally += task.trainer.tally(batch)
    except (ValueError, KeyError, pa.ArrowException, sqlite3.Error) as error:
        raise _damaged(path, str(error)) from None
    if tally != task.written.tally:
        raise _damaged(path, f"it holds {tally}, but {task.written.tally} went in")


def _damaged(path: Place, why: str) -> PacklineError:
    return _Unreadable(
        f"{path} did not read back as written: {why}. Nothing was published. "
        "Check the disk, and run again with --rebuild write."
    )
