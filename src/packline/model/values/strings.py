"""Search and convert texts, as Python strings or as Arrow arrays."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.model.values.arrays import Ints, bytes_of

Texts: TypeAlias = "Sequence[str] | pa.Array"


def as_strings(texts: Texts) -> pa.LargeStringArray:
    return (
        texts.cast(pa.large_string()) if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
    )


def blanked(texts: pa.LargeStringArray, flags: NDArray[np.bool_]) -> pa.LargeStringArray:
    """The texts, with the flagged ones empty."""
    return texts.take(pa.array(np.arange(len(texts)), mask=flags)).fill_null("") if flags.any() else texts


def any_of(strings: Iterable[str]) -> str:
    """A regex that matches any of these strings, and prefers the longest, as tokenizers do.

    If there are no strings, the regex never matches.
    """
    return "|".join(map(re.escape, sorted(set(strings), key=lambda text: (-len(text), text)))) or "(?!)"


class Finder:
    """Searches a text for any of several strings. It is fastest on texts that contain none of them."""

    def __init__(self, strings: Collection[str]) -> None:
        self._pattern = re.compile(any_of(strings))
        self._firsts = sorted({text[:1] for text in strings})
        self._starts = {text.encode(errors="surrogatepass")[:2] for text in strings}

    def search(self, text: str) -> re.Match[str] | None:
        for first in self._firsts:  # checking for the first characters is many times faster than the regex
            if first in text:
                return self._pattern.search(text)
        return None

    def positions_in(self, texts: pa.Array) -> Ints:
        """The positions of the texts that have one of the strings. Their first two bytes clear most texts."""
        data, offsets = bytes_of(texts)
        is_first = np.zeros(len(data), np.bool_)
        for byte in {start[0] for start in self._starts}:
            is_first |= data == byte
        at = np.flatnonzero(is_first)
        at = at[self._is_start[data[at], data.take(at + 1, mode="clip")]]
        suspects = np.flatnonzero(np.diff(at.searchsorted(offsets)))
        return suspects[
            np.array([bool(self.search(each)) for each in texts.take(suspects).to_pylist()], np.bool_)
        ]

    @cached_property
    def _is_start(self) -> NDArray[np.bool_]:
        table = np.zeros((256, 256), np.bool_)
        for start in self._starts:
            table[tuple(start)] = True
        return table

    def all_in(self, text: str) -> list[str]:
        return sorted(set(self._pattern.findall(text)))
