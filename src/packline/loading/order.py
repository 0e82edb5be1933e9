"""The order of an epoch's rows, which any process can work out from any point, in bounded memory.

A shuffle has three levels. The row files are shuffled and divided into groups. Each group's blocks are
shuffled and divided into windows. Then the rows in each window are shuffled.

Saved reader states depend on this order, so changing it needs a new `_STATE_VERSION` in progress.py.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from packline.model.values.arrays import Ints, offsets_of
from packline.output.blocks import ListedBlock, blocks_of
from packline.output.version import RowFile
from packline.packing.shuffle import permutation
from packline.storage import Place

GROUP_FILES = 64
WINDOW_BLOCKS = 32


class Window(NamedTuple):
    """A few blocks whose rows are shuffled together, and the order of those rows."""

    first: int  # the position in the epoch of the window's first row
    blocks: list[tuple[RowFile, ListedBlock, int]]  # each with the number of its first row in its file
    block_numbers: Ints  # for each row in reading order, the index of its block in `blocks`
    row_numbers: Ints  # for each row in reading order, its number within its block


def windows(folder: Place, files: Sequence[RowFile], shuffle: str | None, start: int) -> Iterator[Window]:
    """Yield an epoch's windows, beginning with the window that holds the epoch's row `start`.

    `shuffle` is a string that seeds the order. With None, rows come in their stored order.
    """
    for first, group in _shuffled_groups([file.tally.rows for file in files], GROUP_FILES, shuffle, 0, start):
        chosen = [files[n] for n in group]
        listed = folder.each(lambda file: blocks_of(folder, file), chosen)
        blocks = [
            (file, block, row)
            for file, own in zip(chosen, listed, strict=True)
            for block, row in zip(own, accumulate((each.rows for each in own), initial=0), strict=False)
        ]
        counts = np.array([block.rows for _, block, _ in blocks])
        group_shuffle = shuffle and f"{shuffle} group {first}"
        for place, numbers in _shuffled_groups(counts, WINDOW_BLOCKS, group_shuffle, first, start):
            firsts = offsets_of(counts[numbers])
            rows = _order(firsts[-1], shuffle and f"{shuffle} window {place}")
            holders = firsts.searchsorted(rows, side="right") - 1
            yield Window(place, [blocks[n] for n in numbers], holders, rows - firsts[holders])


def _shuffled_groups(
    counts: Sequence[int] | Ints, most: int, shuffle: str | None, first: int, start: int
) -> Iterator[tuple[int, Ints]]:
    """Shuffle files or blocks, and divide them into groups of nearly equal size, each of at most `most`.

    `counts` holds each item's number of rows, and `first` is the position in the epoch where these rows
    begin. Yields the position of each group's first row, and the indices of its items. Groups that end before
    row `start` are skipped.
    """
    rows = np.asarray(counts)
    for members in np.array_split(_order(len(rows), shuffle), math.ceil(len(rows) / most)):
        stop = first + int(rows[members].sum())
        if stop > start:
            # Sorted, so that a small output has the same order however it is divided into files.
            yield first, np.sort(members)
        first = stop


def _order(count: int, shuffle: str | None) -> Ints:
    return permutation(count, shuffle) if shuffle else np.arange(count)
