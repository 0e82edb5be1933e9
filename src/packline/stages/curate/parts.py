"""An export shard's records while their duplicates are looked for.

Each record has a rank, and of two copies the one with the lower rank stays:

    bits 61 and 62: its claim | bits 32 to 60: its shard | bits 0 to 31: its line there
"""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from packline.curation.leaks import CLEAN
from packline.packing.samples import Ints
from packline.stages.curate.relay import Held
from packline.stages.tables import joined
from packline.store.shards import Shard, Store

N = TypeVar("N", int, Ints)

# Claims, the strongest first: held out by its source, or by its key; trained on; in a source with no weight.
PINNED, HELD_OUT, TRAINED, UNUSED = range(4)

# `keeper` is the rank of the record that stays in this one's place, or one of these two.
STAYS, UNDECIDED = -1, -2
VERDICTS = pa.schema([("keeper", pa.int64()), ("keeper_id", pa.string()), ("similarity", pa.float64())])


def shard_of(rank: N) -> N:
    return rank >> 32 & 0x1FFFFFFF


def line_of(rank: N) -> N:
    return rank & 0xFFFFFFFF


@dataclass(frozen=True)
class Part:
    store: Store
    number: int
    examples: Shard
    traits: Shard
    claim: int  # of its records, apart from those that their key holds out
    verdicts: Held | None = None  # it counts those that are undecided

    @property
    def undecided(self) -> int:
        """How many of its records are. Before the first round, all count."""
        return (self.verdicts.shard if self.verdicts else self.traits).records

    def read_traits(self) -> pa.RecordBatch:
        """With their ranks."""
        traits = next(self.store.batches(self.traits))
        claims = np.where(traits["split"].to_numpy() == 0, self.claim, min(self.claim, HELD_OUT))
        ranks = claims << 61 | self.number << 32 | traits["line"].to_numpy()
        return traits.append_column("rank", pa.array(ranks))

    def read_verdicts(self, traits: pa.RecordBatch) -> pa.RecordBatch:
        if self.verdicts:
            return self.verdicts.read()
        # At first, a record is undecided if it is no leak and has band keys.
        is_compared = (traits["item"].to_numpy() == CLEAN) & (np.diff(traits["bands"].offsets.to_numpy()) > 0)
        unknown = (pa.nulls(len(traits), kind) for kind in VERDICTS.types[1:])
        return pa.record_batch([np.where(is_compared, UNDECIDED, STAYS), *unknown], schema=VERDICTS)


def with_verdicts(verdicts: pa.RecordBatch, records: Ints, new: pa.RecordBatch) -> pa.RecordBatch:
    """With the rows at the positions `records` replaced by those of `new`."""
    sources = np.arange(len(verdicts))
    sources[records] = len(verdicts) + np.arange(len(new))
    return joined([verdicts, new], VERDICTS).take(sources)
