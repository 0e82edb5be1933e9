"""For each opening, count how many different chats share it, across all shards.

Two things are counted, each up to `MANY` + 1:

    branches   the different prompts that start with the opening
    setups     the different system prompts and tools that the opening comes with

Only prompts with the same number of turns count as different branches. So a chat that is stored once for
each of its turns is one branch, however long it is.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from packline.curation.letters import Hashes
from packline.curation.openings import MANY, NO_SETUP
from packline.model.values.arrays import Ints
from packline.stages.curate.shard_records import VARIETY, ShardRecords, openings_in
from packline.stages.curate.shuffles import Mail, ShuffleChain, to_askers

# A `value` is normally the hash of a prompt with that many `turns`. Two special values of `turns` say that it
# is instead a setup's hash (_SETUP), or the number of a shard that asks for the counts (_QUESTION).
_SETUP, _QUESTION = 0, -1
_VALUES = pa.schema([("opening", pa.uint64()), ("turns", pa.int16()), ("value", pa.uint64())])
_ANSWERS = pa.schema([("asker", pa.int64()), *VARIETY])


def count_branches(shuffles: ShuffleChain, parts: list[ShardRecords]) -> list[ShardRecords]:
    """Return `parts` with the `variety` of each filled in."""
    rows = 3 * sum(part.traits.openings for part in parts)
    buckets = shuffles.buckets_for(rows, len(parts))
    counted = shuffles.step(
        "openings", _VALUES, partial(_send, buckets), parts, _count, dict.fromkeys(range(buckets))
    )
    answers = shuffles.step(
        "branches", _ANSWERS, to_askers, counted, _sorted, dict.fromkeys(range(len(parts)))
    )
    return [replace(part, variety=each) for part, each in zip(parts, answers, strict=True)]


def _send(buckets: int, part: ShardRecords) -> Mail:
    """Send a shard's values to the buckets, capped so that a greeting in every chat can't swamp a bucket."""
    openings = openings_in(part.read_traits())
    hashes, records = openings.hashes, openings.records
    goes_on, has_setup = ~openings.is_last, openings.setups[records] != NO_SETUP
    kinds = [
        (hashes[goes_on], openings.counts[records][goes_on], hashes[openings.lasts][records][goes_on]),
        (hashes[has_setup], _SETUP, openings.setups[records][has_setup]),
        (hashes, _QUESTION, np.uint64(part.number)),
    ]
    for keys, turns, values in kinds:
        keys, turns, values = np.broadcast_arrays(keys, np.asarray(turns, np.int16), values)
        rows, counts = _distinct(keys, turns, values)
        rows = rows[counts <= MANY + 1]
        batch = pa.record_batch([keys[rows], turns[rows], values[rows]], schema=_VALUES)
        yield (keys[rows] % np.uint64(buckets)).view(np.int64), batch


def _distinct(keys: Hashes, turns: Ints, values: Hashes) -> tuple[Ints, Ints]:
    """One position for each distinct (key, turns, value), and a running count within each (key, turns)."""
    order = np.lexsort((values, turns, keys))
    starts_group, is_new = np.ones((2, len(order)), np.bool_)
    starts_group[1:] = (np.diff(keys[order]) != 0) | (np.diff(turns[order]) != 0)
    is_new[1:] = starts_group[1:] | (np.diff(values[order]) != 0)
    numbers = np.arange(np.count_nonzero(is_new))
    return order[is_new], numbers - np.maximum.accumulate(np.where(starts_group[is_new], numbers, 0)) + 1


def _count(_: None, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    keys, turns, values = (column.to_numpy() for column in rows.columns)
    known, places = np.unique(keys, return_inverse=True)
    distinct, counts = _distinct(keys, turns, values)
    totals = []
    for kind in (turns[distinct] > _SETUP, turns[distinct] == _SETUP):
        totals.append(total := np.zeros(len(known), np.int64))
        np.maximum.at(total, places[distinct[kind]], np.minimum(counts[kind], MANY + 1))
    # A shard that gets no answer about an opening assumes that both counts are 1.
    asked = (turns == _QUESTION) & (np.maximum(*totals)[places] > 1)
    columns = [values[asked].view(np.int64), keys[asked], *(total[places[asked]] for total in totals)]
    return pa.record_batch(columns, schema=_ANSWERS), 0


def _sorted(_: None, answers: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    return answers.select(VARIETY.names).take(np.argsort(answers["opening"].to_numpy())), 0
