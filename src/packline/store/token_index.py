"""Samples that say where their tokens are, so that packing can move the samples and leave the tokens alone.

Such samples have no per-token columns. They have these per-sample columns instead:

    token_shard   the `id_of` the token shard
    token_start   where the sample's tokens start in that shard. `Samples.cut` keeps this right
    token_end     where the record's kept tokens end, even after a cut. Any length beyond that is padding
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from packline.model.samples import Samples
from packline.model.values.arrays import Ints, gather, offsets_of
from packline.packing.padding import Padding
from packline.storage.documents import digest
from packline.store.shards import Shard, Store, short_digest


def id_of(tokens: Shard) -> int:
    return short_digest(digest(tokens.identity))


def pointing_at(tokens: Shard, samples: Samples, starts: Ints) -> Samples:
    ids = np.full(len(samples), id_of(tokens))
    return samples.with_columns(token_shard=ids, token_start=starts, token_end=starts + samples.lengths)


def token_shard_ids(samples: Samples) -> tuple[int, ...]:
    """The ids of the token shards that these samples point at."""
    return tuple(np.unique(samples["token_shard"]).tolist()) if "token_shard" in samples.per_sample else ()


class TokenPool:
    """The tokens that some samples point at, fetched in one pass over their shards."""

    def __init__(self, samples: Samples, store: Store, shards: Mapping[int, Shard], padding: Padding) -> None:
        """`shards` are the token shards, by id. `samples` may also hold their tokens themselves."""
        self.samples, self._padding = samples, padding  # their starts and ends will count in the pool
        self._tokens: dict[str, NDArray[Any]] = {}
        if not (ids := token_shard_ids(samples)):
            return
        starts, lengths, owners = samples["token_start"], samples.unpadded_lengths, samples["token_shard"]
        by_shard = np.lexsort([starts, owners])
        offsets, places = offsets_of(lengths[by_shard]), np.empty_like(starts)
        edges = pairwise([*owners[by_shard].searchsorted(ids).tolist(), len(samples)])
        for shard_id, (first, stop) in zip(ids, edges, strict=True):
            own = by_shard[first:stop]
            for name, values in store.samples(shards[shard_id]).per_token.items():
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
