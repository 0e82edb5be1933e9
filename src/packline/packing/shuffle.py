"""Seeded shuffling. It uses a hash, so neither NumPy's release nor the split into tasks affects the order."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from packline.model.values.arrays import Ints


def hashes(numbers: Ints, seed: str) -> NDArray[np.uint64]:
    """Return the SplitMix64 values at these positions of the stream that `seed` selects."""
    start = np.uint64(int.from_bytes(hashlib.sha256(seed.encode()).digest()[:8], "little"))
    mixed: NDArray[np.uint64] = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + start
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def permutation(count: int, seed: str) -> Ints:
    return np.argsort(hashes(np.arange(count), seed), kind="stable")


def deal(numbers: Ints, groups: int, seed: str) -> Ints:
    """Assign each number to a pseudo-random group."""
    return (hashes(numbers, seed) % np.uint64(groups)).astype(np.int64)
