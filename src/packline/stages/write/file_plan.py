"""Plan which rows go in which file. Sizes assume no compression, so files can be named before writing."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from packline.model.rows import Rows
from packline.model.values.arrays import offsets_of
from packline.output.layout import OutputLayout
from packline.store.shards import Shard, Store

# A small output gets a few files all the same, so that several cores can write and read it.
_FEW_FILES, _SMALLEST_FILE_BYTES = 4, 16_000_000


class RowRange(NamedTuple):
    group: Shard
    start: int
    stop: int


class _Piece(NamedTuple):
    rows: list[RowRange]
    cost: float

    def joined(self, other: "_Piece") -> "_Piece":
        return _Piece(self.rows + other.rows, self.cost + other.cost)


def plan_files(store: Store, groups: list[Shard], layout: OutputLayout) -> list[list[RowRange]]:
    groups = [group for group in groups if group.rows]
    return _by_count(groups, layout) if layout.has_even_rows else _by_size(store, groups, layout)


def _by_count(groups: list[Shard], layout: OutputLayout) -> list[list[RowRange]]:
    firsts = list(accumulate((group.rows for group in groups), initial=0))
    rows, spec = firsts[-1], layout.file_spec
    few = min(_FEW_FILES, rows, rows * 4 * spec.row_values // _SMALLEST_FILE_BYTES)
    count = max(few, math.ceil(rows / layout.file_format.room(spec).rows(spec)))
    return [
        [
            RowRange(groups[n], max(start, firsts[n]) - firsts[n], min(stop, firsts[n + 1]) - firsts[n])
            for n in range(bisect_right(firsts, start) - 1, bisect_right(firsts, stop - 1))
        ]
        for start, stop in pairwise(rows * n // count for n in range(count + 1))
    ]


def _by_size(store: Store, groups: list[Shard], layout: OutputLayout) -> list[list[RowRange]]:
    """Plan files of whole groups. The driver reads a group only to cut one that is too large for a file."""
    spec = layout.file_spec
    room = layout.file_format.room(spec)
    per_token = room.per_value * len(spec.widths)  # no column has more than one value for a token
    pieces = []
    for group in groups:
        tokens = group.tokens + (layout.profile.label_only_tokens + layout.rows.multiple - 1) * group.samples
        if (cost := room.per_row * group.rows + per_token * tokens + group.record_bytes) <= room.total:
            pieces.append(_Piece([RowRange(group, 0, group.rows)], cost))
        else:
            rows = Rows.from_batch(next(store.batches(group)))
            records = rows.samples.per_sample.get("json")
            sizes = offsets_of(pc.binary_length(records).to_numpy()) if records else per_token * rows.offsets
            pieces += _cut(group, room.per_row * np.arange(len(sizes)) + sizes, room.total)

    # Megatron can't split a file of a few documents, so a small last piece stays with the one before.
    if len(pieces) > 1 and pieces[-1].cost < min(pieces[-2].cost / 4, room.total - pieces[-2].cost):
        pieces[-2:] = [pieces[-2].joined(pieces[-1])]
    enough = max(_SMALLEST_FILE_BYTES, sum(piece.cost for piece in pieces) / _FEW_FILES)
    files = pieces[:1]
    for piece in pieces[1:]:
        if files[-1].cost < enough and files[-1].cost + piece.cost <= room.total:
            files[-1] = files[-1].joined(piece)
        else:
            files.append(piece)
    return [file.rows for file in files]


def _cut(group: Shard, costs: NDArray[Any], most: int) -> Iterator[_Piece]:
    """Cut a group into about equal pieces. `costs[n]` is the total cost of the group's first n rows."""
    start = 0
    while start < group.rows:
        left = costs[-1] - costs[start]
        even = costs.searchsorted(costs[start] + left / math.ceil(left / max(1, most)))
        fullest = costs.searchsorted(costs[start] + most, side="right") - 1
        stop = max(start + 1, int(min(even, fullest)))
        yield _Piece([RowRange(group, start, stop)], costs[stop] - costs[start])
        start = stop
