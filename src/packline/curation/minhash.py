"""Find near-duplicates. MinHash picks the pairs worth comparing, and exact Jaccard similarity decides.

The similarity of two records is the Jaccard index of their sets of five-word shingles. It is computed both
with and without the system prompt and tools (the "setup"), and the lower value counts. So a long shared
system prompt does not make two records similar, but a long differing one makes them less similar. edits.py
then decides whether two similar records are copies.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from packline.curation.content import Content
from packline.curation.letters import Hashes, RaggedArray, RollingHash, words_of
from packline.model.values.arrays import Ints, offsets_of, stretch_starts
from packline.packing.shuffle import hashes

SHINGLE_WORDS = 5
BANDS = 16

# A shingle's hash takes the low 44 bits. The bits above can hold the number of its set, so that one sort
# handles many sets at once.
_SHINGLE_BITS = np.uint64(44)
_SETS_AT_ONCE = 1 << 20
_NO_SHINGLE = np.iinfo(np.uint32).max

SHINGLES = [("body", pa.large_list(pa.uint64())), ("setup", pa.large_list(pa.uint64()))]


def band_size(threshold: float) -> int:
    """The number of hashes in each band.

    It is chosen so that a pair at the threshold matches in a given band with a probability of at least 0.2,
    and so in some band with a probability of at least 0.97.
    """
    return min(8, int(math.log(0.2) / math.log(min(threshold, 0.99))))


def band_keys(contents: Sequence[Content], threshold: float) -> RaggedArray:
    """One key per MinHash band for each record. Similar records are likely to share a key.

    A record that is shorter than a shingle gets no keys.
    """
    words, size = words_of([content.body for content in contents]), band_size(threshold)
    numbers: dict[str, int] = {}
    setups = [numbers.setdefault(content.setup, len(numbers)) for content in contents]
    body = _min_hashes(_shingles(words), BANDS * size)
    setup = _min_hashes(_shingles(words_of(list(numbers))), BANDS * size)[:, setups]
    # Two records get the same value only if both minimums match: that of the body alone, and that of the body
    # and setup together.
    slots = (body + setup * (setup < body)).reshape(BANDS, size, -1)
    factors = (hashes(np.arange(BANDS * size), "bands") | np.uint64(1)).reshape(BANDS, size, 1)
    is_long = words.lengths >= SHINGLE_WORDS
    bands = (slots * factors).sum(axis=1).T
    for n, content in enumerate(contents):
        if content.images:  # only records with the same images can be copies
            bands[n] += np.uint64(xxhash.xxh3_64_intdigest("".join(content.images).encode()))
    keys: Hashes = hashes(bands[is_long].ravel().view(np.int64), "keys")
    return RaggedArray(keys, offsets_of(is_long * BANDS))


def difference_keys(shingles: pa.RecordBatch, pairs: Ints) -> RaggedArray:
    """For each pair, band keys for the shingles that the first record has and the second lacks.

    A pair with no such shingles gets no keys. Different questions about one long passage all share the
    passage's ordinary band keys, but only copies of the same question share these keys.
    """
    sizes = sum(np.diff(shingles[name].offsets.to_numpy()) for name, _ in SHINGLES)
    keys, counts = [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
    starts = stretch_starts(offsets_of(np.asarray(sizes)[pairs].sum(axis=1) + 1), _SETS_AT_ONCE // 2)
    for start, stop in pairwise(starts):
        own, other = (_all_numbered(shingles.take(side)) for side in pairs[start:stop].T)
        is_shared = other.take(other.searchsorted(own), mode="clip") == own
        whole, rest = _unnumbered(own, stop - start), _unnumbered(own[~is_shared], stop - start)
        # The key also covers the whole record, so the same question about two passages gets different keys.
        both = _min_hashes(whole, BANDS).astype(np.uint64) << np.uint64(32) | _min_hashes(rest, BANDS)
        keys.append(hashes(both.T[rest.lengths > 0].ravel().view(np.int64), "keys"))
        counts.append((rest.lengths > 0) * BANDS)
    return RaggedArray(np.concatenate(keys), offsets_of(np.concatenate(counts)))


def _all_numbered(shingles: pa.RecordBatch) -> Hashes:
    columns = (shingles[name] for name, _ in SHINGLES)
    sets = (RaggedArray(each.flatten().to_numpy(), each.offsets.to_numpy()) for each in columns)
    return np.sort(np.concatenate(list(map(_numbered, sets))))


def _shingles(words: RaggedArray) -> RaggedArray:
    owners, starts, sizes = words.windows(SHINGLE_WORDS)
    runs = RollingHash(hashes(words.values, "words")).at(starts, sizes)
    return RaggedArray(
        runs >> (np.uint64(64) - _SHINGLE_BITS), owners.searchsorted(np.arange(len(words.offsets)))
    )


def _min_hashes(shingles: RaggedArray, count: int) -> NDArray[np.uint32]:
    """MinHash signatures: for each of `count` hash functions, the minimum over each list of shingles."""
    least = np.full((count, len(shingles.lengths)), _NO_SHINGLE, np.uint32)
    filled = np.flatnonzero(shingles.lengths)
    values, starts = (
        (shingles.values >> (_SHINGLE_BITS - np.uint64(32))).astype(np.uint32),
        shingles.offsets[filled],
    )
    reordered = np.empty_like(values)
    for row, factor in zip(least, hashes(np.arange(count), "orders").astype(np.uint32) | 1, strict=True):
        row[filled] = np.minimum.reduceat(np.multiply(values, factor, out=reordered), starts)
    return least


def shingle_sets(contents: Sequence[Content]) -> list[pa.Array]:
    """Each record's sets of shingles, as the two columns that `SHINGLES` describes."""
    assert len(contents) <= _SETS_AT_ONCE
    return [_sets([each.body for each in contents]), _sets([each.setup for each in contents])]


