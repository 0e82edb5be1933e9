"""Find each key's leader: the lowest-ranked record that has the key, in any shard.

A shard sends each of its keys once, so a million copies of one text cost only one entry per shard.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.curation.letters import Hashes
from packline.curation.ranks import shard_of
from packline.engines.base import T
from packline.model.values.arrays import Ints
from packline.stages.curate.shuffles import Mail, ShuffleChain, StepResult

_WHO = [("rank", pa.int64()), ("id", pa.string())]
_KEYS = pa.schema([("high", pa.uint64()), ("low", pa.uint64()), ("place", pa.int64()), *_WHO])
# A link says that the key at `place` in shard `asker` is led by the record `rank` of another shard.
LINKS = pa.schema([("asker", pa.int64()), ("place", pa.int64()), *_WHO])


class Keys(NamedTuple):
    high: Hashes
    low: Hashes
    ranks: Ints  # the rank of each key's record
    ids: pa.Array  # the id of each key's record, or nulls if the leaders' ids aren't wanted

    def leading(self) -> Ints:
        """For each key, the position of its leader among these keys."""
        order = np.lexsort((self.ranks, self.low, self.high))
        high, low = self.high[order], self.low[order]
        is_new = np.ones(len(order), np.bool_)
        is_new[1:] = (high[1:] != high[:-1]) | (low[1:] != low[:-1])
        places = np.empty_like(order)
        places[order] = order[is_new][np.cumsum(is_new) - 1]
        return places

    def leaders(self, links: pa.RecordBatch) -> tuple[Ints, pa.Array]:
        """The rank and id of each key's leader across all shards, given this shard's links."""
        # Positions in this shard's keys followed by its links. A link replaces the shard's own leader.
        sources = np.arange(len(self.ranks))
        sources[links["place"].to_numpy()] = len(self.ranks) + np.arange(len(links))
        sources = sources[self.leading()]
        ranks = np.concatenate([self.ranks, links["rank"].to_numpy()])
        return ranks[sources], pa.concat_arrays([self.ids, links["id"]]).take(sources)


def find_links(
    shuffles: ShuffleChain, keys_of: Callable[[T], Keys], parts: Sequence[T], keys: int
) -> list[StepResult]:
    """Shuffle the keys into buckets, and return each bucket's `LINKS`. `keys` estimates their number."""
    buckets = shuffles.buckets_for(keys, len(parts))
    return shuffles.step(
        "keys", _KEYS, partial(_send, keys_of, buckets), parts, _link, dict.fromkeys(range(buckets))
    )


def _send(keys_of: Callable[[T], Keys], buckets: int, part: T) -> Mail:
    keys = keys_of(part)
    places = np.flatnonzero(keys.leading() == np.arange(len(keys.ranks)))
    high = keys.high[places]
    columns = [high, keys.low[places], places, keys.ranks[places], keys.ids.take(places)]
    yield (high % np.uint64(buckets)).view(np.int64), pa.record_batch(columns, schema=_KEYS)


def _link(_: None, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    keys = Keys(rows["high"].to_numpy(), rows["low"].to_numpy(), rows["rank"].to_numpy(), rows["id"])
    leading = keys.leading()
    led = np.flatnonzero(leading != np.arange(len(rows)))
    leaders = keys.ranks[leading[led]], keys.ids.take(leading[led])
    columns = [shard_of(keys.ranks[led]), rows["place"].take(led), *leaders]
    return pa.record_batch(columns, schema=LINKS), len(led)
