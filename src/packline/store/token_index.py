"""Samples that say where their tokens are, so that packing can move the samples and leave the tokens alone.

Such samples have no per-token columns. They have these per-sample columns instead:

    token_shard   the `number_of` the token shard
    token_start   where the sample's tokens start in that shard. `Samples.cut` keeps this right
    token_end     where they end, before any cut. A sample that is longer than this allows is padded
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packline.model.arrays import Ints, gather, offsets_of
from packline.model.samples import Samples
from packline.packing.padding import Padding
from packline.storage.documents import digest
from packline.store.shards import Shard, Store, short_digest


def number_of(tokens: Shard) -> int:
    return short_digest(digest(tokens.identity))


def pointing_at(tokens: Shard, samples: Samples, starts: Ints) -> Samples:
    numbers = np.full(len(samples), number_of(tokens))
    return samples.with_columns(token_shard=numbers, token_start=starts, token_end=starts + samples.lengths)


def shards_of(samples: Samples) -> tuple[int, ...]:
    """The numbers of the token shards that these samples point at."""
    return tuple(np.unique(samples["token_shard"]).tolist()) if "token_shard" in samples.per_sample else ()


class TokenPool:
    """The tokens that some samples point at, fetched in one pass over their shards."""

    def __init__(self, samples: Samples, store: Store, shards: Mapping[int, Shard], padding: Padding) -> None:
        """`shards` are the token shards, by number. `samples` may also hold their tokens themselves."""
        self.samples, self._padding = samples, padding  # they now point into the pool
        self._tokens: dict[str, NDArray[Any]] = {}
        if not (numbers := shards_of(samples)):
            return
        starts, lengths, owners = samples["token_start"], samples.unpadded_lengths, samples["token_shard"]
        by_shard = np.lexsort([starts, owners])
        offsets, places = offsets_of(lengths[by_shard]), np.empty_like(starts)
        edges = pairwise([*owners[by_shard].searchsorted(numbers).tolist(), len(samples)])
        for number, (first, stop) in zip(numbers, edges, strict=True):
            own = by_shard[first:stop]
            for name, values in store.samples(shards[number]).per_token.items():
                if name not in self._tokens:
                    self._tokens[name] = np.empty(offsets[-1], values.dtype)
                self._tokens[name][offsets[first] : offsets[stop]] = gather(values, starts[own], lengths[own])
        places[by_shard] = offsets[:-1]
        self.samples = samples.with_columns(token_start=places, token_end=places + lengths)

    def with_tokens(self, some: Samples) -> Samples:
        """Give some of `self.samples` their tokens."""
        if not self._tokens:
            return some
        starts, lengths = some["token_start"], some.unpadded_lengths
        tokens = {name: gather(values, starts, lengths) for name, values in self._tokens.items()}
        columns = some.without("token_shard", "token_start", "token_end").per_sample
        return self._padding.apply(Samples(offsets_of(lengths), some.records, tokens, columns))
