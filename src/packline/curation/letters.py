"""Texts as flat arrays of letters or words, without case, accents, spacing or punctuation."""

import sys
import unicodedata
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.model.values.arrays import Ints, offsets_of

Hashes = NDArray[np.uint64]

# Character classes. An invisible character is dropped, and a gap separates words. The last three classes are
# for scripts that put no space between words: a mark joins the letter before it, while a solo letter or
# a Chinese character starts a new word.
_INVISIBLE, _GAP, _SYMBOL, _LETTER, _MARK, _SOLO_LETTER, _HAN = range(7)
_BY_CATEGORY = {"Z": _GAP, "P": _GAP, "Cc": _GAP, "Cf": _INVISIBLE, "S": _SYMBOL}
_OPERATORS = "-*/\\%#&@"  # Unicode calls them punctuation, but 6-3 is not 6/3
_UNSPACED = [(0x0E00, 0x0F00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3040, 0x3200), (0xA000, 0xA4D0)]
_IDEOGRAPHS = [(0x3400, 0xA000), (0xF900, 0xFB00), (0x20000, 0x40000)]
_ACCENTS_AND_SELECTORS = [(0x0300, 0x0370), (0xFE00, 0xFE10), (0xE0000, 0xE1000)]

HAN_LETTERS = 3  # a Chinese character says about as much as this many letters
_WEIGHTS = np.array([0, 0, 0, 1, 1, 1, HAN_LETTERS], np.uint8)  # how many letters each class counts as

_BASE = 0x9E3779B97F4A7C15


class RaggedArray(NamedTuple):
    """Many lists stored end to end in one array. List n is values[offsets[n]:offsets[n + 1]]."""

    values: NDArray[Any]
    offsets: Ints

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def windows(self, sizes: Ints | int) -> tuple[Ints, Ints, Ints]:
        """The sliding windows over every list, as three arrays: each window's list, start and size.

        A list that is shorter than the window size gives one window, the whole list. An empty list gives
        none.
        """
        sizes = np.minimum(sizes, self.lengths)
        counts = np.where(sizes > 0, self.lengths - sizes + 1, 0)
        owners = np.repeat(np.arange(len(counts)), counts)
        starts = np.arange(len(owners)) + (self.offsets - offsets_of(counts))[owners]
        return owners, starts, sizes[owners]


class RollingHash:
    """A rolling hash: hashes any run of consecutive values in constant time, from two prefix sums.

    Equal runs get equal hashes, wherever they are in the array.
    """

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


def letters_of(texts: Sequence[str]) -> RaggedArray:
    """The letters and digits of each text."""
    (codes, offsets), classes = _characters(texts)
    kept = np.flatnonzero(classes >= _LETTER)
    codes, offsets = codes[kept], kept.searchsorted(offsets)
    if len(han := np.flatnonzero(classes[kept] == _HAN)):
        again = np.repeat(han, HAN_LETTERS - 1)
        codes, offsets = np.insert(codes, again, codes[again]), offsets + again.searchsorted(offsets)
    return RaggedArray(codes, offsets)


def words_of(texts: Sequence[str]) -> RaggedArray:
    """Hash each word of each text.

    Symbols are part of words. In scripts that put no space between words, each letter is a word.
    """
    (codes, offsets), classes = _characters(texts)
    starts, ends = _word_edges(classes)
    return RaggedArray(RollingHash(codes).at(starts, ends - starts), starts.searchsorted(offsets))


def _word_edges(classes: NDArray[np.uint8]) -> tuple[Ints, Ints]:
    before, after = classes[:-1], classes[1:]
    breaks = (
        (before == _GAP) | (after == _GAP) | (after >= _SOLO_LETTER) | ((before >= _MARK) & (after < _MARK))
    )
    return np.flatnonzero(breaks & (after != _GAP)) + 1, np.flatnonzero(breaks & (before != _GAP)) + 1


class Spelling:
    """The words of one text as strings, with their positions. Words are split as in `words_of`."""

    def __init__(self, text: str) -> None:
        (codes, _), classes = _characters([text])
        self.text = spelled(codes)  # normalized by `folded`, with a space added at each end
        self.starts, ends = _word_edges(classes)
        self.words = [self.text[a:b] for a, b in zip(self.starts.tolist(), ends.tolist(), strict=True)]
        self._weights = _WEIGHTS.take(classes)

    @cached_property
    def letters(self) -> int:
        """The number of letters in the text, as `letters_of` counts them."""
        return int(self._weights.sum())

    @cached_property
    def places(self) -> Ints:
        """For each letter that `letters_of` gives, its index in `text`."""
        return np.repeat(np.arange(len(self.text)), self._weights)


def spelled(codes: NDArray[np.uint32]) -> str:
    return codes.tobytes().decode("utf-32-le")


def _characters(texts: Sequence[str]) -> tuple[RaggedArray, NDArray[np.uint8]]:
    """The code points of the normalized texts, and the class of each character.

    A space is added before each text and after the last. Invisible characters are dropped.
    """
    plain = list(map(folded, texts))
    codes = np.frombuffer(" ".join(["", *plain, ""]).encode("utf-32-le"), np.uint32)
    offsets = offsets_of(np.fromiter(map(len, plain), np.int64, len(plain)) + 1)
    classes = _classes().take(codes)
    if len(invisible := np.flatnonzero(classes == _INVISIBLE)):
        codes, classes = np.delete(codes, invisible), np.delete(classes, invisible)
        offsets = offsets - invisible.searchsorted(offsets)
    return RaggedArray(codes, offsets), classes


def folded(text: str) -> str:
    """Normalize a text's case and Unicode form.

    The Turkish dotless i becomes a plain i, because both have the same capital, I.
    """
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKD", text).casefold().replace("\u0131", "i")


@cache
def _classes() -> NDArray[np.uint8]:
    """A table of each code point's class. Characters that Python's Unicode data lacks count as letters."""
    classes = np.full(sys.maxunicode + 1, _LETTER, np.uint8)
    categories = list(map(unicodedata.category, map(chr, range(0x20000))))
    known = {name: _BY_CATEGORY.get(name, _BY_CATEGORY.get(name[0], _LETTER)) for name in set(categories)}
    classes[: len(categories)] = [known[name] for name in categories]
    for ranges, kind in [(_UNSPACED, _SOLO_LETTER), (_IDEOGRAPHS, _HAN)]:
        for start, stop in ranges:
            classes[start:stop][classes[start:stop] == _LETTER] = kind
    classes[[n for each in _UNSPACED for n in range(*each) if categories[n][0] == "M"]] = _MARK
    for start, stop in _ACCENTS_AND_SELECTORS:
        classes[start:stop] = _INVISIBLE
    classes[list(map(ord, _OPERATORS))] = _SYMBOL
    return classes
