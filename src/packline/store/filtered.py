"""Read curate's filter shards, which list the records that `curate.filters` leaves out."""

import numpy as np

from packline.model.values.arrays import Ints
from packline.store.shards import Shard, Store


def leaving_out(filtered: list[Shard]) -> dict[int, Shard]:
    """The filter shards that leave any record out, by their position."""
    return {n: shard for n, shard in enumerate(filtered) if shard.notes}


def left_out_by(store: Store, filtered: Shard | None) -> Ints:
    """The numbers of the records that a filter shard leaves out."""
    if filtered is None:
        return np.zeros(0, np.int64)
    numbers: Ints = next(store.batches(filtered))["number"].to_numpy()
    return numbers
