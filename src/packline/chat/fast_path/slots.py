"""Slots: the placeholders that stand in for the messages' contents while a chat shape is rendered.

A slot replaces only the core of a content, which is the content without the whitespace at either end.
"""

import re
from collections.abc import Sequence
from typing import Any

# Each message's slot repeats its own private-use character, so that a slot holds no word that a template
# could look for.
_FIRST = 0xF0000
MOST_SLOTS = 64
_LENGTH = 64  # about as long as a real message, so that a condition on length takes its usual branch

SLOT_CHARACTER = re.compile(f"[{chr(_FIRST)}-{chr(_FIRST + MOST_SLOTS - 1)}]")
_SLOT = re.compile(rf"({SLOT_CHARACTER.pattern})\1{{{_LENGTH - 1}}}")


def slot(number: int) -> str:
    return chr(_FIRST + number) * _LENGTH


def split_at_slots(text: str) -> tuple[list[str], list[int]]:
    """The pieces of text around the slots, and the slots' numbers. There is one more piece than slots."""
    pieces = _SLOT.split(text)
    return pieces[::2], [ord(character) - _FIRST for character in pieces[1::2]]


def filled_with(cores: Sequence[str], value: Any) -> Any:
    """A copy of a text, or of lists and dicts of texts, with the cores in their slots."""
    if type(value) is str:
        return _SLOT.sub(lambda match: cores[ord(match[1]) - _FIRST], value)
    if type(value) in (list, tuple):
        return type(value)([filled_with(cores, item) for item in value])
    if type(value) is dict:
        return {key: filled_with(cores, item) for key, item in value.items()}
    return value
