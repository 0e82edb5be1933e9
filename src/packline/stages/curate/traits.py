"""Find what each record shows by itself: its split, openings, quoted evaluation item and dedup keys."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.curation.content import Content, contents_of
from packline.curation.leaks import CLEAN, LeakIndex
from packline.curation.minhash import band_keys
from packline.curation.openings import NO_SETUP, Openings, openings_of
from packline.curation.splits import hashes_of, splits_of
from packline.engines.base import Engine
from packline.model.values.arrays import joined
from packline.runs.run import Run, find_or_build
from packline.runs.setup.evaluation_items import EVALUATIONS, index_of, read_items
from packline.sources.split_names import HELD_OUT_SPLITS
from packline.storage import Place, place_of
from packline.storage.documents import digest
from packline.store.shards import Shard, Store

LOGIC = 4

# One entry for each record. A split is given by its index in `Job.splits`.
TRAITS = pa.schema(
    [
        *[("number", pa.int64()), ("line", pa.int64()), ("id", pa.string()), ("split", pa.uint8())],
        ("is_pinned", pa.bool_()),  # held out by its source, its file's name or its column, and not by a hash
        ("openings", pa.large_list(pa.uint64())),  # `openings`, `sizes` and `setup` come from `Openings`
        ("sizes", pa.large_list(pa.uint8())),
        ("setup", pa.uint64()),
        ("item", pa.int32()),  # the evaluation item that the record matches, or CLEAN
        ("content", pa.binary(16)),  # a digest
        ("bands", pa.large_list(pa.uint64())),
    ]
)


class TraitSettings(NamedTuple):
    """The settings that decide the traits of one input's records."""

    split: int | None  # the records' split, unless their column says otherwise. None if hashes decide
    by_column: dict[str, int]  # the splits that the column can name. Empty if the source has a `split`
    shares: tuple[float, ...]  # the held-out splits' shares, if the hashes of the openings decide
    key_shares: tuple[float, ...]  # the held-out splits' shares, if the hashes of `split_by` keys decide
    seed: int
    compares_prompts: bool
    evaluations: str  # the digest of the evaluation items. Empty if there are none
    is_evaluation: bool  # the input is also an evaluation file, so its held-out records match themselves
    dedup: bool
    threshold: float | None  # for near-duplicates


class Work(NamedTuple):
    original: Shard  # the export shard
    examples: Shard  # the same, or its redacted copy. Records that redaction makes alike count as alike
    asked: TraitSettings

    @property
    def key(self) -> str:
        return digest("traits", LOGIC, self.examples.identity, self.asked)


class _Task(NamedTuple):
    store: Store
    work: Work
    evaluations: Place


def trait_settings(run: Run, *, compares_prompts: bool) -> list[TraitSettings]:
    """For each input file, the settings that decide its records' splits, leaks and dedup keys."""
    settings, names, evaluations = run.recipe.curate, run.job.splits, run.job.evaluations
    shares = tuple(settings.held_out.get(name, 0.0) for name in names[1:])
    evaluated = {place_of(path).real() for path in evaluations.paths}
    asked = []
    for file in run.job.inputs:
        source, is_hashed = run.recipe.sources[file.source], settings.held_out and not file.split
        asked.append(
            TraitSettings(
                split=None if is_hashed else names.index(file.split) if file.split else 0,
                by_column={} if source.split else {name: names.index(name) for name in HELD_OUT_SPLITS},
                shares=shares if is_hashed and not settings.split_by else (),
                key_shares=shares if is_hashed and settings.split_by else (),
                seed=settings.seed if settings.held_out else 0,
                compares_prompts=compares_prompts,
                evaluations=evaluations.digest,
                is_evaluation=bool(evaluated and source.path) and place_of(file.path).real() in evaluated,
                dedup=bool(settings.dedup),
                threshold=settings.threshold if settings.dedup == "near" else None,
            )
        )
        keys = (f"curate.{key}" for key in ("splits", "split_by", "seed", "dedup", "threshold"))
        run.depends_on(asked[-1], f"sources[{file.source}].split", *keys)
    run.depends_on(evaluations.digest, "curate.decontaminate or its files")
    return asked


def traits_of(run: Run, engine: Engine, work: Sequence[Work]) -> list[Shard]:
    def build(missing: list[int]) -> list[Shard]:
        tasks = [_Task(run.store, work[n], run.path_of(EVALUATIONS)) for n in missing]
        return engine.map("curate", _write_traits, tasks)

    return find_or_build(run, "traits", [each.key for each in work], build, stage="curate")[0]


def _write_traits(task: _Task) -> Shard:
    original, examples, asked = task.work
    index = _leak_index(task.evaluations) if asked.evaluations else None
    originals = list(task.store.batches(original))
    pairs = zip(originals, originals if examples == original else task.store.batches(examples), strict=True)
    batches = [_traits(*pair, asked, index) for pair in pairs if len(pair[0])]
    traits = joined(batches, TRAITS)
    counts = np.diff(traits["openings"].offsets.to_numpy())
    in_context = int(np.count_nonzero((counts > 1) | (traits["setup"].to_numpy() != NO_SETUP)))
    with task.store.writer("traits", task.work.key, TRAITS) as writer:
        writer.write(traits)
        return writer.commit(examples.records, openings=int(counts.sum()), in_context=in_context)


@lru_cache(maxsize=1)
def _leak_index(evaluations: Place) -> LeakIndex:
    return index_of(read_items(evaluations))


def _traits(
    original: pa.RecordBatch, examples: pa.RecordBatch, asked: TraitSettings, index: LeakIndex | None
) -> pa.RecordBatch:
    contents, count = contents_of(examples), len(examples)
    openings = _openings(contents, asked)
    if asked.shares:  # `read_traits` corrects these splits if a first opening proves to be common
        splits = splits_of(openings.hashes[openings.offsets[:-1]], asked.shares)
    elif asked.key_shares:
        keys = (key or "" for key in original["split_key"].to_pylist())
        splits = splits_of(hashes_of(keys, asked.seed), asked.key_shares)
    else:
        splits = np.full(count, asked.split, np.uint8)
    named = np.array([asked.by_column.get(name, 0) for name in examples["split"].to_pylist()], np.uint8)
    splits, is_pinned = np.where(named, named, splits), (named != 0) | bool(asked.split)
    items = np.full(count, CLEAN, np.int32)
    if index:  # a stand-in would break up a quote
        items = index.matches(contents if examples is original else contents_of(original))
    if asked.is_evaluation:
        items = np.where(is_pinned, CLEAN, items)
    digests = [content.digest for content in contents] if asked.dedup else [None] * count
    bands = [None] * count
    if asked.threshold:
        banded = band_keys(contents, asked.threshold)
        bands = pa.LargeListArray.from_arrays(banded.offsets, banded.values)
    lists = (
        pa.LargeListArray.from_arrays(openings.offsets, each) for each in (openings.hashes, openings.sizes)
    )
    columns = [
        examples["number"],
        examples["line"],
        examples["id"],
        splits,
        is_pinned,
        *lists,
        openings.setups,
        items,
        digests,
        bands,
    ]
    return pa.record_batch(columns, schema=TRAITS)


def _openings(contents: list[Content], asked: TraitSettings) -> Openings:
    if asked.compares_prompts:
        return openings_of(contents, asked.seed)
    offsets, setups = np.zeros(len(contents) + 1, np.int64), np.zeros(len(contents), np.uint64)
    return Openings(np.zeros(0, np.uint64), np.zeros(0, np.uint8), offsets, setups)
