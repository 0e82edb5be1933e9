"""Turn curate's notes into sentences. A shard holds no path, so a note has only the match, as JSON."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from packline.curation.openings import Overlap
from packline.curation.ranks import number_of, shard_of
from packline.model.reasons import CONTAMINATED, DUPLICATE, IN_HELD_OUT, Note
from packline.model.values.arrays import Ints
from packline.runs.manifests import Origin
from packline.runs.run import Run
from packline.runs.setup.evaluation_items import EVALUATIONS, Item, read_items
from packline.store.shards import Shard

_SHARING = {
    Overlap.LINE: "It is read from the same line as",
    Overlap.PROMPT: "It has the prompt of",
    Overlap.CONTAINS: "It starts with the prompt of",
    Overlap.IS_INSIDE: "Its prompt is the start of",
    Overlap.OPENING: "It starts with the same question as",
}


class Matches:
    def __init__(self, run: Run, origins: Sequence[Origin], exported: Sequence[Shard]) -> None:
        self._run, self._origins, self._exported = run, origins, exported
        self._lines = lru_cache(64)(self._read_lines)

    @cached_property
    def _items(self) -> list[Item]:
        return read_items(self._run.path_of(EVALUATIONS))

    def message_of(self, note: Note) -> str:
        if note.reason == CONTAMINATED:
            return self._leak(self._items[json.loads(note.message)])
        if note.reason == IN_HELD_OUT:
            rank, record_id, shared = json.loads(note.message)
            return f"{_SHARING[shared]} {self._record(rank, record_id)}, which is held out."
        return self._copy(*json.loads(note.message)) if note.reason == DUPLICATE else note.message

    def _leak(self, item: Item) -> str:
        place = _place(self._run.job.evaluations.paths[item.file], item.line, item.id)
        return f"It shares text with {item.column!r} in {place}."

    def _copy(self, rank: int, record_id: str | None, similarity: float | None) -> str:
        place = self._record(rank, record_id)
        return f"It repeats {place}." if similarity is None else f"It is {similarity:.0%} like {place}."

    def _record(self, rank: int, record_id: str | None) -> str:
        shard, number = shard_of(rank), number_of(rank)
        origin, line = self._origins[shard], number
        if self._exported[shard].added:
            numbers, lines = self._lines(shard)
            line = int(lines[numbers.searchsorted(number)])
        return _place(*self._run.place(origin, line), record_id)

    def _read_lines(self, shard: int) -> tuple[Ints, Ints]:
        """The number and the line of each record in an export shard."""
        batches = list(self._run.store.batches(self._exported[shard]))
        numbers, lines = (np.concatenate([each[name] for each in batches]) for name in ("number", "line"))
        return numbers, lines


def _place(file: str, line: int, record_id: str | None) -> str:
    return f"{file}, line {line}" + (f" (id {record_id:.200})" if record_id else "")
