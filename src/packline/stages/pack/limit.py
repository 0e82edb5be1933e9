"""The first step of pack: give each sample its split, and decide how many of its tokens are kept.

The result for each shard of tokens is its *limits*: `Samples` with no tokens, whose lengths are the kept
lengths and whose `split` column is `LEFT_OUT` for a sample that is not packed.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from packline.engines.base import Engine
from packline.model.reasons import Note
from packline.model.samples import Samples
from packline.model.splits import LEFT_OUT
from packline.model.values.arrays import Ints
from packline.packing.lengths import Lengths, measure, measure_untokenized
from packline.packing.overflow import Limit, apply_limit
from packline.runs.manifests import CurateManifest, Manifest
from packline.runs.packing import trainer_for
from packline.runs.run import Run, find_or_build
from packline.storage.documents import digest
from packline.store.shards import Amount, Shard, Store

LOGIC = 9


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    tokens: Shard
    assignments: Shard | None  # curate's assignments, if it made any
    redacted: Shard | None  # the redacted examples, for their notes
    splits: int  # the number of splits
    limit: Limit
    stop_ids: list[int]


def limit_shards(run: Run, engine: Engine, limit: Limit) -> list[Shard]:
    """The limits of each shard of tokens."""
    tokens, splits = run.manifest("tokenize", Manifest).shards, len(run.job.splits)
    curated = run.manifest("curate", CurateManifest)
    assignments, redacted = dict(enumerate(curated.shards)), dict(enumerate(curated.redacted))
    by_format = [] if trainer_for(run.recipe, ()).keeps_mask else ["output.format"]  # see `trainer_in_format`
    settings = run.depends_on(limit, "pack.length", "pack.overflow", "output.trainer", *by_format)
    run.depends_on(limit.multiple > 1 and limit.multiple, "pack.multiple")
    run.depends_on(run.recipe.task, "task")
    keys = [
        digest("limit", LOGIC, shard.identity, assignments[n].key if assignments else None, splits, settings)
        for n, shard in enumerate(tokens)
    ]

    def build(missing: list[int]) -> list[Shard]:
        stops = run.job.tokenizer.stop_ids
        tasks = [
            _Task(run.store, keys[n], tokens[n], assignments.get(n), redacted.get(n), splits, limit, stops)
            for n in missing
        ]
        return engine.map("pack (lengths)", _limit_shard, tasks)

    return find_or_build(run, "limit", keys, build, stage="pack")[0]


def _limit_shard(task: _Task) -> Shard:
    """Write one shard's limits. Its notes include the earlier ones on records that curate keeps."""
    samples = task.store.samples(task.tokens)
    numbers, lines, ids = samples["number"], samples["line"], samples.per_sample["id"]
    splits, filtered = np.zeros(len(samples), np.uint8), set()
    if task.assignments:
        assigned, own_splits = (
            column.to_numpy() for column in next(task.store.batches(task.assignments)).columns
        )
        splits, filtered = (
            own_splits[assigned.searchsorted(numbers)],
            set(assigned[own_splits == LEFT_OUT].tolist()),
        )
    kept, shortfalls = apply_limit(samples, task.limit)
    counted = np.where(splits == LEFT_OUT, -1, kept)
    is_untokenized = task.limit.is_untokenized
    lengths = (
        measure_untokenized(samples, counted) if is_untokenized else measure(samples, counted, task.stop_ids)
    )
    splits[kept == 0] = LEFT_OUT
    own = (
        Note(int(numbers[n]), int(lines[n]), ids[n].as_py(), reason, message)
        for n, reason, message in shortfalls
    )
    stays = set(numbers[splits != LEFT_OUT].tolist()) if task.redacted else set()
    replaced = (
        (note for note in task.store.notes(task.redacted) if note.number in stays) if task.redacted else ()
    )
    notes = heapq.merge(task.store.notes(task.tokens), own, replaced, key=lambda note: note.number)
    limits = Samples.of(kept, samples.records).with_columns(
        kind=samples["kind"], shares_row=samples["shares_row"], split=splits
    )
    wanted = (note for note in notes if note.number not in filtered)
    return write_limits(
        task.store, ("limit", task.key), limits, wanted, task.limit.label_only, task.splits, lengths
    )


def write_limits(
    store: Store,
    name: tuple[str, str],
    limits: Samples,
    notes: Iterable[Note],
    label_only: int,
    splits: int,
    lengths: Lengths | None,
) -> Shard:
    """Store limits and their notes as a shard. `name` is the shard's kind and key."""
    inside = [limits.take(in_split(limits, split)) for split in range(splits)]
    amounts = tuple(Amount(each.record_count, int((each.lengths - label_only).sum())) for each in inside)
    batch = limits.to_batch()
    with store.writer(*name, batch.schema, compact=True) as writer:
        for note in notes:
            writer.note(note)
        writer.write(batch)
        kept, tokens = sum(each.records for each in amounts), sum(each.tokens for each in amounts)
        return writer.commit(kept, tokens=tokens, splits=amounts, lengths=lengths)


def in_split(limits: Samples, split: int) -> Ints:
    """The positions of the samples that go to this split."""
    return np.flatnonzero(limits["split"] == split)
