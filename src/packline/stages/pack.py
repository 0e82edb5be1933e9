"""Pack: gather the samples into groups, and pack each group into rows alone.

A shuffle deals the samples into groups by a seeded hash of their number, so it is global and yet needs the
memory of one group. Without a shuffle, a group is a stretch of the input.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from packline.engines.base import Engine, Parcel
from packline.packing.samples import Ints, Samples
from packline.packing.shuffle import deal
from packline.packing.strategies import Strategy, arrange, ordered_groups
from packline.stages.ledger import Ledger
from packline.stages.limit import kept_lengths, limit
from packline.stages.manifests import ExportManifest, Manifest, Origin, PackManifest
from packline.stages.run import Run, find_or_build
from packline.stages.tables import ROWS, SAMPLES, read_samples, sample_columns
from packline.store.files import digest
from packline.store.shards import Shard, Store

LOGIC = 1

_PARCEL_TOKENS = 1 << 20  # small enough for Spark's default heap, however large a shard is


@dataclass(frozen=True)
class _Stretch:
    """Some of the kept samples of one token shard."""

    store: Store
    tokens: Shard
    limits: Shard
    origin: Origin
    first: int  # the number of the shard's first kept sample among all
    start: int
    stop: int

    def take(self, kept_numbers: Ints) -> Samples:
        lengths = kept_lengths(self.store, self.limits)
        indices = np.flatnonzero(lengths)[kept_numbers]
        samples = read_samples(next(self.store.batches(self.tokens))).take(indices, lengths[indices])
        inputs = np.full(len(samples), self.origin.input)
        return replace(samples, inputs=inputs, lines=samples.lines + self.origin.first_line)


@dataclass(frozen=True)
class _Group:
    store: Store
    key: str
    length: int
    label_only: int
    strategy: Strategy
    seed: str | None


def shuffle_seed(run: Run) -> int | None:
    settings = run.recipe.pack
    return settings.seed if settings.shuffle or settings.strategy == "best_fit" else None


def pack(run: Run, engine: Engine) -> PackManifest:
    limits = limit(run, engine)
    ledger = Ledger(run, limits)
    ledger.write_lists()
    ledger.check()

    store, settings, group_tokens = run.store, run.recipe.pack, run.recipe.shards.group_tokens
    seed, label_only = shuffle_seed(run), run.trainer.label_only_tokens
    origins = run.manifest("export", ExportManifest).origins
    firsts = accumulate((shard.records for shard in limits), initial=0)
    stretches = [
        _Stretch(store, tokens, kept, origin, first, 0, kept.records)
        for tokens, kept, origin, first in zip(
            run.manifest("tokenize", Manifest).shards, limits, origins, firsts, strict=False
        )
        if kept.records
    ]
    fingerprint = digest(
        "pack", LOGIC, [shard.key for shard in limits], origins, settings.strategy, seed, group_tokens
    )

    def group(number: int) -> _Group:
        group_seed = None if seed is None else f"{seed} group {number}"
        key = digest(fingerprint, number)
        return _Group(store, key, settings.length, label_only, settings.strategy, group_seed)

    if seed is None:
        slots = (_kept_slots(stretch, label_only) for stretch in stretches)
        plan = [
            [replace(stretches[shard], start=start, stop=stop) for shard, start, stop in parts]
            for parts in ordered_groups(slots, settings.length, settings.strategy, group_tokens)
        ]
        count = len(plan)

        def build(missing: list[int]) -> list[Shard]:
            return engine.map("pack", _pack_stretches, [(group(n), plan[n]) for n in missing])

    else:
        count = min(ledger.records.kept, math.ceil(sum(shard.tokens for shard in limits) / group_tokens))

        def build(missing: list[int]) -> list[Shard]:
            send = partial(_deal, f"{seed} deal", count, {number: n for n, number in enumerate(missing)})
            return engine.exchange("pack", send, stretches, _pack_parcels, [group(n) for n in missing])

    shards, built = find_or_build(store, "pack", [group(number).key for number in range(count)], build)
    assert sum(shard.records for shard in shards) == ledger.records.kept
    return PackManifest(limits, fingerprint=fingerprint, shards=shards, built=built, reused=count - built)


def _kept_slots(stretch: _Stretch, label_only: int) -> Ints:
    lengths = kept_lengths(stretch.store, stretch.limits)
    return lengths[lengths > 0] - label_only


def _deal(seed: str, groups: int, receivers: dict[int, int], stretch: _Stretch) -> Iterator[Parcel]:
    dealt = deal(stretch.first + np.arange(stretch.stop), groups, seed)
    order = np.argsort(dealt, kind="stable")
    samples, dealt = stretch.take(order), dealt[order]
    ends_parcel = (np.diff(dealt) != 0) | (np.diff(samples.offsets[:-1] // _PARCEL_TOKENS) != 0)
    for start, stop in pairwise([0, *(np.flatnonzero(ends_parcel) + 1).tolist(), len(samples)]):
        if (receiver := receivers.get(int(dealt[start]))) is not None:
            batch = pa.record_batch(sample_columns(samples.slice(start, stop)), schema=SAMPLES)
            yield receiver, batch.serialize().to_pybytes()


def _pack_parcels(group: _Group, parcels: list[bytes]) -> Shard:
    samples = Samples.join([read_samples(pa.ipc.read_record_batch(parcel, SAMPLES)) for parcel in parcels])
    parcels.clear()  # a third of this task's memory
    return _pack_group(group, samples)


def _pack_stretches(task: tuple[_Group, list[_Stretch]]) -> Shard:
    group, stretches = task
    return _pack_group(
        group, Samples.join([each.take(np.arange(each.start, each.stop)) for each in stretches])
    )


def _pack_group(group: _Group, samples: Samples) -> Shard:
    order, rows = arrange(samples.lengths - group.label_only, group.length, group.strategy, group.seed)
    if group.seed is not None:
        samples = samples.take(order)
    with group.store.writer("pack", group.key, ROWS) as writer:
        writer.write(pa.record_batch([*sample_columns(samples), rows], schema=ROWS))
        return writer.commit(len(samples), tokens=len(samples.ids), rows=int(rows.max(initial=-1)) + 1)
