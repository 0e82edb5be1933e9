"""Which rows go in which file. Sized as if nothing compressed, each file is named before it is written."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from packline.records.layout import Layout
from packline.stages.tables import read_rows
from packline.store.shards import Shard, Store

# A small output gets a few files all the same, so that several cores can write and read it.
_FEW_FILES, _SMALLEST_FILE_BYTES = 4, 16_000_000


class RowRange(NamedTuple):
    group: Shard
    start: int
    stop: int


def plan_files(store: Store, groups: list[Shard], layout: Layout) -> list[list[RowRange]]:
    groups = [group for group in groups if group.rows]
    return _by_count(groups, layout) if layout.has_even_rows else _by_size(store, groups, layout)


def _by_count(groups: list[Shard], layout: Layout) -> list[list[RowRange]]:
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


def _by_size(store: Store, groups: list[Shard], layout: Layout) -> list[list[RowRange]]:
    """Files of whole groups. The driver reads a group, to cut it, only if it is too large for any file."""
    spec = layout.file_spec
    room = layout.file_format.room(spec)
    per_slot = room.per_value * len(spec.widths)  # no column has more than one value for a token
    per_row = room.per_row + per_slot * layout.profile.label_only_tokens

    def cost(group: Shard) -> float:
        return per_row * group.rows + per_slot * group.tokens

    def pieces(group: Shard) -> Iterator[tuple[RowRange, float]]:
        if cost(group) <= room.total:
            yield RowRange(group, 0, group.rows), cost(group)
            return
        offsets = read_rows(next(store.batches(group))).offsets
        costs, start = room.per_row * np.arange(len(offsets)) + per_slot * offsets, 0
        while start < group.rows:
            stop = max(start + 1, int(costs.searchsorted(costs[start] + room.total, side="right")) - 1)
            yield RowRange(group, start, stop), costs[stop] - costs[start]
            start = stop

    enough = max(_SMALLEST_FILE_BYTES, sum(map(cost, groups)) / _FEW_FILES)
    files: list[list[RowRange]] = []
    used = math.inf
    for piece, size in (each for group in groups for each in pieces(group)):
        if used >= enough or used + size > room.total:
            files.append([])
            used = 0
        files[-1].append(piece)
        used += size
    return files
