"""Choose a seeded part of a source, of an exact size, without ever holding all its records.

Each record gets a seeded random number. The records with the lowest numbers are kept. Only the numbers near
the cut-off need to be compared.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.model.values.arrays import Ints
from packline.packing.shuffle import hashes

MAX_PASSES = 10_000  # over one source

_NUMBERS = 1 << 62  # how many different random numbers there are
_MOST_COMPARED = 1 << 20
_MOST_CUTOFFS = 8


class Cutoff(NamedTuple):
    """Keeps each record whose number is below `end`, unless the record is larger than `largest`."""

    end: int
    largest: int


def random_numbers(positions: Ints, seed: str) -> Ints:
    return (hashes(positions, seed) >> np.uint64(2)).view(np.int64)


def cutoff_range(share: float, records: int) -> range:
    """Return the range of random numbers that holds the cut-off for this share.

    Chance moves the cut-off by about √`records` records.
    """
    reach = _MOST_COMPARED / 2 / records
    return range(int(max(0, share - reach) * _NUMBERS), int(min(1, share + reach) * _NUMBERS))


def cutoffs_to_fill(room: int, numbers: Ints, sizes: Ints, candidates: range) -> list[Cutoff]:
    """Return cut-offs that fill `room`.

    Records are taken in the order of their numbers until one doesn't fit. The search then continues among the
    records that are still small enough.
    """
    order = np.argsort(numbers, kind="stable")
    numbers, sizes, largest = numbers[order], sizes[order], _NUMBERS
    cutoffs: list[Cutoff] = []
    while len(cutoffs) < _MOST_CUTOFFS:
        fitting = int(np.cumsum(sizes).searchsorted(room, side="right"))
        cutoffs.append(Cutoff(int(numbers[fitting]) if fitting < len(numbers) else candidates.stop, largest))
        largest = room = room - int(sizes[:fitting].sum())
        small = fitting + np.flatnonzero(sizes[fitting:] <= room)
        if not len(small):
            break
        numbers, sizes = numbers[small], sizes[small]
    return cutoffs


def is_chosen(numbers: Ints, sizes: Ints, cutoffs: list[Cutoff]) -> NDArray[np.bool_]:
    return np.asarray(np.any([(numbers < end) & (sizes <= largest) for end, largest in cutoffs], axis=0))
