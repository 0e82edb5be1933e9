"""Call gigatoken, and keep its memory in bounds."""

import resource
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FEWEST_TOKENS, _MOST_TOKENS = 5_000_000, 200_000_000
_MOST_GROWTH = 50_000_000 // (1 if sys.platform == "darwin" else 1024)  # in the units of `ru_maxrss`


class Library:
    """gigatoken remembers the ids of every word, and never forgets. So it is loaded afresh from time to time.

    In Chinese or in base64, nearly every word is new. The interval is therefore the number of tokens after
    which the process's peak memory was seen to grow too much.
    """

    def __init__(self, json: bytes) -> None:
        self._json, self._interval = json, _MOST_TOKENS
        self._loaded: Any = None
        self._tokens = self._growth = 0

    def encode(self, text: str | bytes) -> NDArray[np.int32]:
        if self._loaded is None:
            from gigatoken.gigatoken_rs import load_hf_json  # the package's own wrapper loads more slowly

            self._loaded, self._tokens, self._growth = load_hf_json(self._json), 0, 0
        peak = _peak_memory()
        ids: NDArray[np.int32] = self._loaded.encode(text).view(np.int32)
        self._tokens, self._growth = self._tokens + len(ids), self._growth + _peak_memory() - peak
        if self._growth > _MOST_GROWTH:
            self._interval = max(self._tokens, _FEWEST_TOKENS)
        if self._tokens >= self._interval:
            self._loaded = None
        return ids


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
