"""Run the recipe's filters on each export shard. They see the records as they were read, before redaction."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from packline.curation.filters import FILTERS
from packline.curation.filters.base import BatchFilter, Filter, checked_verdicts
from packline.engines.base import Engine
from packline.errors import PacklineError
from packline.extras import require_same
from packline.model.example import Example
from packline.model.example_batch import notes_on
from packline.model.reasons import Note
from packline.runs.manifests import ExportManifest, FrozenFilter, Origin
from packline.runs.run import Run, find_or_build
from packline.sources.transform import FilterFunction, call_filter, tracker_of
from packline.storage.documents import checksum, digest
from packline.store.shards import Shard, Store

LOGIC = 1

_LEFT_OUT = pa.schema([("number", pa.int64())])

log = logging.getLogger("packline")


class _Task(NamedTuple):
    store: Store
    key: str
    examples: Shard
    filters: list[FrozenFilter]
    origin: Origin  # for an error, as are the origin's files
    files: dict[int, str]

    def place(self, line: int) -> tuple[str, int]:
        number, line = self.origin.place(line)
        return self.files[number], line


class _UsersFunction(Filter):
    def __init__(self, function: FilterFunction) -> None:
        self._function = function

    def keep(self, examples: list[Example], settings: Any) -> list[bool]:
        return call_filter(self._function, examples, checked_verdicts)


def _filter_for(frozen: FrozenFilter) -> BatchFilter:
    return _UsersFunction(frozen.function) if frozen.function else FILTERS[frozen.name]


def filter_shards(run: Run, engine: Engine, exported: ExportManifest) -> tuple[list[Shard], int, list[str]]:
    """A filter shard for each export shard, how many were built, and why any stored one was stale."""
    if not (filters := run.job.filters):
        return [], 0, []
    kinds = run.kinds
    for name in {each.name: None for each in filters if kinds and kinds.isdisjoint(_filter_for(each).kinds)}:
        log.warning(f"curate.filters: {name} plays no part, since it is not for records of this kind.")
    run.depends_on([(each.name, each.settings) for each in filters], "curate.filters")
    run.depends_on([each.function.code for each in filters if each.function], "a filter's code")
    settings = digest([each.portable() for each in filters])
    keys = [digest("filter", LOGIC, shard.identity, settings) for shard in exported.shards]
    trackers, changes = [tracker_of(each.function) for each in filters if each.function], set()

    def is_stale(shard: Shard) -> bool:
        found = {each.why_stale(used) for each, used in zip(trackers, shard.filters_used, strict=True)} - {""}
        changes.update(found)
        return bool(found)

    def build(missing: list[int]) -> list[Shard]:
        tasks = [
            _Task(
                run.store,
                keys[n],
                exported.shards[n],
                filters,
                origin,
                {each: run.job.inputs[each].path for each in origin.inputs},
            )
            for n in missing
            for origin in [exported.origins[n]]
        ]
        return engine.map("curate (filters)", _filter_shard, tasks)

    return *find_or_build(run, "filter", keys, build, stage="curate", is_stale=is_stale), sorted(changes)[:1]


def objections_to(
    examples: pa.RecordBatch, filters: Sequence[FrozenFilter], place: Callable[[int], tuple[str, int]]
) -> list[Note]:
    """A note for each record that is left out. A filter sees only the records that the earlier ones kept.

    `place` gives the file and the line for a line of the batch.
    """
    is_left, kinds, said = np.ones(len(examples), np.bool_), examples["kind"].to_numpy(), []
    for frozen in filters:
        judge = _filter_for(frozen)
        if not len(positions := np.flatnonzero(is_left & np.isin(kinds, list(judge.kinds)))):
            continue
        given = examples if len(positions) == len(examples) else examples.take(positions)
        try:
            found = judge.objections(given, frozen.settings)
        except PacklineError as error:
            (file, line), (last_file, last_line) = (place(given["line"][end].as_py()) for end in (0, -1))
            first, *rest = error.problems
            end = f"{last_file}, " * (last_file != file) + f"line {last_line}"
            text = first.sentence() + f" Its batch goes on to {end}." * (
                (last_file, last_line) != (file, line)
            )
            raise type(error)(replace(first, text=text, remedy="", file=file, line=line), *rest) from None
        is_left[positions[list(found)]] = False
        said += [(int(positions[n]), frozen.name, message) for n, message in found.items()]
    return notes_on(examples, sorted(said))


def _filter_shard(task: _Task) -> Shard:
    for each in task.filters:
        require_same(each.libraries, _filter_for(each).libraries(each.settings))
    numbers = []
    with task.store.writer("filter", task.key, _LEFT_OUT) as writer:
        for examples in task.store.batches(task.examples):
            for note in objections_to(examples, task.filters, task.place):
                writer.note(note)
                numbers.append(note.number)
        left_out = np.array(numbers, np.int64)
        writer.write(pa.record_batch([left_out], schema=_LEFT_OUT))
        return writer.commit(
            task.examples.records - len(numbers),
            # Later keys cover only this, so filters that leave out the same records share later shards.
            outcome=checksum(left_out) if numbers else "",
            filters_used=tuple(
                tracker_of(each.function).dependencies() for each in task.filters if each.function
            ),
        )
