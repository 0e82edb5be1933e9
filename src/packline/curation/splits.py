"""A record's split follows from its own key and the seed, so no other record can move it."""

from collections.abc import Iterable, Sequence

import numpy as np
import xxhash
from numpy.typing import NDArray

from packline.curation.content import Content
from packline.curation.letters import folded


def prompt_key(content: Content) -> str:
    """Chats in which no user speaks would otherwise all land in one split."""
    return "".join(folded(content.prompt.strip() or " ".join(content.texts)).split())


def splits_of(keys: Iterable[str], shares: Sequence[float], seed: int) -> NDArray[np.uint8]:
    """`shares` has one for each split after the first, which takes the rest."""
    hashed = np.fromiter((xxhash.xxh3_64_intdigest(key.encode(), seed) for key in keys), np.uint64)
    # The held-out shares lie end to end from 0. A hash beyond them all wraps round to the first split.
    passed = np.cumsum(shares).searchsorted(hashed / 2.0**64, side="right")
    return ((passed + 1) % (len(shares) + 1)).astype(np.uint8)
