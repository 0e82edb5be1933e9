"""The first half of packing: decide how much of each sample fits in a row."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from packline.engines.base import Engine
from packline.packing.samples import Ints
from packline.stages.manifests import Manifest
from packline.stages.run import Run, find_or_build
from packline.stages.tables import LIMITS, read_samples
from packline.store.files import digest
from packline.store.shards import Note, Shard, Store

LOGIC = 1

TOO_LONG = "too_long"
NOTHING_TO_TRAIN = "nothing_to_train"
TRUNCATED = "truncated"  # the one kind of note whose record is kept


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    tokens: Shard
    length: int
    label_only: int
    truncate: bool


def limit(run: Run, engine: Engine) -> list[Shard]:
    tokens = run.manifest("tokenize", Manifest).shards
    settings = run.recipe.pack.length, run.trainer.label_only_tokens, run.recipe.pack.overflow == "truncate"
    keys = [digest("limit", LOGIC, shard.key, settings) for shard in tokens]

    def build(missing: list[int]) -> list[Shard]:
        tasks = [_Task(run.store, keys[n], tokens[n], *settings) for n in missing]
        return engine.map("pack (lengths)", _limit_shard, tasks)

    return find_or_build(run.store, "limit", keys, build)[0]


def kept_lengths(store: Store, limits: Shard) -> Ints:
    """For each sample of a token shard, how many tokens are kept: 0 if it is left out."""
    lengths: Ints = next(store.batches(limits))["kept"].to_numpy()
    return lengths


def _limit_shard(task: _Task) -> Shard:
    batch = next(task.store.batches(task.tokens))
    samples = read_samples(batch)
    lengths, starts = samples.lengths, samples.offsets[:-1]
    kept = np.minimum(lengths, task.length + task.label_only)
    too_long = kept < lengths
    # Nothing predicts a sample's first token, so its flag doesn't count.
    trained_at = np.flatnonzero(samples.trained)
    trains = np.searchsorted(trained_at, starts + kept) > np.searchsorted(trained_at, starts + 1)

    with task.store.writer("limit", task.key, LIMITS) as writer:
        for index in np.flatnonzero(too_long | ~trains).tolist():
            sizes = (
                f"The chat has {lengths[index] - task.label_only:,} tokens, and a row holds {task.length:,}."
            )
            if not too_long[index]:
                reason, message = NOTHING_TO_TRAIN, "No token of the chat is trained. Check its replies."
            elif not task.truncate:
                reason, message = TOO_LONG, f"{sizes} Raise pack.length, or set pack.overflow to truncate."
            elif not trains[index]:
                reason, message = NOTHING_TO_TRAIN, f"{sizes} Cut to fit, it has no reply left."
            else:
                reason, message = TRUNCATED, f"{sizes} The rest was cut."
            writer.note(Note(int(samples.lines[index]), batch["id"][index].as_py(), reason, message))
            if reason != TRUNCATED:
                kept[index] = 0
        writer.write(pa.record_batch([kept], schema=LIMITS))
        return writer.commit(int(np.count_nonzero(kept)), tokens=int(kept.sum()))
