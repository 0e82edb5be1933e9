"""Curate: filter and redact the records, and give each its split or the reason why it is left out."""

import json
import logging
from collections import Counter
from contextlib import closing

import numpy as np
import pyarrow as pa

from packline.curation.leaks import CLEAN
from packline.curation.ranks import HELD_OUT, PINNED, TRAINED, UNUSED
from packline.engines.base import Engine
from packline.model.reasons import CONTAMINATED, DUPLICATE, IN_HELD_OUT, Note
from packline.model.splits import LEFT_OUT
from packline.runs.manifests import CurateManifest, ExportManifest, InputFile
from packline.runs.run import Run, find_or_build
from packline.stages.curate.branches import count_branches
from packline.stages.curate.duplicates import find_duplicates
from packline.stages.curate.filters import filter_shards
from packline.stages.curate.held_out import Search, find_leaks
from packline.stages.curate.redact import redact_shards
from packline.stages.curate.shard_records import ShardRecords
from packline.stages.curate.shuffles import ShuffleChain
from packline.stages.curate.traits import Work, trait_settings, traits_of
from packline.storage.documents import digest
from packline.store.filtered import leaving_out
from packline.store.shards import Shard

LOGIC = 4

ASSIGNMENTS = pa.schema([("number", pa.int64()), ("split", pa.uint8())])  # one entry for each record

log = logging.getLogger("packline")


def curate(run: Run, engine: Engine) -> CurateManifest:
    exported = run.manifest("export", ExportManifest)
    filtered, filtered_anew, changes = filter_shards(run, engine, exported)
    redacted, redacted_anew = redact_shards(run, engine, exported.shards)
    assignments, assigned_anew = _assign(run, engine, exported, filtered, redacted)
    results = [(shard.identity, shard.notes) for shard in filtered + redacted]
    built = filtered_anew + redacted_anew + assigned_anew
    return CurateManifest(
        filtered,
        redacted,
        fingerprint=digest(*filter(None, [[shard.key for shard in assignments], results])),
        shards=assignments,
        built=built,
        reused=len(filtered) + len(redacted) + len(assignments) - built,
        changes=changes,
    )


def _assign(
    run: Run, engine: Engine, exported: ExportManifest, filtered: list[Shard], redacted: list[Shard]
) -> tuple[list[Shard], int]:
    """The shards of assignments, if any record may be left out or held out, and how many were built.

    Filtered records take part, so that a filter moves no record to another split, and lets no leak through.
    """
    settings = run.recipe.curate
    if settings.split_by and not settings.held_out:
        log.warning("curate.split_by plays no part without curate.splits.")
    shards, files = exported.shards, [run.job.inputs[origin.input] for origin in exported.origins]
    _warn_of_split_columns(run, shards, files)
    pinned = [_pinned_in(run, *each) for each in zip(shards, files, strict=True)]
    if not (settings.dedup or settings.decontaminate or settings.held_out or any(pinned)):
        return [], 0

    asked = trait_settings(run, compares_prompts=any(pinned) or bool(settings.held_out))
    work = [
        Work(original, examples, asked[origin.input])
        for original, examples, origin in zip(shards, redacted or shards, exported.origins, strict=True)
    ]
    dropping = leaving_out(filtered)
    claims = [UNUSED if file.source in run.job.unused else TRAINED for file in files]
    parts = [
        ShardRecords(
            run.store,
            n,
            work[n].examples,
            traits,
            claims[n],
            work[n].asked.split,
            work[n].asked.shares,
            dropping.get(n),
        )
        for n, traits in enumerate(traits_of(run, engine, work))
    ]
    run.depends_on(run.job.unused, "the sources in use")
    run.depends_on(
        [each.name for each in run.job.inputs if each.split and not run.recipe.sources[each.source].split],
        "the files that are held out",
    )
    search = _search(parts, pinned)
    counts_branches = any(part.traits.in_context for part in parts) and bool(
        search or any(part.shares and part.traits.openings > part.traits.records for part in parts)
    )
    # Each of these steps makes a record's assignment depend on all the other records.
    own = [each.key + (dropping[n].outcome if n in dropping else "") for n, each in enumerate(work)]
    everything = digest(own, claims) if settings.dedup or search or counts_branches else None
    keys = [digest("assignments", LOGIC, (everything, n) if everything else key) for n, key in enumerate(own)]

    def build(missing: list[int]) -> list[Shard]:
        with closing(ShuffleChain(run, engine)) as shuffles:
            judged = count_branches(shuffles, parts) if counts_branches else parts
            if settings.dedup:
                judged = find_duplicates(shuffles, judged, asked[0].threshold)
            if search:
                judged = find_leaks(shuffles, judged, search)
            return engine.map("curate (splits)", _write_assignments, [(keys[n], judged[n]) for n in missing])

    return find_or_build(run, "assignments", keys, build, stage="curate")


