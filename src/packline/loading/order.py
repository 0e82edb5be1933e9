"""The order of an epoch's rows, which any process can work out from any point, in bounded memory.

A shuffle deals the files into groups, a group's blocks into windows, and then shuffles each window's rows.
Saved states count on this order, so a change to it needs a new version of the state.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from packline.model.arrays import Ints, offsets_of
from packline.output.blocks import ListedBlock, blocks_of
from packline.output.version import RowFile
from packline.packing.shuffle import permutation
from packline.storage import Place

GROUP_FILES = 64
WINDOW_BLOCKS = 32


class Window(NamedTuple):
    first: int  # the place in the epoch of its first row
    blocks: list[tuple[RowFile, ListedBlock]]
    block_numbers: Ints  # for each of its rows, in order
    row_numbers: Ints  # in those blocks


def windows(folder: Place, files: Sequence[RowFile], shuffle: str | None, start: int) -> Iterator[Window]:
    """From the one that holds the epoch's row `start`. `shuffle` names the order, if not the stored one."""
    for first, group in _deal([file.tally.rows for file in files], GROUP_FILES, shuffle, 0, start):
        chosen = [files[n] for n in group]
        listed = folder.each(lambda file: blocks_of(folder, file), chosen)
        blocks = [
            (file, block) for file, its_blocks in zip(chosen, listed, strict=True) for block in its_blocks
        ]
        counts = np.array([block.rows for _, block in blocks])
        group_shuffle = shuffle and f"{shuffle} group {first}"
        for place, numbers in _deal(counts, WINDOW_BLOCKS, group_shuffle, first, start):
            firsts = offsets_of(counts[numbers])
            rows = _order(firsts[-1], shuffle and f"{shuffle} window {place}")
            holders = firsts.searchsorted(rows, side="right") - 1
            yield Window(place, [blocks[n] for n in numbers], holders, rows - firsts[holders])


def _deal(
    counts: Sequence[int] | Ints, most: int, shuffle: str | None, first: int, start: int
) -> Iterator[tuple[int, Ints]]:
    """Items with these numbers of rows, in even hands, each with the place of its first row.

    Hands that end before `start` are left out.
    """
    rows = np.asarray(counts)
    for hand in np.array_split(_order(len(rows), shuffle), math.ceil(len(rows) / most)):
        stop = first + int(rows[hand].sum())
        if stop > start:
            yield first, np.sort(hand)  # so a small output has one order, however it is cut into files
        first = stop


def _order(count: int, shuffle: str | None) -> Ints:
    return permutation(count, shuffle) if shuffle else np.arange(count)
