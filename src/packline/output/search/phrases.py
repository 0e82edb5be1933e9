"""Find a phrase in samples, whatever its case, spacing, Unicode form or JSON escapes."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.model.values.arrays import Ints

_SPACE = r"(?:[\s\pZ]|\\+[nrt])+"
_QUOTES = ("'‘’", '"“”')
_BYTES_AROUND = 40


class Ends(NamedTuple):
    """The first and the last bytes of a piece of a text."""

    head: bytes
    tail: bytes


class Phrase:
    def __init__(self, words: str) -> None:
        words = unicodedata.normalize("NFC", " ".join(words.split()))
        parts = list(map(_spellings, re.findall("(?i)ss|.", words)))
        self._whole = "".join(parts)
        self._halves = "".join(parts[: len(parts) // 2]), "".join(parts[len(parts) // 2 :])
        self.reach = len(words.encode()) + _BYTES_AROUND  # how much of a piece's ends a match may need

    def quotes_in(self, texts: pa.Array) -> dict[int, str]:
        """The phrase with some text around it, by the position of each text that has the phrase."""
        quotes, data = {}, texts.cast(pa.large_binary())
        having = _having(self._whole, texts)
        starts = pc.find_substring_regex(texts.take(having), self._whole, ignore_case=True).to_pylist()
        for position, start in zip(having.tolist(), starts, strict=True):
            around = data[position].as_py()[max(0, start - _BYTES_AROUND) : start + self.reach]
            quotes[position] = " ".join(around.decode(errors="ignore").split())
        return quotes

    def across_cuts(self, pieces: Sequence[Ends]) -> Iterator[tuple[int, str]]:
        """Yield the pieces of one text that each have a part of the phrase, with a quote.

        The pieces' order is not stored, so any may follow any other. But a cut leaves one half of the phrase
        whole, which rules out most pairs.
        """
        heads, tails = (_texts(ends) for ends in zip(*pieces, strict=True))
        firsts, seconds = _having(self._halves[0], tails), _having(self._halves[1], heads)
        everyone = range(len(pieces))
        pairs = [
            [(first, n) for n in everyone] for first in np.setdiff1d(firsts, _having(self._whole, tails))
        ]
        pairs += [
            [(n, second) for n in everyone] for second in np.setdiff1d(seconds, _having(self._whole, heads))
        ]
        for some in pairs:
            joined = _texts([pieces[before].tail + pieces[after].head for before, after in some])
            for position, quote in self.quotes_in(joined).items():
                before, after = some[position]
                if before != after and not self.quotes_in(_texts([pieces[before].tail, pieces[after].head])):
                    yield from ((int(before), quote), (int(after), quote))


def bits_of(words: str, most_bytes: int) -> list[str]:
    """Cut words into stretches of at most this size, each of which overlaps the next by half."""
    data, size = " ".join(words.split()).encode(), max(most_bytes, 8)
    starts = [*range(0, len(data) - size, size // 2), max(len(data) - size, 0)]
    return [data[start : start + size].decode(errors="ignore") for start in starts]


def _texts(data: Sequence[bytes]) -> pa.Array:
    return pa.array(data, pa.large_binary()).view(pa.large_string())  # a cut may split a character


def _having(pattern: str, texts: pa.Array) -> Ints:
    return np.flatnonzero(pc.match_substring_regex(texts, pattern, ignore_case=True))


def _spellings(letter: str) -> str:
    """A regex for the ways in which a file, a template or a tokenizer may have spelled a character."""
    if letter == " ":
        return _SPACE
    if len(letter) == 2:  # in capitals, ß becomes SS
        return r"(?:ss|ß|\\+u00df)"
    forms = {*next((each for each in _QUOTES if letter in each), [letter, letter.lower(), letter.upper()])}
    forms |= {unicodedata.normalize(form, each) for form in ("NFD", "NFKC") for each in forms}
    spelled = {"".join(rf"\x{{{ord(part):x}}}" for part in form) for form in forms}
    # JSON inside JSON has more backslashes.
    spelled |= {
        json.dumps(form)[1:-1].replace("\\", r"\\+")
        for form in forms
        if not form.isascii() and len(form) == 1
    }
    return ("\\\\*" if letter in '"/\\“”' else "") + f"(?:{'|'.join(sorted(spelled))})"
