"""The packing strategies, and how an input that keeps its order is cut into groups."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from packline.packing.best_fit import best_fit
from packline.packing.samples import Ints, offsets_of
from packline.packing.shuffle import permutation

Strategy = Literal["best_fit", "in_order", "none"]


def arrange(lengths: Ints, capacity: int, strategy: Strategy, seed: str | None) -> tuple[Ints, Ints]:
    """Pack one group: the order in which its samples are written, and the row of each in that order.

    With a seed, the samples are shuffled first.
    """
    order = np.arange(len(lengths)) if seed is None else permutation(len(lengths), seed)
    if strategy != "best_fit":
        starts, _ = row_starts(lengths[order], capacity, strategy)
        return order, np.searchsorted(starts, np.arange(len(order)), side="right") - 1
    rows = best_fit(lengths[order], capacity)
    # Rows come out longest sample first, which a trainer must not see.
    rows = permutation(int(rows.max(initial=-1)) + 1, f"{seed} rows")[rows]
    by_row = np.argsort(rows, kind="stable")
    return order[by_row], rows[by_row]


def row_starts(lengths: Ints, capacity: int, strategy: Strategy, room: int = 0) -> tuple[Ints, int]:
    """The samples that start a row when the order is kept, and the room left in the last row.

    `room` is what the row before the first sample still holds. For `in_order` at capacity 5:

        lengths  3 1 | 2 2 | 4
        starts   0     2     4      and 1 slot of room
    """
    if strategy == "none":
        return np.arange(len(lengths)), 0
    offsets = offsets_of(lengths)
    starts = []
    row_end = room
    while (index := int(offsets.searchsorted(row_end, side="right")) - 1) < len(lengths):
        starts.append(index)
        row_end = int(offsets[index]) + capacity
    return np.array(starts, np.int64), row_end - int(offsets[-1])


def ordered_groups(
    shards: Iterable[Ints], capacity: int, strategy: Strategy, group_tokens: int
) -> Iterator[list[tuple[int, int, int]]]:
    """Cut a stream of shards' lengths into groups, each a list of (shard, first sample, last sample + 1).

    A group starts where a row does, so packing each alone gives the rows of packing all at once.
    """
    group: list[tuple[int, int, int]] = []
    room, wanted = 0, group_tokens  # `wanted` is the offset in this shard at which the open group is full
    for shard, lengths in enumerate(shards):
        starts, room = row_starts(lengths, capacity, strategy, room)
        offsets = offsets_of(lengths)
        start_offsets = offsets[starts]
        first = 0
        while (row := int(start_offsets.searchsorted(wanted))) < len(starts):
            cut = int(starts[row])
            yield [*group, (shard, first, cut)] if cut > first else group
            group, first, wanted = [], cut, int(offsets[cut]) + group_tokens
        if first < len(lengths):
            group.append((shard, first, len(lengths)))
        wanted -= int(offsets[-1])
    if group:
        yield group
