"""The last, partial pass over a source: limits that keep only the training records that were drawn."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from packline.curation.draws import Step, doubtful_lots, is_drawn, lots_of, steps_to_fill
from packline.engines.base import Engine, Parcel
from packline.model.arrays import Ints
from packline.model.reasons import NOT_DRAWN
from packline.model.samples import samples_per_record
from packline.model.splits import LEFT_OUT
from packline.runs.manifests import Manifest
from packline.runs.run import Run, find_or_build
from packline.stages.pack.limit import Limits, limit_of, read_limits, write_limits
from packline.storage.documents import digest
from packline.store.shards import Note, Shard, Store

LOGIC = 1


class Terms(NamedTuple):
    seed: str
    amount: int  # to draw
    out_of: int
    by_tokens: bool  # or else the two count records
    is_only_pass: bool  # so a record that isn't drawn is left out


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    tokens: Shard
    limits: Shard
    label_only: int
    number: int  # of the draw
    terms: Terms
    doubtful: range
    first: int  # the number of the shard's first record in the draw

    def records(self, limits: Limits) -> tuple[Ints, Ints, Ints]:
        """For each that is in the training split: a row with its samples, its lot and its size."""
        samples = np.flatnonzero(limits.splits == 0).reshape(-1, samples_per_record(limits.kinds))
        slots = (limits.kept[samples] - self.label_only).sum(axis=1)
        lots = lots_of(self.first + np.arange(len(samples)), self.terms.seed)
        return samples, lots, slots if self.terms.by_tokens else np.ones_like(slots)


def draw(
    run: Run, engine: Engine, limits: list[Shard], draws: Sequence[tuple[Terms, list[int]]]
) -> dict[int, Shard]:
    """Each draw comes with the numbers of its shards, and the result goes by those."""
    if not draws:
        return {}
    tokens, label_only = run.manifest("tokenize", Manifest).shards, limit_of(run).label_only
    tasks, ends = [], []
    for number, (terms, shards) in enumerate(draws):
        key = digest("draw", LOGIC, [limits[n].key for n in shards], terms)
        *firsts, records = accumulate((limits[n].splits[0].records for n in shards), initial=0)
        doubtful = doubtful_lots(terms.amount / terms.out_of, records)
        ends.append((terms.amount, doubtful))
        for n, first in zip(shards, firsts, strict=True):
            own = digest(key, first)
            tasks.append(
                _Task(run.store, own, tokens[n], limits[n], label_only, number, terms, doubtful, first)
            )

    def build(missing: list[int]) -> list[Shard]:
        steps = engine.exchange("pack (lots)", _send_lots, tasks, _find_steps, ends)
        return engine.map("pack (draws)", _write_draw, [(tasks[n], steps[tasks[n].number]) for n in missing])

    drawn, _ = find_or_build(run, "draw", [task.key for task in tasks], build, stage="pack")
    return dict(zip((n for _, shards in draws for n in shards), drawn, strict=True))


def _send_lots(task: _Task) -> Iterator[Parcel]:
    """Lots with their sizes. All that are sure to be drawn go as one, with the lot -1."""
    _, lots, sizes = task.records(read_limits(task.store, task.limits))
    is_sure = lots < task.doubtful.start
    rows = np.stack([lots, sizes], axis=1)[~is_sure & (lots < task.doubtful.stop)]
    yield task.number, np.vstack([rows, [-1, sizes[is_sure].sum()]]).tobytes()


def _find_steps(end: tuple[int, range], parcels: list[bytes]) -> list[Step]:
    amount, doubtful = end
    lots, sizes = np.frombuffer(b"".join(parcels), np.int64).reshape(-1, 2).T
    return steps_to_fill(amount - int(sizes[lots < 0].sum()), lots[lots >= 0], sizes[lots >= 0], doubtful)


def _write_draw(found: tuple[_Task, list[Step]]) -> Shard:
    task, steps = found
    limits = read_limits(task.store, task.limits)
    samples, lots, sizes = task.records(limits)
    undrawn, splits = samples[~is_drawn(lots, sizes, steps)], limits.splits.copy()
    splits[undrawn] = LEFT_OUT
    notes = _notes(task, undrawn[:, 0]) if task.terms.is_only_pass else iter([])
    name, limits, whole = ("draw", task.key), limits._replace(splits=splits), task.limits
    return write_limits(task.store, name, limits, notes, task.label_only, len(whole.splits), whole.lengths)


def _notes(task: _Task, undrawn: Ints) -> Iterator[Note]:
    """These take the place of the limit's own."""
    records = next(task.store.batches(task.tokens)).select(["line", "id"]).take(undrawn)
    ids = dict(zip(*records.to_pydict().values(), strict=True))
    setting = "weight in pack.mix" if task.terms.by_tokens else "`repeat`"
    message = f"Its source's {setting} takes less than one pass, and this record was not drawn."
    others = (note for note in task.store.notes(task.limits) if note.line not in ids)
    own = (Note(line, record_id, NOT_DRAWN, message) for line, record_id in ids.items())
    return heapq.merge(own, others, key=lambda note: note.line)
