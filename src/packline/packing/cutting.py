"""Where to cut texts, so that every piece fits its row and no token is lost."""

import numpy as np
from numpy.typing import NDArray

from packline.model.values.arrays import Ints, offsets_of


def cut_long(slots: Ints, capacity: int) -> Ints:
    """Cut items longer than a row into full rows and a remainder. A cut is an offset from the first slot.

    At capacity 4:   a a a  b b b b|b b b b|b  c c      cuts at 7 and 11
    """
    offsets = offsets_of(slots)
    cuts = [
        np.arange(offsets[n] + capacity, offsets[n + 1], capacity) for n in np.flatnonzero(slots > capacity)
    ]
    return np.concatenate([np.zeros(0, np.int64), *cuts])


def cut_at_row_ends(slots: Ints, is_text: NDArray[np.bool_], capacity: int, room: int = 0) -> Ints:
    """Cut each text that reaches past the end of a row. Any other item moves whole to the next row.

    At capacity 4:   a a a  b|b b b b|b b b b  c c      cuts at 4 and 8

    `room` is the number of free slots in the row that is open before the first item.
    """
    offsets = offsets_of(slots)
    cuts = []
    row_end = room
    while (index := int(offsets.searchsorted(row_end, side="right")) - 1) < len(slots):
        if is_text[index] and row_end > offsets[index]:
            cuts.append(row_end)
            row_end += capacity
        else:
            row_end = int(offsets[index]) + capacity
    return np.array(cuts, np.int64)
