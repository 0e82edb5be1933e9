"""Find each record's verdict: it stays, or it goes in favour of a record that stays."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from packline.curation.leaks import CLEAN
from packline.model.arrays import Ints
from packline.stages.curate.leaders import LINKS, Keys, find_links, to_askers
from packline.stages.curate.near_duplicates import near_round
from packline.stages.curate.shard_records import VERDICTS, ShardRecords, with_verdicts
from packline.stages.curate.shuffles import Held, Relay

log = logging.getLogger("packline")

# Each round settles one more step of a chain of edits, in which each text is like the next.
MOST_ROUNDS = 12


def find_duplicates(relay: Relay, parts: list[ShardRecords], threshold: float | None) -> list[ShardRecords]:
    """Exact copies go last. Of several, only the first can lead, so no verdict names one that goes then."""
    if threshold:
        parts = _near(relay, parts, threshold)
    links = find_links(relay, _exact_keys, parts, sum(part.traits.records for part in parts))
    verdicts = relay.step("copies", LINKS, to_askers, links, _without_copies, dict(enumerate(parts)))
    return _judged(parts, parts, verdicts)


def _near(relay: Relay, parts: list[ShardRecords], threshold: float) -> list[ShardRecords]:
    for _ in range(MOST_ROUNDS):
        if not (some := [part for part in parts if part.undecided]):
            break
        parts = _judged(parts, some, near_round(relay, some, threshold))
    if left := sum(part.undecided for part in parts):
        log.warning(
            f"{left:,} records are in chains of small edits that are too long to follow, so they stay. Some "
            "are near-duplicates of each other. A lower curate.threshold removes more of them."
        )
    return parts


def _judged(
    parts: list[ShardRecords], some: Sequence[ShardRecords], verdicts: list[Held]
) -> list[ShardRecords]:
    """All the parts, with new verdicts for some."""
    new = {part.number: replace(part, verdicts=each) for part, each in zip(some, verdicts, strict=True)}
    return [new.get(part.number, part) for part in parts]


def _exact_keys(part: ShardRecords) -> Keys:
    traits = part.read_traits()
    return _content_keys(traits.take(_still_in(traits, part.read_verdicts(traits))))


def _still_in(traits: pa.RecordBatch, verdicts: pa.RecordBatch) -> Ints:
    """The positions of the records that are neither leaks nor duplicates, so far."""
    return np.flatnonzero((traits["item"].to_numpy() == CLEAN) & (verdicts["keeper"].to_numpy() < 0))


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
