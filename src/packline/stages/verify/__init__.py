"""Verify: read every new file back, then commit the version's manifest and move `latest`."""

from collections import Counter
from functools import partial, reduce
from itertools import groupby
from operator import add

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from packline.engines.base import Engine
from packline.errors import PacklineError, Unreadable
from packline.model.rows import Rows
from packline.model.values.arrays import gather
from packline.output.history.folder import Latest
from packline.output.history.publishing import Publication, publish
from packline.output.images import check_images
from packline.output.layout import OutputLayout
from packline.output.read_back import WrittenFile, checked_rows, problem_with_bytes
from packline.output.version import (
    MANIFEST,
    ImageTally,
    Split,
    StoredFile,
    TokenizerName,
    Version,
    VersionInput,
    whole_version,
    write_version,
)
from packline.runs.accounts.ledger import Ledger
from packline.runs.manifests import ExportManifest, PackManifest, VerifyManifest, WriteManifest
from packline.runs.run import Run
from packline.sharding.load import Load
from packline.stages.export.unchanged import require_unchanged_inputs
from packline.stages.verify.sidecars import sidecars
from packline.stages.write import split_of
from packline.stages.write.description import settings_of_version
from packline.stages.write.row_file import file_key
from packline.storage import Place
from packline.store.shards import Store
from packline.trainers.base import Tally


def verify(run: Run, engine: Engine) -> VerifyManifest:
    written = run.manifest("write", WriteManifest)
    folder = run.output.version(written.fingerprint)
    mark = run.output.deletion_mark(written.fingerprint)
    earlier = None if mark.state() else whole_version(folder)
    version = _version(run, written)
    # The write stage has just made sure that the files of an existing version are as they were.
    unchanged = earlier is not None and _comparable(earlier) == _comparable(version)
    is_checked = unchanged and not written.built and "verify" not in run.job.rebuild
    tasks = [] if is_checked else [WrittenFile(folder, each, written.layout) for each in written.files]
    check = partial(check_new_file, run.store, embedding_shards=run.recipe.output.embedding_shards)
    loads = list(zip(written.files, engine.map("verify", check, tasks), strict=False))
    if version.images and not is_checked and (problems := check_images(folder, version.images, engine.map)):
        raise _not_published(problems[0])
    for name, split in version.splits.items():
        if own := [load for file, load in loads if load and split_of(file) == name]:
            version.splits[name] = msgspec.structs.replace(
                split, embedding_shards=reduce(add, own).by_shard()
            )
    if not run.resumed:
        require_unchanged_inputs(run)
    if earlier and unchanged:
        version = earlier
    if not unchanged or any(problem_with_bytes(folder, file) for file in version.other_files):
        version = msgspec.structs.replace(version, other_files=_write_other_files(run, folder, version))
        write_version(folder, version)
        mark.delete()

    reused = len(written.files) - len(tasks)
    publication = _publish(run, written.fingerprint)
    return VerifyManifest(publication, fingerprint=written.fingerprint, built=len(tasks), reused=reused)


def _publish(run: Run, fingerprint: str) -> Publication:
    job, trigger = run.job, run.job.trigger
    if trigger.why_unpublished:
        latest = run.output.latest()
        stays = latest.fingerprint if latest else ""
        return Publication(stays, stays, trigger.why_unpublished)
    asked, mover = trigger.asked or job.started, trigger.dag_run or job.run_id
    new = Latest(
        fingerprint, job.interval_end, asked, job.run_id, job.claim.name, job.claim.file, moved_by=mover
    )
    return publish(run.output, new, asked if trigger.is_cleared else job.started, job.claim)


def _comparable(version: Version) -> bytes:
    """Encode a version for comparison, without the parts that may differ between equal versions.

    A version keeps the names that its inputs and tokenizer had when it was first made. The embedding loads
    and the sidecars follow from the rest.
    """
    inputs = [msgspec.structs.replace(each, name="", source=0) for each in version.inputs]
    splits = {name: Split(split.tally, split.files) for name, split in version.splits.items()}
    return msgspec.json.encode(
        msgspec.structs.replace(version, inputs=inputs, splits=splits, other_files=[], tokenizer=None),
        order="sorted",
    )


