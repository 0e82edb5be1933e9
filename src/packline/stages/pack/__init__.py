"""Pack: gather the samples into groups, and pack each group into rows alone.

A shuffle deals the records into groups by a seeded hash of their number, so it is global and yet needs the
memory of one group. Without a shuffle, a group is a stretch of the input.

A group only points at its samples' tokens, and the write stage fetches them. But if the write stage would
then read every token shard many times, or over a network, the tokens go through the shuffle and into the
group.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from packline.engines.base import Engine, Parcel
from packline.model.kept_fields import kept_types
from packline.model.rows import Rows
from packline.model.sample_images import SampleImages
from packline.model.samples import Samples
from packline.model.values.field_types import parsed, types_by_key
from packline.packing.shuffle import deal
from packline.packing.strategies import Packer, Stretch
from packline.runs.accounts.ledger import Ledger
from packline.runs.manifests import CurateManifest, ExportManifest, Manifest, PackManifest
from packline.runs.packing import limit_for, packer_for, shuffle_seed, trainer_for
from packline.runs.run import Run, find_or_build
from packline.stages.pack.limit import limit_shards
from packline.stages.pack.mix import check_shares, mix
from packline.stages.pack.partitions import ShardPass, partitions_of
from packline.stages.pack.records import record_maker
from packline.storage.disk import DiskPlace
from packline.storage.documents import digest
from packline.store.compression import codec_for, from_stream, to_stream
from packline.store.shards import Shard, Store
from packline.store.token_index import token_shard_ids

LOGIC = 7

_PARCEL_TOKENS = 1 << 20  # small enough for Spark's default heap, however large a shard is
_MOST_READS = 16  # this many reads of the token shards take about as long as one shuffle of them
_FEWEST_ROWS = 32  # the smallest group made only to keep copies apart, since a group's last row is half empty


@dataclass(frozen=True)
class _Group:
    store: Store
    key: str
    packer: Packer
    seed: str | None
    keep: list[str]


def pack(run: Run, engine: Engine) -> PackManifest:
    kinds = run.kinds
    packer = packer_for(run, kinds)
    limits = limit_shards(run, engine, limit_for(run.recipe, kinds))
    mixed = mix(run, engine, limits, packer.label_only)
    ledger = Ledger(run, mixed.limits)
    ledger.write_lists()
    ledger.check()
    check_shares(mixed.shares)

    group_tokens, seed = run.recipe.shards.group_tokens, shuffle_seed(run)
    exported = run.manifest("export", ExportManifest)
    parts = partitions_of(run, exported.origins, limits, mixed.passes)

    if seed is None:
        plans = [_in_order(part.kept, packer, group_tokens) for part in parts]
        counts, plan = list(map(len, plans)), [stretches for each in plans for stretches in each]

        def build(missing: list[int]) -> list[Shard]:
            return engine.map("pack", _pack_stretches, [(groups[n], plan[n]) for n in missing])

    else:
        counts = [_groups_to_deal(part.kept, packer, group_tokens) for part in parts]
        ranges = [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]

        def build(missing: list[int]) -> list[Shard]:
            receivers = np.full(sum(counts), -1, np.int32)
            receivers[missing] = np.arange(len(missing))
            needed = [
                (part, own) for part, own in zip(parts, ranges, strict=True) if receivers[own].max() >= 0
            ]
            senders = [(each, own) for part, own in needed for each in part.kept]
            moves_tokens = _moves_tokens(run, engine, max(counts))
            send = partial(_deal, f"{seed} deal", receivers, moves_tokens)
            return engine.exchange("pack", send, senders, _pack_parcels, [groups[n] for n in missing])

    # A group's key covers only its own partition, so a new mix leaves the held-out splits unchanged.
    groups: list[_Group] = []
    names = ("pack.strategy", "pack.shuffle", "pack.seed", "shards.group_tokens", "output.trainer")
    maker = record_maker(run.recipe, trainer_for(run.recipe, kinds))
    form = maker and (type(maker.trainer).__name__, maker.settings)
    settings = run.depends_on((packer.strategy, seed, group_tokens, form), *names)
    for part, count in zip(parts, counts, strict=True):
        held = [((each.drawn or each.limits).key, each.origin, each.first, each.source) for each in part.kept]
        key = digest("pack", LOGIC, part.split, held, settings)
        seeds = (None if seed is None else f"{seed} group {n}" for n in range(count))
        groups += (
            _Group(run.store, digest(key, n), packer, each, run.recipe.output.kept)
            for n, each in enumerate(seeds)
        )
    keys = [group.key for group in groups]
    shards, built = find_or_build(run, "pack", keys, build, stage="pack")
    planned = sum(each.amount.tokens for part in parts for each in part.kept)
    assert sum(shard.tokens for shard in shards) == planned
    owners = [part for part, count in zip(parts, counts, strict=True) for _ in range(count)]
    # Two runs may keep the same records, and leave out the others for different reasons.
    reasons = [shard.notes for shard in run.manifest("curate", CurateManifest).filtered]
    return PackManifest(
        mixed.limits,
        [part.split for part in owners],
        [part.source for part in owners if part.source is not None],
        mixed.shares,
        fingerprint=digest(
            keys, [shard.key for shard in mixed.limits], exported.origins, mixed.shares, *reasons
        ),
        shards=shards,
        built=built,
        reused=len(keys) - built,
    )


def _in_order(
    part: list[ShardPass], packer: Packer, group_tokens: int
) -> list[list[tuple[ShardPass, Stretch]]]:
    groups = packer.ordered_groups((each.outline() for each in part), group_tokens)
    return [[(part[stretch.shard], stretch) for stretch in stretches] for stretches in groups]


def _groups_to_deal(part: list[ShardPass], packer: Packer, group_tokens: int) -> int:
    """How many groups to shuffle a partition into: enough to fit memory, and to keep copies apart.

    Copies of a repeated record are equally long, so within one group `best_fit` would put them in one row.
    """
    records, slots = sum(each.amount.records for each in part), sum(each.amount.tokens for each in part)
    for_copies = min(1 + max(each.turn for each in part), slots // packer.capacity // _FEWEST_ROWS)
    return min(records, max(for_copies, math.ceil(slots / group_tokens)))


def _moves_tokens(run: Run, engine: Engine, groups: int) -> bool:
    """Whether the tokens must go through the shuffle. Either way, a group gives the same rows."""
    is_mapped = codec_for(run.store.compression, run.store.root) == "none" and isinstance(
        run.store.root, DiskPlace
    )
    tokens = sum(shard.tokens for shard in run.manifest("tokenize", Manifest).shards)
    files = 8 * tokens // run.recipe.output.max_shard_size  # most trainers write two int32 for a token
    return not (engine.is_one_machine and is_mapped and groups + files <= _MOST_READS)


def _deal(
    seed: str, receivers: NDArray[np.int32], moves_tokens: bool, sender: tuple[ShardPass, range]
) -> Iterator[Parcel]:
    """Send each record of one shard pass to its group.

    `receivers` has the position of each group's task, or -1 if the group is in the store already.
    """
    kept, groups = sender
    dealt = groups.start + (deal(kept.numbers(), len(groups), seed) + kept.turn) % len(groups)
    dealt = dealt[kept.outline().records]
    order = np.argsort(dealt, kind="stable")
    samples, dealt = kept.take_with_tokens(order) if moves_tokens else kept.take(order), dealt[order]
    record_starts = samples.offsets[samples.record_offsets[samples.records]]  # no parcel ends inside a record
    ends_parcel = (np.diff(dealt) != 0) | (np.diff(record_starts // _PARCEL_TOKENS) != 0)
    for start, stop in pairwise([0, *(np.flatnonzero(ends_parcel) + 1).tolist(), len(samples)]):
        if (receiver := int(receivers[dealt[start]])) >= 0:
            yield receiver, to_stream(samples.slice(start, stop).to_batch()).to_pybytes()


def _pack_parcels(group: _Group, parcels: list[bytes]) -> Shard:
    samples = Samples.join(
        [Samples.from_batch(from_stream(parcel)) for parcel in parcels] or [Samples.of(np.zeros(0, np.int64))]
    )
    parcels.clear()  # the parcels take a third of this task's memory
    return _pack_group(group, samples)


def _pack_stretches(task: tuple[_Group, list[tuple[ShardPass, Stretch]]]) -> Shard:
    group, stretches = task
    pieces = [group.packer.pieces(kept.take(slice(None)), stretch) for kept, stretch in stretches]
    return _pack_group(group, Samples.join(pieces))


def _pack_group(group: _Group, samples: Samples) -> Shard:
    rows = group.packer.pack(samples, group.seed) if len(samples) else Rows(samples, samples.records)
    slots = int((rows.samples.unpadded_lengths - group.packer.label_only).sum())
    records = rows.samples.per_sample.get("json")
    images = SampleImages.of(rows.samples)
    batch = rows.to_batch()
    with group.store.writer("pack", group.key, batch.schema, compact=not rows.samples.per_token) as writer:
        writer.write(batch)
        return writer.commit(
            samples.record_count,
            samples=len(rows.samples),
            tokens=slots,
            rows=len(rows),
            row_tokens=int(np.diff(rows.offsets).max(initial=0)),
            row_samples=int(np.diff(rows.firsts).max(initial=0)),
            kept=kept_types(rows.samples, group.keep),
            record=types_by_key(parsed(records)) if records else {},
            record_bytes=records.nbytes if records else 0,
            images=len(images.keys),
            token_shards=token_shard_ids(rows.samples),
            image_tokens=images.tokens,
            row_images=int(np.bincount(rows.numbers[images.samples]).max(initial=0)),
        )
