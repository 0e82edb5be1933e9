"""Write: turn rows into one trainer's columns in one file format, with each sample's origin beside them."""

import logging
import re
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from packline.engines.base import Engine
from packline.model.splits import LEFT_OUT
from packline.output.images import LISTING
from packline.output.layout import OutputLayout
from packline.output.read_back import problem_with_bytes
from packline.output.version import MANIFEST, RowFile, StoredImages, Version
from packline.packing.lengths import BIN_ENDS, summed
from packline.runs.manifests import Manifest, PackManifest, WriteManifest
from packline.runs.run import Run
from packline.stages.write.description import layout_of, settings_of_version
from packline.stages.write.file_plan import plan_files
from packline.stages.write.images import copy_images, plan_images
from packline.stages.write.row_file import FileTask, Receipt, check_or_write, states_of
from packline.storage import Place
from packline.storage.documents import digest, read_json
from packline.store.shards import Shard
from packline.store.token_index import id_of

log = logging.getLogger("packline")

LOGIC = 5


def write(run: Run, engine: Engine) -> WriteManifest:
    packed = run.manifest("pack", PackManifest)
    stems = _stems(run, packed)
    described = settings_of_version(run, packed)
    run.depends_on(described["output"], *(f"output.{key}" for key in described["output"] if key != "task"))
    run.depends_on(packed.sources and stems, *(f"sources[{n}].name" for n in range(len(run.recipe.sources))))
    plugins = run.depends_on(run.job.plugins, "a plugin")
    fingerprint = digest("write", LOGIC, packed.fingerprint, described, stems, plugins)[:16]
    folder, layout = run.output.version(fingerprint), layout_of(run, packed)
    images = plan_images(run, engine, packed, folder)
    stored, copies = (images.stored, images.tasks) if images else (None, [])
    tasks = _plan(run, zip(stems, packed.shards, strict=True), layout, folder, stored)
    names = [name for task in tasks for name in task.names] + [LISTING] * bool(images)
    run.lease.update(version=fingerprint, files=names)
    run.lease.hold("files", [task.key for task in tasks] + [each.key for each in copies])

    may_reuse = not run.output.is_marked(fingerprint) and "write" not in run.job.rebuild
    copied = engine.map("write (images)", partial(copy_images, may_reuse), copies) if images else []
    if images and (not may_reuse or problem_with_bytes(folder, images.stored.listing)):
        (folder / LISTING).write_bytes(images.listing, durable=True, within=folder.parent)
    files, expected = _written_before(folder, tasks) if may_reuse else ({}, {})
    doubtful = [(task, expected.get(task.name)) for task in tasks if task.name not in files]
    results = engine.map("write", check_or_write, doubtful)
    files |= {written.file.name: written for written, _ in results}
    built = sum(is_new for _, is_new in results) + sum(copied)
    in_order = [files[task.name] for task in tasks]
    _warn_of_large(in_order, layout.max_shard_size)
    _warn_beyond_context(run, packed, layout)
    reused = len(tasks) + len(copies) - built
    return WriteManifest(layout, in_order, stored, fingerprint=fingerprint, built=built, reused=reused)


def _written_before(folder: Place, tasks: list[FileTask]) -> tuple[dict[str, RowFile], dict[str, RowFile]]:
    """Two maps by name: the row files untouched since they were written, and all the known row files."""

    def look(task: FileTask) -> tuple[RowFile, bool] | None:
        receipt = task.store.recall("files", task.key, Receipt)
        return (receipt.written, receipt.states == states_of(task)) if receipt else None

    version = read_json(folder / MANIFEST, Version)
    listed = version.row_files if version else []
    found = list(filter(None, folder.each(look, tasks)))
    return (
        {written.file.name: written for written, is_untouched in found if is_untouched},
        {written.file.name: written for written in listed + [written for written, _ in found]},
    )


def _plan(
    run: Run,
    groups: Iterable[tuple[str, Shard]],
    layout: OutputLayout,
    folder: Place,
    images: StoredImages | None,
) -> list[FileTask]:
    """Make a task for each row file. `groups` pairs each group with the stem of its files' names."""
    tasks: list[FileTask] = []
    by_id = token_shards(run)
    for stem, part in groupby(groups, itemgetter(0)):
        files = plan_files(run.store, [group for _, group in part], layout)
        for number, ranges in enumerate(files):
            name = layout.file_format.file_name(stem, number, len(files))
            tokens = {n: by_id[n] for each in ranges for n in each.group.token_shards}
            tasks.append(FileTask(run.store, ranges, layout, folder, name, len(tasks), tokens, images))
    return tasks


def token_shards(run: Run) -> dict[int, Shard]:
    """The shards that the run's groups may point at, by id."""
    return {id_of(shard): shard for shard in run.manifest("tokenize", Manifest).shards}


def _stems(run: Run, packed: PackManifest) -> list[str]:
    """The start of each group's file names. It has no spaces, since Megatron splits a list at spaces."""
    splits = [run.job.splits[number] for number in packed.splits]
    if not packed.sources:
        return splits
    names = ["_".join(["", *re.findall("[A-Za-z0-9]+", each.name or "")])[:60] for each in run.recipe.sources]
    return [f"{split}-source{n}{names[n]}" for split, n in zip(splits, packed.sources, strict=True)]


def split_of(file: RowFile) -> str:
    return re.split("[-/]", file.file.name)[0]


def _warn_of_large(files: list[RowFile], most_bytes: int) -> None:
    if large := [each.file for each in files if each.file.size > most_bytes]:
        log.warning(
            f"{large[0].name} takes {large[0].size:,} bytes, since no file is smaller than one row and its "
            f"format's header. To keep within output.max_shard_size, raise it above "
            f"{max(each.size for each in large):,}."
        )


def _warn_beyond_context(run: Run, packed: PackManifest, layout: OutputLayout) -> None:
    """Warn if a sample is longer than the model's context. A row may be: positions restart at each sample."""
    context = run.job.tokenizer.model.context
    if not context or layout.profile.whole_documents or layout.record or layout.rows.length <= context:
        return
    for shard in packed.limits:  # read only the shards that may hold such a sample
        if shard.lengths and np.array(summed([shard.lengths.whole]))[context < BIN_ENDS].any():
            limits = run.store.samples(shard)
            longest = (
                int(limits.lengths[limits["split"] != LEFT_OUT].max(initial=0))
                - layout.profile.label_only_tokens
            )
            if longest > context:
                log.warning(
                    f"Some samples are longer than the model's context of {context:,} tokens: one has "
                    f"{min(longest, layout.rows.length):,}. Unless you are extending the context, lower "
                    f"pack.length to {context}."
                )
                return
