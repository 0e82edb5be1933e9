"""Find each record's verdict: it is kept, or it is left out as a duplicate of a record that is kept."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from packline.model.values.arrays import Ints
from packline.stages.curate.leaders import LINKS, Keys, find_links
from packline.stages.curate.near_duplicates import near_round
from packline.stages.curate.shard_records import VERDICTS, ShardRecords, may_stay, with_verdicts
from packline.stages.curate.shuffles import ShuffleChain, StepResult, to_askers

log = logging.getLogger("packline")

# Each round settles one more step of a chain of edits, in which each text is like the next.
MOST_ROUNDS = 12


def find_duplicates(
    shuffles: ShuffleChain, parts: list[ShardRecords], threshold: float | None
) -> list[ShardRecords]:
    """Return `parts` with their verdicts filled in. Near-duplicates are removed first, then exact copies.

    Only the first of several exact copies can be a leader, so the second step never removes a record that an
    earlier verdict names as kept.
    """
    if threshold:
        parts = _near(shuffles, parts, threshold)
    links = find_links(shuffles, _exact_keys, parts, sum(part.traits.records for part in parts))
    verdicts = shuffles.step("copies", LINKS, to_askers, links, _without_copies, dict(enumerate(parts)))
    return _with_new_verdicts(parts, parts, verdicts)


def _near(shuffles: ShuffleChain, parts: list[ShardRecords], threshold: float) -> list[ShardRecords]:
    for _ in range(MOST_ROUNDS):
        if not (some := [part for part in parts if part.undecided]):
            break
        parts = _with_new_verdicts(parts, some, near_round(shuffles, some, threshold))
    if left := sum(part.undecided for part in parts):
        log.warning(
            f"{left:,} records are in chains of small edits that are too long to follow, so they stay. Some "
            "are near-duplicates of each other. A lower curate.threshold removes more of them."
        )
    return parts


def _with_new_verdicts(
    parts: list[ShardRecords], some: Sequence[ShardRecords], verdicts: list[StepResult]
) -> list[ShardRecords]:
    """Return `parts`, with `verdicts` replacing the verdicts of the shards in `some`."""
    new = {part.number: replace(part, verdicts=each) for part, each in zip(some, verdicts, strict=True)}
    return [new.get(part.number, part) for part in parts]


def _exact_keys(part: ShardRecords) -> Keys:
    traits = part.read_traits()
    return _content_keys(traits.take(_still_in(traits, part.read_verdicts(traits))))


def _still_in(traits: pa.RecordBatch, verdicts: pa.RecordBatch) -> Ints:
    """The positions of the records that are neither filtered, leaks nor duplicates, so far."""
    return np.flatnonzero(may_stay(traits) & (verdicts["keeper"].to_numpy() < 0))


def _content_keys(traits: pa.RecordBatch) -> Keys:
    halves = np.frombuffer(traits["content"].buffers()[1], np.uint64, 2 * len(traits))
    return Keys(halves[::2], halves[1::2], traits["rank"].to_numpy(), traits["id"])


def _without_copies(part: ShardRecords, links: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    traits = part.read_traits()
    verdicts = part.read_verdicts(traits)
    records = _still_in(traits, verdicts)
    keys = _content_keys(traits.take(records))
    leaders, ids = keys.leaders(links)
    goes = leaders != keys.ranks
    copies = pa.record_batch([leaders, ids, pa.nulls(len(ids), pa.float64())], schema=VERDICTS).filter(goes)
    return with_verdicts(verdicts, records[goes], copies), 0