def _sets(texts: list[str]) -> pa.LargeListArray:
    numbered = _numbered(_shingles(words_of(texts)))
    sets = _unnumbered(np.delete(numbered, np.flatnonzero(numbered[1:] == numbered[:-1])), len(texts))
    return pa.LargeListArray.from_arrays(sets.offsets, sets.values)


def _unnumbered(numbered: Hashes, sets: int) -> RaggedArray:
    """The inverse of `_numbered`: one list of shingles for each set."""
    offsets = (numbered >> _SHINGLE_BITS).searchsorted(np.arange(sets + 1, dtype=np.uint64))
    return RaggedArray(numbered & ((np.uint64(1) << _SHINGLE_BITS) - np.uint64(1)), offsets)


def _numbered(shingles: RaggedArray) -> Hashes:
    """Put each set's number in the high bits of its shingles, and sort them all in one array."""
    numbers = np.arange(len(shingles.lengths), dtype=np.uint64) << _SHINGLE_BITS
    return np.sort(np.repeat(numbers, shingles.lengths) | shingles.values)


def similarities(shingles: pa.RecordBatch, pairs: Ints) -> NDArray[np.float64]:
    """The similarity of each pair of records. Each row of `pairs` holds two positions in `shingles`."""
    body, setup = (_overlaps(shingles[name], pairs) for name, _ in SHINGLES)
    least: NDArray[np.float64] = np.minimum(np.divide(*body), np.divide(*(body + setup)))
    return least


def _overlaps(sets: pa.LargeListArray, pairs: Ints) -> Ints:
    """An array of two rows: the size of each pair's intersection, and the size of its union."""
    sizes = np.diff(sets.offsets.to_numpy())[pairs].sum(axis=1)
    common = np.zeros(len(pairs), np.int64)
    for start, stop in pairwise(stretch_starts(offsets_of(sizes + 1), _SETS_AT_ONCE // 2)):
        both = sets.take(pairs[start:stop].ravel()).flatten().to_numpy()
        numbered = _numbered(RaggedArray(both, offsets_of(sizes[start:stop])))
        twice = numbered[1:][numbered[1:] == numbered[:-1]] >> _SHINGLE_BITS
        common[start:stop] = np.bincount(twice.astype(np.int64), minlength=stop - start)
    return np.stack([common, sizes - common])
