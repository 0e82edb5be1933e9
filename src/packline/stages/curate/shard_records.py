"""An export shard's records while they are compared with those of other shards.

Each record has a rank, and of two copies the one with the lower rank stays:

    bits 61 and 62: its claim | bits 32 to 60: its shard | bits 0 to 31: its line there
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.curation.leaks import CLEAN
from packline.curation.openings import Openings
from packline.curation.ranks import HELD_OUT, PINNED
from packline.curation.splits import splits_of
from packline.model.arrays import Ints, joined
from packline.stages.curate.shuffles import Held
from packline.store.shards import Shard, Store

# `keeper` is the rank of the record that stays in this one's place, or one of these two.
STAYS, UNDECIDED = -1, -2
VERDICTS = pa.schema([("keeper", pa.int64()), ("keeper_id", pa.string()), ("similarity", pa.float64())])

VARIETY = pa.schema([("opening", pa.uint64()), ("branches", pa.int64()), ("setups", pa.int64())])
# A record's position, the rank and id of the held-out record that it would leak, and what the two share.
LEAKS = pa.schema([("record", pa.int64()), ("rank", pa.int64()), ("id", pa.string()), ("shared", pa.int64())])


@dataclass(frozen=True)
class ShardRecords:
    store: Store
    number: int
    examples: Shard
    traits: Shard
    claim: int  # of its records, apart from those that are held out
    split: int | None  # of its records, apart from those that their column holds out. None if hashes decide
    shares: tuple[float, ...]  # of the held-out splits, if the openings' hashes decide
    variety: Held | None = None  # of those openings that have any
    leaks: Held | None = None
    verdicts: Held | None = None  # it counts those that are undecided

    @property
    def undecided(self) -> int:
        """How many of its records are. Before the first round, all count."""
        return (self.verdicts.shard if self.verdicts else self.traits).records

    def read_traits(self) -> pa.RecordBatch:
        """With their ranks, and with the splits that follow from the variety of their openings."""
        traits = next(self.store.batches(self.traits))
        splits, is_pinned = traits["split"].to_numpy(), traits["is_pinned"].to_numpy(zero_copy_only=False)
        if self.shares and self.variety:
            splits = np.where(is_pinned, splits, self._splits_by(openings_in(traits)))
            traits = traits.set_column(traits.schema.get_field_index("split"), "split", pa.array(splits))
        claims = np.select([is_pinned, splits != 0], [PINNED, HELD_OUT], self.claim)
        ranks = claims << 61 | self.number << 32 | traits["line"].to_numpy()
        return traits.append_column("rank", pa.array(ranks))

    def _splits_by(self, openings: Openings) -> NDArray[np.uint8]:
        """A chat goes by its first opening that is not common, so a prefix goes where the longer chat does.

        A chat with no such opening is only a greeting. It is inside many chats, so it can't be held out.
        """
        deciding = np.flatnonzero(~openings.is_common(self.read_variety(openings)[0]))
        records, firsts = np.unique(openings.records[deciding], return_index=True)
        splits = np.zeros(len(openings.counts), np.uint8)
        splits[records] = splits_of(openings.hashes[deciding[firsts]], self.shares)
        return splits

    def read_variety(self, openings: Openings) -> tuple[Ints, Ints]:
        """For each opening, its number of branches and of setups."""
        counts = np.ones((2, len(openings.hashes)), np.int64)
        if self.variety and len(variety := self.variety.read()):
            known, *totals = (column.to_numpy() for column in variety.columns)
            places = np.minimum(known.searchsorted(openings.hashes), len(known) - 1)
            counts = np.where(known[places] == openings.hashes, np.stack(totals)[:, places], 1)
        return counts[0], counts[1]

    def read_verdicts(self, traits: pa.RecordBatch) -> pa.RecordBatch:
        if self.verdicts:
            return self.verdicts.read()
        # At first, a record is undecided if it is no leak and has band keys.
        is_compared = (traits["item"].to_numpy() == CLEAN) & (np.diff(traits["bands"].offsets.to_numpy()) > 0)
        unknown = (pa.nulls(len(traits), kind) for kind in VERDICTS.types[1:])
        return pa.record_batch([np.where(is_compared, UNDECIDED, STAYS), *unknown], schema=VERDICTS)


def openings_in(traits: pa.RecordBatch) -> Openings:
    hashes, sizes = (traits[name].values.to_numpy() for name in ("openings", "sizes"))
    return Openings(hashes, sizes, traits["openings"].offsets.to_numpy(), traits["setup"].to_numpy())


def with_verdicts(verdicts: pa.RecordBatch, records: Ints, new: pa.RecordBatch) -> pa.RecordBatch:
    """With the rows at the positions `records` replaced by those of `new`."""
    sources = np.arange(len(verdicts))
    sources[records] = len(verdicts) + np.arange(len(new))
    return joined([verdicts, new], VERDICTS).take(sources)
