"""Samples that say where their tokens are, so that packing can move the samples and leave the tokens alone.

Such samples have no per-token columns. They have these per-sample columns instead:

    token_shard   the `number_of` the token shard
    token_start   where the sample's tokens start in that shard. `Samples.cut` keeps this right
    token_end     where they end, before any cut. A sample that is longer than this allows is padded
"""

from collections.abc import Mapping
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


def with_tokens(samples: Samples, store: Store, shards: Mapping[int, Shard], padding: Padding) -> Samples:
    """Fetch the tokens that the samples point at, if they do. `shards` are the token shards, by number."""
    if not (numbers := shards_of(samples)):
        return samples
    starts, lengths, owners = samples["token_start"], samples.unpadded_lengths, samples["token_shard"]
    by_shard = np.argsort(owners, kind="stable")
    parts: dict[str, list[NDArray[Any]]] = {}
    for number, own in zip(
        numbers, np.split(by_shard, owners[by_shard].searchsorted(numbers[1:])), strict=True
    ):
        for name, values in store.samples(shards[number]).per_token.items():
            parts.setdefault(name, []).append(gather(values, starts[own], lengths[own]))
    places = np.empty_like(starts)
    places[by_shard] = offsets_of(lengths[by_shard])[:-1]
    tokens = {name: gather(np.concatenate(parts.pop(name)), places, lengths) for name in list(parts)}
    columns = samples.without("token_shard", "token_start", "token_end").per_sample
    return padding.apply(Samples(offsets_of(lengths), samples.records, tokens, columns))
