"""Pack into as few rows as possible, working on the histogram of lengths."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator

import numpy as np

from packline.model.values.arrays import Ints

# The exact search costs a bit for each free slot, so a very long row is first filled greedily.
_SEARCH_SLOTS = 8192


def best_fit(lengths: Ints, capacity: int) -> Ints:
    """Return each sample's row number. Every length must be from 1 to `capacity`."""
    places: list[int] = []  # the length of each place in each row
    row_sizes: list[int] = []
    for pattern, times in _patterns(Counter(lengths.tolist()), capacity):
        places += pattern * times
        row_sizes += [len(pattern)] * times
    row_of_place = np.repeat(np.arange(len(row_sizes)), row_sizes)
    rows = np.empty(len(lengths), np.int64)
    rows[np.argsort(lengths, kind="stable")] = row_of_place[np.argsort(places, kind="stable")]
    return rows


def _patterns(left: Counter[int], capacity: int) -> Iterator[tuple[list[int], int]]:
    """Yield the lengths in a row, and how many such rows. Each row starts with the longest sample left."""
    sizes = sorted(left)
    while sizes:
        used = Counter([sizes[-1]])
        room = capacity - sizes[-1]
        for size in reversed(sizes):
            if room <= _SEARCH_SLOTS:
                break
            # Leave room for a few more of this size, so that the search has a choice.
            spare = room - max(_SEARCH_SLOTS, 3 * size)
            if (count := min(left[size] - used[size], spare // size)) > 0:
                used[size] += count
                room -= count * size
        used.update(_fullest(sizes, left, used, room))
        times = min(left[size] // count for size, count in used.items())
        for size, count in used.items():
            left[size] -= count * times
            if not left[size]:
                del sizes[bisect_right(sizes, size) - 1]
        yield list(used.elements()), times


def _fullest(sizes: list[int], left: Counter[int], used: Counter[int], room: int) -> list[int]:
    """Return the lengths of the unused samples that together come closest to filling `room`.

    Bit n of `gaps` says that some subset leaves n slots free. Longer samples are tried first, and the search
    stops at the first exact fit, which saves the short samples for the rows that need them.
    """
    gaps = 1 << room
    steps: list[tuple[int, int]] = []  # a sample's length, and the gaps before it
    for index in range(bisect_right(sizes, room) - 1, -1, -1):
        size = sizes[index]
        for _ in range(left[size] - used.get(size, 0)):
            grown = gaps | gaps >> size
            if grown == gaps:
                break
            steps.append((size, gaps))
            gaps = grown
            if gaps & 1:
                return _trace(steps, 0)
    return _trace(steps, (gaps & -gaps).bit_length() - 1)


def _trace(steps: list[tuple[int, int]], gap: int) -> list[int]:
    chosen, bit = [], 1 << gap
    for size, gaps_before in reversed(steps):
        if not gaps_before & bit:
            chosen.append(size)
            bit <<= size
    return chosen
