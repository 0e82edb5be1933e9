"""The packing strategies, and how an input that keeps its order is cut into groups."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from packline.model.example import Kind
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import Ints, offsets_of, sums
from packline.packing.best_fit import best_fit
from packline.packing.cutting import cut_at_row_ends, cut_long
from packline.packing.shuffle import permutation

Strategy = Literal["best_fit", "in_order", "concat", "none"]


class Stretch(NamedTuple):
    """A range of one shard's items, counted after its texts have been cut."""

    shard: int
    room: int  # the free slots in the open row when the shard began
    start: int
    stop: int


@dataclass(frozen=True)
class Packer:
    """Places items in rows. Only texts are cut: any other item, such as a chat or a pair, stays whole."""

    capacity: int
    strategy: Strategy
    label_only: int = 0  # how many of a sample's tokens take no slot

    def slots(self, samples: Samples) -> Ints:
        """How much of a row each item takes up."""
        return sums(samples.lengths - self.label_only, samples.item_offsets)

    def pack(self, samples: Samples, seed: str | None) -> Rows:
        """Pack one group. With a seed, its items are shuffled first."""
        if self.strategy == "best_fit":
            return self._best_fit(self._cut(samples), seed)
        if seed is not None:
            samples = samples.take_items(permutation(len(samples.item_offsets) - 1, seed))
        samples = self._cut(samples)
        slots = self.slots(samples)
        return _placed(
            samples, self._row_starts(slots)[0].searchsorted(np.arange(len(slots)), side="right") - 1
        )

    def _cut(self, samples: Samples, room: int = 0) -> Samples:
        slots, is_text = self.slots(samples), samples["kind"][samples.item_offsets[:-1]] == Kind.TEXT
        if self.strategy == "concat" and is_text.any():
            return samples.cut(cut_at_row_ends(slots, is_text, self.capacity, room), self.label_only)
        return samples.cut(cut_long(slots, self.capacity), self.label_only)

    def _best_fit(self, samples: Samples, seed: str | None) -> Rows:
        slots = self.slots(samples)
        order = permutation(len(slots), str(seed))
        rows = best_fit(slots[order], self.capacity)
        # Rows come out longest sample first, and a trainer must not see them in that order.
        rows = permutation(int(rows.max(initial=-1)) + 1, f"{seed} rows")[rows]
        by_row = np.argsort(rows, kind="stable")
        return _placed(samples.take_items(order[by_row]), rows[by_row])

    def _row_starts(self, slots: Ints, room: int = 0) -> tuple[Ints, int]:
        """Return the items that start a row when the order is kept, and the room left in the last row.

        `room` is the number of free slots in the row that is open before the first item. At capacity 5:

            slots    3 1 | 2 2 | 4
            starts   0     2     4      and 1 slot of room
        """
        if self.strategy == "none":
            return np.arange(len(slots)), 0
        offsets = offsets_of(slots)
        starts = []
        row_end = room
        while (index := int(offsets.searchsorted(row_end, side="right")) - 1) < len(slots):
            starts.append(index)
            row_end = int(offsets[index]) + self.capacity
        return np.array(starts, np.int64), row_end - int(offsets[-1])

    def ordered_groups(self, shards: Iterable[Samples], group_tokens: int) -> Iterator[list[Stretch]]:
        """Cut a stream of shards into groups. The shards' samples need no per-token columns.

        A group starts where a row does, so packing each group alone gives the same rows as packing them all.
        """
        group: list[Stretch] = []
        room, wanted = 0, group_tokens  # `wanted` is the offset in this shard at which the open group is full
        for shard, samples in enumerate(shards):
            slots = self.slots(self._cut(samples, room))
            starts, room_after = self._row_starts(slots, room)
            offsets = offsets_of(slots)
            start_offsets = offsets[starts]
            first = 0
            while (row := int(start_offsets.searchsorted(wanted))) < len(starts):
                cut = int(starts[row])
                yield [*group, Stretch(shard, room, first, cut)] if cut > first else group
                group, first, wanted = [], cut, int(offsets[cut]) + group_tokens
            if first < len(slots):
                group.append(Stretch(shard, room, first, len(slots)))
            room, wanted = room_after, wanted - int(offsets[-1])
        if group:
            yield group

    def pieces(self, samples: Samples, stretch: Stretch) -> Samples:
        """Cut a shard's texts, and return the samples that belong to `stretch`."""
        samples = self._cut(samples, stretch.room)
        return samples.slice(*samples.item_offsets[[stretch.start, stretch.stop]].tolist())


def _placed(samples: Samples, rows: Ints) -> Rows:
    """Build `Rows`, given each item's row number."""
    return Rows(samples, np.repeat(rows, np.diff(samples.item_offsets)))
