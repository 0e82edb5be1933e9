"""Texts as flat arrays of letters or words, without case, accents, spacing or punctuation."""

import sys
import unicodedata
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.model.arrays import Ints, offsets_of

Hashes = NDArray[np.uint64]

# What a character is. An unseen one is dropped, and a gap parts words. The last three belong to scripts that
# put no space between words: a mark joins the letter before it, and the other two each start a word.
_UNSEEN, _GAP, _SYMBOL, _LETTER, _MARK, _ALONE, _HAN = range(7)
_BY_CATEGORY = {"Z": _GAP, "P": _GAP, "Cc": _GAP, "Cf": _UNSEEN, "S": _SYMBOL}
_OPERATORS = "-*/\\%#&@"  # Unicode calls them punctuation, but 6-3 is not 6/3
_UNSPACED = [(0x0E00, 0x0F00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3040, 0x3200), (0xA000, 0xA4D0)]
_IDEOGRAPHS = [(0x3400, 0xA000), (0xF900, 0xFB00), (0x20000, 0x40000)]
_ACCENTS_AND_SELECTORS = [(0x0300, 0x0370), (0xFE00, 0xFE10), (0xE0000, 0xE1000)]

HAN_LETTERS = 3  # a Chinese character says about as much as this many letters
_WEIGHTS = np.array([0, 0, 0, 1, 1, 1, HAN_LETTERS], np.uint8)  # the letters in a character of each class

_BASE = 0x9E3779B97F4A7C15


class Flat(NamedTuple):
    """Lists, end to end. List n is values[offsets[n]:offsets[n + 1]]."""

    values: NDArray[Any]
    offsets: Ints

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def windows(self, sizes: Ints | int) -> tuple[Ints, Ints, Ints]:
        """Each run of this size in a list, or all of a shorter one: its list, its start and its size."""
        sizes = np.minimum(sizes, self.lengths)
        counts = np.where(sizes > 0, self.lengths - sizes + 1, 0)
        owners = np.repeat(np.arange(len(counts)), counts)
        starts = np.arange(len(owners)) + (self.offsets - offsets_of(counts))[owners]
        return owners, starts, sizes[owners]


class Runs:
    """A hash for any run of these values, wherever it stands, from two of their running sums."""

    def __init__(self, values: NDArray[Any]) -> None:
        powers, self._inverses = _powers(max(16, len(values).bit_length()))
        self._sums = np.zeros(len(values) + 1, np.uint64)
        np.cumsum(values * powers[: len(values)], out=self._sums[1:])

    def at(self, starts: Ints, sizes: Ints | int) -> Hashes:
        differences: Hashes = self._sums[starts + sizes] - self._sums[starts]
        return differences * self._inverses[starts]

    def everywhere(self, size: int) -> Hashes:
        differences = self._sums[size:] - self._sums[:-size]
        return differences * self._inverses[: len(differences)]


@lru_cache(maxsize=8)
def _powers(bits: int) -> tuple[Hashes, Hashes]:
    powers, inverses = (np.full(1 << bits, base, np.uint64) for base in (_BASE, pow(_BASE, -1, 1 << 64)))
    inverses[0] = 1
    return np.cumprod(powers), np.cumprod(inverses)


def letters_of(texts: Sequence[str]) -> Flat:
    """The letters and digits of each text."""
    (codes, offsets), classes = _characters(texts)
    kept = np.flatnonzero(classes >= _LETTER)
    codes, offsets = codes[kept], kept.searchsorted(offsets)
    if len(han := np.flatnonzero(classes[kept] == _HAN)):
        again = np.repeat(han, HAN_LETTERS - 1)
        codes, offsets = np.insert(codes, again, codes[again]), offsets + again.searchsorted(offsets)
    return Flat(codes, offsets)


def words_of(texts: Sequence[str]) -> Flat:
    """A hash for each word. Symbols are part of words, and where words aren't spaced, each letter is one."""
    (codes, offsets), classes = _characters(texts)
    starts, ends = _word_edges(classes)
    return Flat(Runs(codes).at(starts, ends - starts), starts.searchsorted(offsets))


def _word_edges(classes: NDArray[np.uint8]) -> tuple[Ints, Ints]:
    before, after = classes[:-1], classes[1:]
    breaks = (before == _GAP) | (after == _GAP) | (after >= _ALONE) | ((before >= _MARK) & (after < _MARK))
    return np.flatnonzero(breaks & (after != _GAP)) + 1, np.flatnonzero(breaks & (before != _GAP)) + 1


class Spelling:
    """One text's words, as in `words_of`, but spelled out and with their places."""

    def __init__(self, text: str) -> None:
        (codes, _), classes = _characters([text])
        self.text = spelled(codes)  # folded, with a space at each end
        self.starts, ends = _word_edges(classes)
        self.words = [self.text[a:b] for a, b in zip(self.starts.tolist(), ends.tolist(), strict=True)]
        self._weights = _WEIGHTS.take(classes)

    @cached_property
    def letters(self) -> int:
        """How many `letters_of` gives."""
        return int(self._weights.sum())

    @cached_property
    def places(self) -> Ints:
        """Where in `text` each of those letters stands."""
        return np.repeat(np.arange(len(self.text)), self._weights)


def spelled(codes: NDArray[np.uint32]) -> str:
    return codes.tobytes().decode("utf-32-le", "surrogatepass")


def _characters(texts: Sequence[str]) -> tuple[Flat, NDArray[np.uint8]]:
    """With a space before each text and after the last."""
    plain = list(map(folded, texts))
    codes = np.frombuffer(" ".join(["", *plain, ""]).encode("utf-32-le", "surrogatepass"), np.uint32)
    offsets = offsets_of(np.fromiter(map(len, plain), np.int64, len(plain)) + 1)
    classes = _classes().take(codes)
    if len(unseen := np.flatnonzero(classes == _UNSEEN)):
        codes, classes = np.delete(codes, unseen), np.delete(classes, unseen)
        offsets = offsets - unseen.searchsorted(offsets)
    return Flat(codes, offsets), classes


def folded(text: str) -> str:
    """In one case and one Unicode form. Turkish has an i with no dot, whose capital is the plain I."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKD", text).casefold().replace("\u0131", "i")


@cache
def _classes() -> NDArray[np.uint8]:
    """What Python's Unicode doesn't know yet counts as a letter."""
    classes = np.full(sys.maxunicode + 1, _LETTER, np.uint8)
    categories = list(map(unicodedata.category, map(chr, range(0x20000))))
    known = {name: _BY_CATEGORY.get(name, _BY_CATEGORY.get(name[0], _LETTER)) for name in set(categories)}
    classes[: len(categories)] = [known[name] for name in categories]
    for ranges, kind in [(_UNSPACED, _ALONE), (_IDEOGRAPHS, _HAN)]:
        for start, stop in ranges:
            classes[start:stop][classes[start:stop] == _LETTER] = kind
    classes[[n for each in _UNSPACED for n in range(*each) if categories[n][0] == "M"]] = _MARK
    for start, stop in _ACCENTS_AND_SELECTORS:
        classes[start:stop] = _UNSEEN
    classes[list(map(ord, _OPERATORS))] = _SYMBOL
    return classes
