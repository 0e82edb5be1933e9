"""Split a JSON array or object into its members as the bytes stream past, without parsing them."""

import json
import re
from collections.abc import Iterator
from itertools import chain, groupby
from operator import itemgetter

import numpy as np

_MARKS = np.zeros(256, np.bool_)
_MARKS[list(b'"[]{},')] = True
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1

KEY = re.compile(rb'\s*("(?:[^"\\]|\\.)*+")\s*:')
_LONGEST_KEY = 1 << 16


class Scanner:
    """Finds the brackets and commas that give JSON its structure, block by block."""

    def __init__(self) -> None:
        self.depth, self.in_string, self._escaped = 0, False, False

    def marks(self, block: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each bracket and comma outside a string: its position, its byte, and the depth after it."""
        block = b"_" + block[1:] if self._escaped else block
        block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = block.endswith(b"\\")
        data = np.frombuffer(block, np.uint8)
        places = np.flatnonzero(_MARKS[data])
        is_quote = data[places] == ord('"')
        inside = np.logical_xor.accumulate(is_quote) ^ self.in_string
        places = places[~inside & ~is_quote]
        depths = self.depth + np.cumsum(_STEPS[data[places]], dtype=np.int64)
        self.in_string = bool(inside[-1]) if len(inside) else self.in_string
        self.depth = int(depths[-1]) if len(depths) else self.depth
        return places, data[places], depths


class Members:
    """The members of the object that some blocks start with. Each value must be read before the next key."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self.is_closed = False  # whether the object's end has been seen
        self.is_last = True  # whether only whitespace follows the object. It is known once all are read
        self.breaks = 0  # the line breaks before the latest value

    def __iter__(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Yield each key with the blocks of its value. Raises `ValueError` where a key is missing."""
        breaks = 0

        def counted(pieces: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, int, bytes]]:
            nonlocal breaks
            for number, piece in pieces:
                yield number, breaks, piece
                breaks += piece.count(b"\n")

        for number, group in groupby(counted(self._pieces()), itemgetter(0)):
            pieces = iter(group)
            _, before, head = next(pieces)
            rest = map(itemgetter(2), pieces)
            while number and not (key := KEY.match(head)) and len(head) < _LONGEST_KEY:
                if (more := next(rest, None)) is None:
                    break
                head += more
            if number and key:
                self.breaks = before + head.count(b"\n", 0, key.end())
                yield json.loads(key[1]), chain([head[key.end() :]], rest)
            elif head.strip():
                raise ValueError("expected a key")

    def _pieces(self) -> Iterator[tuple[int, bytes]]:
        """Yield the text in pieces, each with its member's number. What precedes the object has number 0."""
        scanner, number = Scanner(), 0
        for block in filter(None, self._blocks):
            places, marks, depths = scanner.marks(block)
            cuts = (depths == 0) | ((depths == 1) & np.isin(marks, list(b"{,")))
            start = 0
            for end, depth in zip(places[cuts].tolist(), depths[cuts].tolist(), strict=True):
                yield number, block[start:end]
                start, number = end + 1, number + 1
                if depth == 0:
                    self.is_closed = True
                    self.is_last = not any(each.strip() for each in chain([block[start:]], self._blocks))
                    return
            yield number, block[start:]
