"""The packing strategies, and how an input that keeps its order is cut into groups."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.model.arrays import Ints, offsets_of
from packline.model.samples import Kind, Rows, Samples
from packline.packing.best_fit import best_fit
from packline.packing.cutting import cut_at_row_ends, cut_long, piece_slots
from packline.packing.shuffle import permutation

Strategy = Literal["best_fit", "in_order", "concat", "none"]


class Stretch(NamedTuple):
    """Some of a shard's pieces, which are its records once the texts among them have been cut."""

    shard: int
    room: int  # what the open row still held when the shard began
    start: int
    stop: int


@dataclass(frozen=True)
class Packer:
    """A record is placed whole, unless it is a text. Both samples of a preference pair are one record."""

    capacity: int
    strategy: Strategy
    label_only: int = 0  # how many of a sample's tokens take no slot
    width: int = 1  # samples in a record

    def slots(self, lengths: Ints) -> Ints:
        """What each record takes up, given the lengths of the samples."""
        slots: Ints = (lengths - self.label_only).reshape(-1, self.width).sum(axis=1)
        return slots

    def samples_of(self, records: Ints) -> Ints:
        return (records[:, None] * self.width + np.arange(self.width)).ravel()

    def cuts(self, lengths: Ints, kinds: NDArray[np.uint8], room: int = 0) -> Ints:
        if self.strategy == "concat" and Kind.TEXT in kinds:
            return cut_at_row_ends(self.slots(lengths), kinds == Kind.TEXT, self.capacity, room)
        return cut_long(self.slots(lengths), self.capacity)

    def pack(self, samples: Samples, seed: str | None) -> Rows:
        """Pack one group. With a seed, its records are shuffled first."""
        if self.strategy == "best_fit":
            return self._best_fit(self._cut(samples), seed)
        if seed is not None:
            samples = samples.take(self.samples_of(permutation(len(samples) // self.width, seed)))
        samples = self._cut(samples)
        slots = self.slots(samples.lengths)
        rows = np.searchsorted(self._row_starts(slots)[0], np.arange(len(slots)), side="right") - 1
        return Rows(samples, np.repeat(rows, self.width))

    def _cut(self, samples: Samples, room: int = 0) -> Samples:
        return samples.cut(self.cuts(samples.lengths, samples.kinds, room), self.label_only)

    def _best_fit(self, samples: Samples, seed: str | None) -> Rows:
        slots = self.slots(samples.lengths)
        order = permutation(len(slots), str(seed))
        rows = best_fit(slots[order], self.capacity)
        # Rows come out longest sample first, which a trainer must not see.
        rows = permutation(int(rows.max(initial=-1)) + 1, f"{seed} rows")[rows]
        by_row = np.argsort(rows, kind="stable")
        return Rows(samples.take(self.samples_of(order[by_row])), np.repeat(rows[by_row], self.width))

    def _row_starts(self, slots: Ints, room: int = 0) -> tuple[Ints, int]:
        """The pieces that start a row when the order is kept, and the room left in the last row.

        `room` is what the row before the first piece still holds. At capacity 5:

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

    def ordered_groups(
        self, shards: Iterable[tuple[Ints, NDArray[np.uint8]]], group_tokens: int
    ) -> Iterator[list[Stretch]]:
        """Cut a stream of shards, each given by its samples' lengths and kinds, into groups.

        A group starts where a row does, so packing each alone gives the rows of packing all at once.
        """
        group: list[Stretch] = []
        room, wanted = 0, group_tokens  # `wanted` is the offset in this shard at which the open group is full
        for shard, (lengths, kinds) in enumerate(shards):
            slots = piece_slots(self.slots(lengths), self.cuts(lengths, kinds, room))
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
        """The stretch's share of its shard's samples."""
        return self._cut(samples, stretch.room).slice(stretch.start * self.width, stretch.stop * self.width)
