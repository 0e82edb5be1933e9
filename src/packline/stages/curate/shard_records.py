"""An export shard's records while they are compared with those of other shards, by their ranks."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.curation.leaks import CLEAN
from packline.curation.openings import Openings
from packline.curation.ranks import HELD_OUT, PINNED, ranks_of
from packline.curation.splits import splits_of
from packline.model.values.arrays import Ints, joined
from packline.stages.curate.shuffles import StepResult
from packline.store.filtered import left_out_by
from packline.store.shards import Shard, Store

# A duplicate's `keeper` is the rank of the record that is kept instead. Other records have one of these.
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
    claim: int  # the claim of the shard's records that are not held out
    split: int | None  # the records' split, unless their column holds them out. None if hashes decide
    shares: tuple[float, ...]  # the held-out splits' shares, if the openings' hashes decide
    filtered: Shard | None = None  # the filter shard, if it leaves any record out
    variety: StepResult | None = None  # `VARIETY`, for the openings with several branches or setups
    leaks: StepResult | None = None
    verdicts: StepResult | None = None  # `VERDICTS`. Its count is the number of undecided records

    @property
    def undecided(self) -> int:
        """How many of the shard's records are undecided. Before the first round, all of them count."""
        return (self.verdicts.shard if self.verdicts else self.traits).records

    def read_traits(self) -> pa.RecordBatch:
        """Read the traits, add `rank` and `is_filtered`, and update the splits from the openings' variety."""
        traits = next(self.store.batches(self.traits))
        splits, is_pinned = traits["split"].to_numpy(), traits["is_pinned"].to_numpy(zero_copy_only=False)
        if self.shares and self.variety:
            splits = np.where(is_pinned, splits, self._splits_by(openings_in(traits)))
            traits = traits.set_column(traits.schema.get_field_index("split"), "split", pa.array(splits))
        claims = np.select([is_pinned, splits != 0], [PINNED, HELD_OUT], self.claim)
        ranks = ranks_of(claims, self.number, traits["number"].to_numpy())
        is_filtered = np.isin(traits["number"], left_out_by(self.store, self.filtered))
        return traits.append_column("rank", pa.array(ranks)).append_column(
            "is_filtered", pa.array(is_filtered)
        )

    def _splits_by(self, openings: Openings) -> NDArray[np.uint8]:
        """Split each chat by its first uncommon opening, so that a prefix goes where the longer chat does.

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
        # At first, a record is undecided if it may stay and has band keys.
        is_compared = may_stay(traits) & (np.diff(traits["bands"].offsets.to_numpy()) > 0)
        unknown = (pa.nulls(len(traits), kind) for kind in VERDICTS.types[1:])
        return pa.record_batch([np.where(is_compared, UNDECIDED, STAYS), *unknown], schema=VERDICTS)


def may_stay(traits: pa.RecordBatch) -> NDArray[np.bool_]:
    """Which records pass the filters and quote no evaluation item. Only these can make a copy redundant."""
    return np.asarray(
        (traits["item"].to_numpy() == CLEAN) & ~traits["is_filtered"].to_numpy(zero_copy_only=False)
    )


def openings_in(traits: pa.RecordBatch) -> Openings:
    hashes, sizes = (traits[name].values.to_numpy() for name in ("openings", "sizes"))
    return Openings(hashes, sizes, traits["openings"].offsets.to_numpy(), traits["setup"].to_numpy())


def with_verdicts(verdicts: pa.RecordBatch, records: Ints, new: pa.RecordBatch) -> pa.RecordBatch:
    """Return `verdicts` with the entries at the positions `records` replaced by `new`."""
    sources = np.arange(len(verdicts))
    sources[records] = len(verdicts) + np.arange(len(new))
    return joined([verdicts, new], VERDICTS).take(sources)
