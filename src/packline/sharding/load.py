"""Count how many of an output's token ids each shard of an embedding table has to look up."""

from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from packline.model.values.arrays import Ints
from packline.sharding.embedding_tables import TableLayout, plan_tables


class ShardLoad(msgspec.Struct, frozen=True):
    ids: int
    distinct_ids: int
    most_ids_in_a_row: int
    most_distinct_ids_in_a_row: int


@dataclass(frozen=True)
class Load:
    """The lookups that some rows cause on each shard.

    Loads can be added together, so each row file's load can be counted by the worker that reads the file.
    """

    table: TableLayout
    ids: Ints  # for each shard, the number of ids that it looks up
    most_in_a_row: Ints  # shape (2, shards): the most ids from any one row, and the most distinct ids
    seen: NDArray[np.uint8]  # one bit for each id in the vocabulary, set if the id occurs

    @classmethod
    def of(cls, ids: Ints, rows: Ints, vocab_size: int, shards: int) -> "Load":
        """Count the load of these token ids. `rows` holds the row number of each id."""
        table = plan_tables({"tokens": (vocab_size, 1)}, shards)["tokens"]
        pairs, repeats = np.unique(rows * vocab_size + ids, return_counts=True)
        rows, ids = np.divmod(pairs, vocab_size)
        blocks, _ = table.locate(ids)
        cells, cell_of = np.unique(rows * shards + blocks, return_inverse=True)
        most = np.zeros((2, shards), np.int64)
        np.maximum.at(most[0], cells % shards, np.bincount(cell_of, repeats).astype(np.int64))
        np.maximum.at(most[1], cells % shards, np.bincount(cell_of))
        seen = np.packbits(np.bincount(ids, minlength=vocab_size) > 0)
        return cls(table, np.bincount(blocks, repeats, shards).astype(np.int64), most, seen)

    def __add__(self, other: "Load") -> "Load":
        most = np.maximum(self.most_in_a_row, other.most_in_a_row)
        return Load(self.table, self.ids + other.ids, most, self.seen | other.seen)

    def by_shard(self) -> list[ShardLoad]:
        blocks, _ = self.table.locate(np.flatnonzero(np.unpackbits(self.seen)))
        distinct = np.bincount(blocks, minlength=self.table.shards)
        return [ShardLoad(*each) for each in np.vstack([self.ids, distinct, self.most_in_a_row]).T.tolist()]
