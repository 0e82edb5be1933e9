"""What can be told of a record by itself: its split, a leak, and the keys that find its duplicates."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.curation.content import contents_of
from packline.curation.leaks import CLEAN, LeakIndex
from packline.curation.minhash import band_keys
from packline.curation.splits import prompt_key, splits_of
from packline.engines.base import Engine
from packline.packing.samples import TRAIN, Kind
from packline.places import Place
from packline.stages.evaluations import EVALUATIONS, index_of, read_items
from packline.stages.manifests import InputFile
from packline.stages.run import Run, find_or_build
from packline.stages.tables import TRAITS, joined
from packline.store.files import digest
from packline.store.shards import Shard, Store

LOGIC = 1


class Asked(NamedTuple):
    """What the recipe wants to know of one input's records."""

    split: int | None  # where all of them go, unless that is left to their keys
    shares: tuple[float, ...]
    seed: int
    evaluations: str  # the digest of their items, if they are looked for
    dedup: bool
    threshold: float | None  # for near-duplicates


class _Task(NamedTuple):
    store: Store
    examples: Shard
    asked: Asked
    evaluations: Place


def asked_of(run: Run, file: InputFile) -> Asked:
    settings, names, evaluations = run.recipe.curate, run.job.splits, run.job.evaluations
    split = run.recipe.sources[file.source].split or (None if settings.held_out else TRAIN)
    # An evaluation file that is itself a held-out source would otherwise remove its own records.
    is_spared = split not in (None, TRAIN) and file.path in evaluations.paths
    return Asked(
        split=names.index(split) if split else None,
        shares=() if split else tuple(settings.held_out.get(name, 0.0) for name in names[1:]),
        seed=0 if split else settings.seed,
        evaluations="" if is_spared else evaluations.digest,
        dedup=bool(settings.dedup),
        threshold=settings.threshold if settings.dedup == "near" else None,
    )


def traits_key(examples: Shard, asked: Asked) -> str:
    return digest("traits", LOGIC, examples.identity, asked)


def traits_of(run: Run, engine: Engine, work: Sequence[tuple[Shard, Asked]]) -> list[Shard]:
    def build(missing: list[int]) -> list[Shard]:
        tasks = [_Task(run.store, *work[n], run.path_of(EVALUATIONS)) for n in missing]
        return engine.map("curate", _write_traits, tasks)

    return find_or_build(run, "traits", [traits_key(*each) for each in work], build, stage="curate")[0]


def _write_traits(task: _Task) -> Shard:
    index = _leak_index(task.evaluations) if task.asked.evaluations else None
    batches = [_traits(batch, task.asked, index) for batch in task.store.batches(task.examples) if len(batch)]
    with task.store.writer("traits", traits_key(task.examples, task.asked), TRAITS) as writer:
        writer.write(joined(batches, TRAITS))
        return writer.commit(task.examples.records)


@lru_cache(maxsize=1)
def _leak_index(evaluations: Place) -> LeakIndex:
    return index_of(read_items(evaluations))


def _traits(examples: pa.RecordBatch, asked: Asked, index: LeakIndex | None) -> pa.RecordBatch:
    records = examples.select(["line", "id", "split_key"]).filter(
        examples["kind"].to_numpy() != Kind.REJECTED
    )
    contents, count = contents_of(examples), len(records)
    if asked.split is None:
        given = zip(records["split_key"].to_pylist(), contents, strict=True)
        splits = splits_of((key or prompt_key(content) for key, content in given), asked.shares, asked.seed)
    else:
        splits = np.full(count, asked.split, np.uint8)
    items = index.matches(contents) if index else np.full(count, CLEAN, np.int32)
    digests = [content.digest for content in contents] if asked.dedup else [None] * count
    bands = [None] * count
    if asked.threshold:
        keys = band_keys(contents, asked.threshold)
        bands = pa.LargeListArray.from_arrays(keys.offsets, keys.values)
    return pa.record_batch([records["line"], records["id"], splits, items, digests, bands], schema=TRAITS)
