"""Curate: for each export shard, a mask that gives each record's split, or says why it is left out."""

import json
import logging
from collections import Counter
from contextlib import closing

import numpy as np
import pyarrow as pa

from packline.curation.leaks import CLEAN
from packline.curation.ranks import HELD_OUT, PINNED, TRAINED, UNUSED
from packline.engines.base import Engine
from packline.model.reasons import CONTAMINATED, DUPLICATE, IN_HELD_OUT
from packline.model.splits import LEFT_OUT
from packline.runs.manifests import ExportManifest, InputFile, Manifest
from packline.runs.run import Run, find_or_build
from packline.stages.curate.branches import count_branches
from packline.stages.curate.duplicates import find_duplicates
from packline.stages.curate.held_out import Search, find_leaks
from packline.stages.curate.shard_records import ShardRecords
from packline.stages.curate.shuffles import Relay
from packline.stages.curate.traits import asked_of, traits_key, traits_of
from packline.stages.tables import MASK
from packline.storage.documents import digest
from packline.store.shards import Note, Shard

LOGIC = 2

log = logging.getLogger("packline")


def curate(run: Run, engine: Engine) -> Manifest:
    settings = run.recipe.curate
    if settings.split_by and not settings.held_out:
        log.warning("curate.split_by plays no part without curate.splits.")
    exported = run.manifest("export", ExportManifest)
    shards, files = exported.shards, [run.job.inputs[origin.input] for origin in exported.origins]
    _tell_of_split_columns(run, shards, files)
    pinned = [_pinned_in(run, *each) for each in zip(shards, files, strict=True)]
    if not (settings.dedup or settings.decontaminate or settings.held_out or any(pinned)):
        return Manifest(fingerprint=digest(), built=0, reused=0)

    asked = asked_of(run, compares_prompts=any(pinned) or bool(settings.held_out))
    work = [(shard, asked[origin.input]) for shard, origin in zip(shards, exported.origins, strict=True)]
    claims = [UNUSED if file.source in run.job.unused else TRAINED for file in files]
    parts = [
        ShardRecords(run.store, n, shards[n], traits, claims[n], work[n][1].split, work[n][1].shares)
        for n, traits in enumerate(traits_of(run, engine, work))
    ]
    search = _search(parts, pinned)
    counts_branches = any(part.traits.in_context for part in parts) and bool(
        search or any(part.shares and part.traits.rows > part.traits.records for part in parts)
    )
    # Each of these steps makes a record's fate depend on all the other records.
    own = [traits_key(*each) for each in work]
    everything = digest(own, claims) if settings.dedup or search or counts_branches else None
    keys = [digest("mask", LOGIC, (everything, n) if everything else key) for n, key in enumerate(own)]

    def build(missing: list[int]) -> list[Shard]:
        with closing(Relay(run, engine)) as relay:
            judged = count_branches(relay, parts) if counts_branches else parts
            if settings.dedup:
                judged = find_duplicates(relay, judged, asked[0].threshold)
            if search:
                judged = find_leaks(relay, judged, search)
            return engine.map("curate (masks)", _write_mask, [(keys[n], judged[n]) for n in missing])

    masks, built = find_or_build(run, "mask", keys, build, stage="curate")
    return Manifest(fingerprint=digest(keys), shards=masks, built=built, reused=len(keys) - built)


def _pinned_in(run: Run, shard: Shard, file: InputFile) -> int:
    """How many of its records are held out by their source, their file's name or their column."""
    if file.is_held_out:
        return shard.records
    return 0 if run.recipe.sources[file.source].split else sum(shard.held_out.values())


def _search(parts: list[ShardRecords], pinned: list[int]) -> Search | None:
    """None if no record can leak another. A source with `split: train` can leak what a hash holds out."""
    others = [part for part, count in zip(parts, pinned, strict=True) if part.examples.records > count]
    offering = HELD_OUT if {part.split for part in others} >= {0, None} else PINNED
    if not others or (offering == PINNED and not any(pinned)):
        return None
    readings = Counter(part.examples.lines_digest for part in parts)
    held = {part.examples.lines_digest for part, count in zip(parts, pinned, strict=True) if count}
    return Search(offering, frozenset(lines for lines in held if readings[lines] > 1))


def _tell_of_split_columns(run: Run, shards: list[Shard], files: list[InputFile]) -> None:
    counts: Counter[tuple[int, str]] = Counter()
    for shard, file in zip(shards, files, strict=True):
        if not run.recipe.sources[file.source].split:
            counts.update({(file.source, split): count for split, count in shard.held_out.items()})
    for (source, split), count in sorted(counts.items()):
        log.warning(
            f"sources[{source}]: the {split} split gets {count:,} of its records, by their `split` column. "
            "To train on all of this source, add `split: train` to it."
        )


def _write_mask(task: tuple[str, ShardRecords]) -> Shard:
    key, part = task
    traits = part.read_traits()
    verdicts, items = part.read_verdicts(traits), traits["item"].to_numpy()
    # By record. A later reason replaces an earlier one.
    going: dict[int, tuple[str, object]] = {}
    if part.leaks:
        for record, *leaked in zip(*part.leaks.read().to_pydict().values(), strict=True):
            going[record] = IN_HELD_OUT, leaked
    copies = np.flatnonzero(verdicts["keeper"].to_numpy() >= 0)
    for record, *kept in zip(copies.tolist(), *verdicts.take(copies).to_pydict().values(), strict=True):
        going[record] = DUPLICATE, kept
    for record in np.flatnonzero(items != CLEAN).tolist():
        going[record] = CONTAMINATED, int(items[record])

    records, splits = np.array(sorted(going), np.int64), traits["split"].to_numpy().copy()
    splits[records] = LEFT_OUT
    places = traits.select(["line", "id"]).take(records).to_pydict().values()
    with part.store.writer("mask", key, MASK) as writer:
        for record, line, record_id in zip(records.tolist(), *places, strict=True):
            reason, match = going[record]
            writer.note(Note(line, record_id, reason, json.dumps(match)))
        writer.write(pa.record_batch([traits["line"], splits], schema=MASK))
        return writer.commit(len(traits) - len(going))
