"""Draw a seeded part of a source, of an exact size, without ever holding all its records.

Each record has a lot, and the lowest lots are drawn. Only those near the last one drawn need comparing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.model.arrays import Ints
from packline.packing.shuffle import hashes

MAX_PASSES = 10_000  # over one source

_LOTS = 1 << 62
_MOST_COMPARED = 1 << 20
_MOST_STEPS = 8


class Step(NamedTuple):
    """Draws each record whose lot is below `end`, unless it is larger than `largest`."""

    end: int
    largest: int


def lots_of(numbers: Ints, seed: str) -> Ints:
    return (hashes(numbers, seed) >> np.uint64(2)).view(np.int64)


def doubtful_lots(share: float, records: int) -> range:
    """Those among which the draw of this share ends. Chance moves the end by about the root of `records`."""
    reach = _MOST_COMPARED / 2 / records
    return range(int(max(0, share - reach) * _LOTS), int(min(1, share + reach) * _LOTS))


def steps_to_fill(room: int, lots: Ints, sizes: Ints, doubtful: range) -> list[Step]:
    """Go up the doubtful lots until a record doesn't fit, and then on among those that still would."""
    order = np.argsort(lots, kind="stable")
    lots, sizes, largest = lots[order], sizes[order], _LOTS
    steps: list[Step] = []
    while len(steps) < _MOST_STEPS:
        fitting = int(np.cumsum(sizes).searchsorted(room, side="right"))
        steps.append(Step(int(lots[fitting]) if fitting < len(lots) else doubtful.stop, largest))
        largest = room = room - int(sizes[:fitting].sum())
        small = fitting + np.flatnonzero(sizes[fitting:] <= room)
        if not len(small):
            break
        lots, sizes = lots[small], sizes[small]
    return steps


def is_drawn(lots: Ints, sizes: Ints, steps: list[Step]) -> NDArray[np.bool_]:
    return np.asarray(np.any([(lots < end) & (sizes <= largest) for end, largest in steps], axis=0))
