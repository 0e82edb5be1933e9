"""Assign each record to a split by a seeded hash of its `split_by` key, or of one of its openings."""

from collections.abc import Iterable, Sequence

import numpy as np
import xxhash
from numpy.typing import NDArray

from packline.curation.letters import Hashes


def hashes_of(keys: Iterable[str], seed: int) -> Hashes:
    return np.fromiter((xxhash.xxh3_64_intdigest(key.encode(), seed) for key in keys), np.uint64)


def splits_of(hashes: Hashes, shares: Sequence[float]) -> NDArray[np.uint8]:
    """The split number for each hash.

    `shares` holds the share of each held-out split, numbered from 1. Split 0 takes the rest.
    """
    # The held-out shares lie end to end from 0. A hash beyond them all wraps round to the first split.
    passed = np.cumsum(shares).searchsorted(hashes / 2.0**64, side="right")
    return ((passed + 1) % (len(shares) + 1)).astype(np.uint8)
