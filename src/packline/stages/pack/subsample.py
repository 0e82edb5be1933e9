"""Subsample a source's training records, for the last and partial pass over the source."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from packline.engines.base import Engine, Parcel
from packline.model.reasons import NOT_DRAWN, Note
from packline.model.samples import Samples
from packline.model.splits import LEFT_OUT
from packline.model.values.arrays import Ints, sums
from packline.packing.random_subset import Cutoff, cutoff_range, cutoffs_to_fill, is_chosen, random_numbers
from packline.runs.manifests import Manifest
from packline.runs.run import Run, find_or_build
from packline.stages.pack.limit import in_split, write_limits
from packline.storage.documents import digest
from packline.store.shards import Shard, Store

LOGIC = 2


class Quota(NamedTuple):
    """How much of one source to keep."""

    seed: str
    amount: int
    out_of: int
    by_tokens: bool  # whether `amount` and `out_of` count tokens, rather than records
    is_only_pass: bool  # if true, a record that is not kept here is left out of the output


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    tokens: Shard
    limits: Shard
    label_only: int
    source: int  # the source's position in the list that `subsample` was given
    quota: Quota
    candidates: range  # the random numbers among which the cut-off must be
    first: int  # the number of the shard's first record in its source

    def numbers_and_sizes(self, training: Samples) -> tuple[Ints, Ints]:
        """For each record in the training split, its random number and how much of the quota it takes."""
        slots = sums(training.lengths - self.label_only, training.record_offsets)
        numbers = random_numbers(self.first + np.arange(len(slots)), self.quota.seed)
        return numbers, slots if self.quota.by_tokens else np.ones_like(slots)


def subsample(
    run: Run, engine: Engine, limits: list[Shard], label_only: int, sources: Sequence[tuple[Quota, list[int]]]
) -> dict[int, Shard]:
    """Subsample each source, given its quota and shard numbers. Returns the new limits, by shard number."""
    if not sources:
        return {}
    tokens, tasks, searches = run.manifest("tokenize", Manifest).shards, [], []
    for source, (quota, shards) in enumerate(sources):
        key = digest("draw", LOGIC, [limits[n].key for n in shards], quota)
        *firsts, records = accumulate((limits[n].splits[0].records for n in shards), initial=0)
        candidates = cutoff_range(quota.amount / quota.out_of, records)
        searches.append((quota.amount, candidates))
        for n, first in zip(shards, firsts, strict=True):
            own = digest(key, first)
            tasks.append(
                _Task(run.store, own, tokens[n], limits[n], label_only, source, quota, candidates, first)
            )

    def build(missing: list[int]) -> list[Shard]:
        cutoffs = engine.exchange("pack (cut-offs)", _send_numbers, tasks, _find_cutoffs, searches)
        return engine.map(
            "pack (subsample)", _write_limits, [(tasks[n], cutoffs[tasks[n].source]) for n in missing]
        )

    found, _ = find_or_build(run, "draw", [task.key for task in tasks], build, stage="pack")
    return dict(zip((n for _, shards in sources for n in shards), found, strict=True))


def _send_numbers(task: _Task) -> Iterator[Parcel]:
    """Send each candidate's random number and size. Records sure to be kept are summed under number -1."""
    limits = task.store.samples(task.limits)
    numbers, sizes = task.numbers_and_sizes(limits.take(in_split(limits, 0)))
    is_sure = numbers < task.candidates.start
    rows = np.stack([numbers, sizes], axis=1)[~is_sure & (numbers < task.candidates.stop)]
    yield task.source, np.vstack([rows, [-1, sizes[is_sure].sum()]]).tobytes()


def _find_cutoffs(search: tuple[int, range], parcels: list[bytes]) -> list[Cutoff]:
    amount, candidates = search
    numbers, sizes = np.frombuffer(b"".join(parcels), np.int64).reshape(-1, 2).T
    is_sure = numbers < 0
    return cutoffs_to_fill(amount - int(sizes[is_sure].sum()), numbers[~is_sure], sizes[~is_sure], candidates)


def _write_limits(found: tuple[_Task, list[Cutoff]]) -> Shard:
    task, cutoffs = found
    limits = task.store.samples(task.limits)
    positions = in_split(limits, 0)
    training = limits.take(positions)
    dropped = positions[~is_chosen(*task.numbers_and_sizes(training), cutoffs)[training.records]]
    splits = limits["split"].copy()
    splits[dropped] = LEFT_OUT
    notes = _notes(task, dropped) if task.quota.is_only_pass else iter([])
    name, limits, whole = ("draw", task.key), limits.with_columns(split=splits), task.limits
    return write_limits(task.store, name, limits, notes, task.label_only, len(whole.splits), whole.lengths)


def _notes(task: _Task, dropped: Ints) -> Iterator[Note]:
    """A note for each record that is dropped, in place of any that the length limit gave that record."""
    columns = task.store.samples(task.tokens, tokens=False).per_sample
    numbers, *places = (columns[name].take(dropped).to_pylist() for name in ("number", "line", "id"))
    left_out = dict(zip(numbers, zip(*places, strict=True), strict=True))
    setting = "weight in pack.mix" if task.quota.by_tokens else "`repeat`"
    message = f"Its source's {setting} takes less than one pass, and this record was not drawn."
    others = (note for note in task.store.notes(task.limits) if note.number not in left_out)
    own = (
        Note(number, line, record_id, NOT_DRAWN, message) for number, (line, record_id) in left_out.items()
    )
    return heapq.merge(own, others, key=lambda note: note.number)
