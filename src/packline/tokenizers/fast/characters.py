"""Find the characters that two libraries may treat differently.

Each library has its own release of Unicode's tables. A letter that only the newer tables have splits a word
in one library and not in the other, and a new accent is normalized by only one. So the characters that count
as safe are those that have kept their category since Unicode 3.2, a release that every Python carries.
"""

import sys
import unicodedata
from collections.abc import Sequence
from enum import IntFlag

import numpy as np

from packline.model.arrays import offsets_of


class Characters(IntFlag):
    OLD = 1
    OLD_NUMBERS = 2  # but for the ASCII digits
    NEW_SYMBOLS = 4  # such as emoji. Most patterns treat a symbol just as they treat an unknown character
    OTHERS = 8


_classes = np.zeros(sys.maxunicode + 1, np.uint8)  # by code point. 0 until the character is first met


def class_of(character: str) -> Characters:
    category = unicodedata.category(character)
    if category in ("Cn", "Cs"):  # not assigned, or half of a surrogate pair
        return Characters.OTHERS
    if category != unicodedata.ucd_3_2_0.category(character):
        return Characters.NEW_SYMBOLS if category[0] in "SP" or category == "Cf" else Characters.OTHERS
    return Characters.OLD_NUMBERS if category[0] == "N" and not character.isascii() else Characters.OLD


def texts_with_others(texts: Sequence[str], safe: Characters) -> set[int]:
    """The positions of the texts that have a character outside the classes in `safe`."""
    positions = [n for n, text in enumerate(texts) if not text.isascii()]
    if not positions:
        return set()
    chosen = [texts[n] for n in positions]
    points = np.frombuffer("".join(chosen).encode("utf-32-le", "surrogatepass"), np.uint32)
    at = np.flatnonzero(points > 127)
    points = points[at]
    new = np.unique(points[_classes[points] == 0])
    _classes[new] = [class_of(chr(point)) for point in new.tolist()]
    ends = offsets_of(np.array(list(map(len, chosen))))[1:]
    unsafe = at[_classes[points] & np.uint8(safe) == 0]
    return {positions[n] for n in np.unique(ends.searchsorted(unsafe, side="right")).tolist()}