def _pinned_in(run: Run, shard: Shard, file: InputFile) -> int:
    """How many of a shard's records are held out by their source, file name or `split` column."""
    if file.is_held_out:
        return shard.records
    return 0 if run.recipe.sources[file.source].split else sum(shard.held_out.values())


def _search(parts: list[ShardRecords], pinned: list[int]) -> Search | None:
    """Plan the search for leaks of held-out records, or return None if no record can leak another.

    Records that a hash holds out matter only if a source with `split: train` could leak them.
    """
    others = [part for part, count in zip(parts, pinned, strict=True) if part.examples.records > count]
    offering = HELD_OUT if {part.split for part in others} >= {0, None} else PINNED
    if not others or (offering == PINNED and not any(pinned)):
        return None
    readings = Counter(each.digest for part in parts if part.examples.lines for each in part.examples.parts)
    held = {
        each.digest
        for part, count in zip(parts, pinned, strict=True)
        if count
        for each in part.examples.parts
    }
    return Search(offering, frozenset(lines for lines in held if readings[lines] > 1))


def _warn_of_split_columns(run: Run, shards: list[Shard], files: list[InputFile]) -> None:
    counts: Counter[tuple[int, str]] = Counter()
    for shard, file in zip(shards, files, strict=True):
        if not run.recipe.sources[file.source].split:
            counts.update({(file.source, split): count for split, count in shard.held_out.items()})
    for (source, split), count in sorted(counts.items()):
        log.warning(
            f"sources[{source}]: the {split} split gets {count:,} of its records, by their `split` column. "
            "To train on all of this source, add `split: train` to it."
        )


def _write_assignments(task: tuple[str, ShardRecords]) -> Shard:
    key, part = task
    traits = part.read_traits()
    verdicts, items = part.read_verdicts(traits), traits["item"].to_numpy()
    # The reason and the match for each record that is left out. A later reason replaces an earlier one.
    left_out: dict[int, tuple[str, object]] = {}
    if part.leaks:
        for record, *leaked in zip(*part.leaks.read().to_pydict().values(), strict=True):
            left_out[record] = IN_HELD_OUT, leaked
    copies = np.flatnonzero(verdicts["keeper"].to_numpy() >= 0)
    for record, *kept in zip(copies.tolist(), *verdicts.take(copies).to_pydict().values(), strict=True):
        left_out[record] = DUPLICATE, kept
    for record in np.flatnonzero(items != CLEAN).tolist():
        left_out[record] = CONTAMINATED, int(items[record])

    # A filter's own note gives the reason for its records.
    is_filtered = traits["is_filtered"].to_numpy(zero_copy_only=False)
    records = np.array([record for record in sorted(left_out) if not is_filtered[record]], np.int64)
    splits = traits["split"].to_numpy().copy()
    splits[records] = splits[is_filtered] = LEFT_OUT
    places = traits.select(["number", "line", "id"]).take(records).to_pydict().values()
    with part.store.writer("assignments", key, ASSIGNMENTS) as writer:
        for record, number, line, record_id in zip(records.tolist(), *places, strict=True):
            reason, match = left_out[record]
            writer.note(Note(number, line, record_id, reason, json.dumps(match)))
        writer.write(pa.record_batch([traits["number"], splits], schema=ASSIGNMENTS))
        return writer.commit(int(np.count_nonzero(splits != LEFT_OUT)))
