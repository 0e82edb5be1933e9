"""Find the characters that two libraries may treat differently.

Each library has its own release of Unicode's tables. A letter that only the newer tables have splits a word
in one library and not in the other, and a new accent is normalized by only one. So the characters that count
as safe are those that have kept their category since Unicode 3.2, a release that every Python carries.
"""

import sys
import unicodedata
from enum import IntFlag

import numpy as np
from numpy.typing import NDArray

from packline.model.values.arrays import Ints

SEPARATOR = "\U0010ffff"  # stands between texts that are encoded in one call


class Characters(IntFlag):
    OLD = 1  # in the same category since Unicode 3.2
    OLD_NUMBERS = 2  # such numerals, other than 0 to 9
    NEW_SYMBOLS = 4  # such as emoji. Most patterns treat a symbol just as they treat an unknown character
    OTHERS = 8
    RESERVED = 16


_classes = np.zeros(sys.maxunicode + 1, np.uint8)  # by code point. 0 until the character is first met


def class_of(character: str) -> Characters:
    if character == SEPARATOR:
        return Characters.RESERVED
    category = unicodedata.category(character)
    if category == "Cn" or character >= "\U000f0000":  # not assigned, or in the planes for private use
        return Characters.OTHERS
    if category != unicodedata.ucd_3_2_0.category(character):
        return Characters.NEW_SYMBOLS if category[0] in "SP" or category == "Cf" else Characters.OTHERS
    return Characters.OLD_NUMBERS if category[0] == "N" and not character.isascii() else Characters.OLD


def unsafe_places(text: NDArray[np.uint8], safe: Characters) -> Ints:
    """Where the characters outside the classes in `safe` start, in a text in UTF-8."""
    at = np.flatnonzero(text > 0x7F)
    wide = text[at]
    points = np.frombuffer(wide.tobytes().decode().encode("utf-32-le"), np.uint32)
    new = np.unique(points[_classes[points] == 0])
    _classes[new] = [class_of(chr(point)) for point in new.tolist()]
    is_unsafe = _classes[points] & np.uint8(safe) == 0
    return at[wide >= 0xC0][is_unsafe] if is_unsafe.any() else at[:0]