def _version(run: Run, written: WriteManifest) -> Version:
    packed = run.manifest("pack", PackManifest)
    records = Ledger(run, packed.limits).records
    by_split = {name: list(files) for name, files in groupby(written.files, split_of)}
    splits = {
        name: Split(sum((each.tally for each in own), Tally()), own, images=_image_tally(run, packed, name))
        for name, own in by_split.items()
    }
    tokens: Counter[str] = Counter()
    for number, group in zip(packed.splits, packed.shards, strict=True):
        tokens[run.job.splits[number]] += group.tokens
    if tokens != {name: split.tally.tokens for name, split in splits.items()}:
        raise PacklineError(
            f"The counts in {run.output.version(written.fingerprint) / MANIFEST} are not those of the "
            "records. Run again with --rebuild write."
        )
    exported = run.manifest("export", ExportManifest)
    lines = [0] * len(run.job.inputs)
    for origin, shard in zip(exported.origins, exported.shards, strict=True):
        for number, part in enumerate(shard.parts, origin.input):
            lines[number] += part.lines * bool(
                shard.lines
            )  # of the pieces of one shard, only the last has lines
    inputs = [
        VersionInput(file.source, file.name, count) for file, count in zip(run.job.inputs, lines, strict=True)
    ]
    model = run.job.tokenizer.model
    return Version(
        written.fingerprint,
        settings_of_version(run, packed),
        inputs,
        records,
        written.layout,
        splits,
        packed.mix,
        tokenizer=TokenizerName(model.name, model.revision) if model.name else None,
        plugins=run.job.plugins,
        images=written.images or UNSET,
    )


def _image_tally(run: Run, packed: PackManifest, split: str) -> ImageTally | UnsetType:
    groups = [
        group for n, group in zip(packed.splits, packed.shards, strict=True) if run.job.splits[n] == split
    ]
    count = sum(group.images for group in groups)
    return ImageTally(count, sum(group.image_tokens for group in groups)) if count else UNSET


def check_new_file(store: Store, written: WrittenFile, embedding_shards: int | None = None) -> Load | None:
    """Read a new row file back and check it. With `embedding_shards`, also return its embedding load."""
    load = None
    try:
        for rows in checked_rows(written):
            if embedding_shards:
                more = _load_of(rows, written.layout, embedding_shards)
                load = load + more if load else more
    except Unreadable as error:
        receipt = store.path("files", file_key(written.folder / written.file.file.name))
        receipt.delete()  # otherwise a rerun would trust the bad file
        raise _not_published(str(error)) from None
    return load


def _load_of(rows: Rows, layout: OutputLayout, shards: int) -> Load:
    """Count the rows' embedding lookups. Padding, and a token that is only a label, are not looked up."""
    samples = rows.samples
    slots = samples.unpadded_lengths - layout.profile.label_only_tokens
    ids = gather(samples.ids, samples.offsets[:-1], slots)
    return Load.of(ids, np.repeat(rows.numbers, slots), layout.vocab_size, shards)


def _write_other_files(run: Run, folder: Place, version: Version) -> list[StoredFile]:
    contents = sidecars(run, version)
    run.lease.update(files=[*(file.name for file in version.stored_files), *contents])
    files = [StoredFile.of(name, data) for name, data in contents.items()]
    for file in files:
        (folder / file.name).write_bytes(contents[file.name], durable=True, within=folder.parent)
        if problem := problem_with_bytes(folder, file):
            raise _not_published(problem)
    return files


def _not_published(problem: str) -> PacklineError:
    return PacklineError(
        f"{problem}. Nothing was published. Check the disk, and run again with --rebuild write."
    )
