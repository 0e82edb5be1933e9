"""Pack: gather the samples into groups, and pack each group into rows alone.

A shuffle deals the records into groups by a seeded hash of their number, so it is global and yet needs the
memory of one group. Without a shuffle, a group is a stretch of the input.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, groupby, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.engines.base import Engine, Parcel
from packline.packing.samples import Ints, Kind, Samples, samples_per_record
from packline.packing.shuffle import deal
from packline.packing.strategies import Packer, Stretch
from packline.records import TRAINERS
from packline.stages.kinds import kinds_in, trainer_for
from packline.stages.ledger import Ledger
from packline.stages.limit import NO_LIMIT, limit, limit_for
from packline.stages.manifests import ExportManifest, Manifest, Origin, PackManifest
from packline.stages.run import Run, find_or_build
from packline.stages.tables import ROWS, SAMPLES, read_samples, sample_columns
from packline.store.files import digest
from packline.store.shards import Shard, Store

LOGIC = 3

_PARCEL_TOKENS = 1 << 20  # small enough for Spark's default heap, however large a shard is


@dataclass(frozen=True)
class _Kept:
    """The kept samples of one token shard."""

    store: Store
    tokens: Shard
    limits: Shard
    origin: Origin
    first: int  # the number of its first record among all that are kept

    def lengths_and_kinds(self) -> tuple[Ints, NDArray[np.uint8]]:
        lengths, kinds = self._limits()
        return lengths[lengths > 0], kinds[lengths > 0]

    def take(self, numbers: Ints | slice) -> Samples:
        lengths, _ = self._limits()
        indices = np.flatnonzero(lengths)[numbers]
        samples = read_samples(next(self.store.batches(self.tokens))).take(indices, lengths[indices])
        inputs = np.full(len(samples), self.origin.input)
        return replace(samples, inputs=inputs, lines=samples.lines + self.origin.first_line)

    def _limits(self) -> tuple[Ints, NDArray[np.uint8]]:
        batch = next(self.store.batches(self.limits))
        return batch["kept"].to_numpy(), batch["kind"].to_numpy()


@dataclass(frozen=True)
class _Group:
    store: Store
    key: str
    packer: Packer
    seed: str | None


def shuffle_seed(run: Run) -> int | None:
    settings = run.recipe.pack
    is_best_fit = settings.strategy == "best_fit" and not TRAINERS[run.recipe.output.trainer].whole_documents
    return settings.seed if settings.shuffle or is_best_fit else None


def packer_for(run: Run, kinds: set[Kind]) -> Packer:
    width, (length, label_only, *_) = samples_per_record(kinds), limit_for(run.recipe, kinds)
    if trainer_for(run.recipe, kinds).packs:
        return Packer(length, run.recipe.pack.strategy, label_only, width)
    return Packer(NO_LIMIT, "none", label_only, width)


def pack(run: Run, engine: Engine) -> PackManifest:
    limits = limit(run, engine)
    ledger = Ledger(run, limits)
    ledger.write_lists()
    ledger.check()

    store, group_tokens = run.store, run.recipe.shards.group_tokens
    seed, exported = shuffle_seed(run), run.manifest("export", ExportManifest)
    packer = packer_for(run, kinds_in(exported))
    firsts = accumulate((shard.records for shard in limits), initial=0)
    kept = [
        _Kept(store, tokens, lengths, origin, first)
        for tokens, lengths, origin, first in zip(
            run.manifest("tokenize", Manifest).shards, limits, exported.origins, firsts, strict=False
        )
        if lengths.records
    ]
    # No group has samples of two parts.
    by_source = TRAINERS[run.recipe.output.trainer].whole_documents
    sources = [file.source if by_source else 0 for file in run.job.inputs]
    parts = {source: list(part) for source, part in groupby(kept, lambda each: sources[each.origin.input])}
    fingerprint = digest(
        "pack",
        LOGIC,
        [shard.key for shard in limits],
        exported.origins,
        by_source and sources,
        packer.strategy,
        seed,
        group_tokens,
    )

    def group(number: int) -> _Group:
        return _Group(
            store, digest(fingerprint, number), packer, None if seed is None else f"{seed} group {number}"
        )

    if seed is None:
        plans = [_in_order(part, packer, group_tokens) for part in parts.values()]
        counts, plan = list(map(len, plans)), [stretches for each in plans for stretches in each]

        def build(missing: list[int]) -> list[Shard]:
            return engine.map("pack", _pack_stretches, [(group(n), plan[n]) for n in missing])

    else:
        counts = [_groups_to_deal(part, group_tokens) for part in parts.values()]
        ranges = (range(*ends) for ends in pairwise(accumulate(counts, initial=0)))
        senders = [
            (each, groups) for part, groups in zip(parts.values(), ranges, strict=True) for each in part
        ]

        def build(missing: list[int]) -> list[Shard]:
            receivers = np.full(sum(counts), -1, np.int32)
            receivers[missing] = np.arange(len(missing))
            send = partial(_deal, packer, f"{seed} deal", receivers)
            return engine.exchange("pack", send, senders, _pack_parcels, [group(n) for n in missing])

    keys = [group(number).key for number in range(sum(counts))]
    shards, built = find_or_build(run, "pack", keys, build, stage="pack")
    assert sum(shard.tokens for shard in shards) == sum(shard.tokens for shard in limits)
    return PackManifest(
        limits,
        np.repeat(list(parts), counts).tolist() if by_source else [],
        fingerprint=fingerprint,
        shards=shards,
        built=built,
        reused=len(keys) - built,
    )


def _in_order(part: list[_Kept], packer: Packer, group_tokens: int) -> list[list[tuple[_Kept, Stretch]]]:
    groups = packer.ordered_groups((each.lengths_and_kinds() for each in part), group_tokens)
    return [[(part[stretch.shard], stretch) for stretch in stretches] for stretches in groups]


def _groups_to_deal(part: list[_Kept], group_tokens: int) -> int:
    records, slots = sum(each.limits.records for each in part), sum(each.limits.tokens for each in part)
    return min(records, math.ceil(slots / group_tokens))


def _deal(
    packer: Packer, seed: str, receivers: NDArray[np.int32], sender: tuple[_Kept, range]
) -> Iterator[Parcel]:
    """`receivers` has the position of each group's task, or -1 if the group is in the store already."""
    kept, groups = sender
    dealt = groups.start + deal(kept.first + np.arange(kept.limits.records), len(groups), seed)
    dealt = np.repeat(dealt, packer.width)
    order = np.argsort(dealt, kind="stable")
    samples, dealt = kept.take(order), dealt[order]
    ends_parcel = (np.diff(dealt) != 0) | (np.diff(samples.offsets[:-1] // _PARCEL_TOKENS) != 0)
    for start, stop in pairwise([0, *(np.flatnonzero(ends_parcel) + 1).tolist(), len(samples)]):
        if (receiver := int(receivers[dealt[start]])) >= 0:
            batch = pa.record_batch(sample_columns(samples.slice(start, stop)), schema=SAMPLES)
            yield receiver, batch.serialize().to_pybytes()


def _pack_parcels(group: _Group, parcels: list[bytes]) -> Shard:
    samples = Samples.join([read_samples(pa.ipc.read_record_batch(parcel, SAMPLES)) for parcel in parcels])
    parcels.clear()  # a third of this task's memory
    return _pack_group(group, samples)


def _pack_stretches(task: tuple[_Group, list[tuple[_Kept, Stretch]]]) -> Shard:
    group, stretches = task
    pieces = [group.packer.pieces(kept.take(slice(None)), stretch) for kept, stretch in stretches]
    return _pack_group(group, Samples.join(pieces))


def _pack_group(group: _Group, samples: Samples) -> Shard:
    rows = group.packer.pack(samples, group.seed)
    slots = int(group.packer.slots(rows.samples.lengths).sum())
    with group.store.writer("pack", group.key, ROWS) as writer:
        writer.write(pa.record_batch([*sample_columns(rows.samples), rows.numbers], schema=ROWS))
        return writer.commit(
            len(rows.samples),
            tokens=slots,
            rows=len(rows),
            row_tokens=int(np.diff(rows.offsets).max(initial=0)),
            row_samples=int(np.diff(rows.firsts).max(initial=0)),
        )
