"""Find the records that would leak a held-out record, by sharing its prompt, a prefix or its input line.

Held-out records offer keys, and the other records ask for keys. An offer has a lower rank than any request,
so a key's leader is a held-out record if any held-out record offered that key.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.curation.letters import Hashes
from packline.curation.openings import FEW, LONG, NO_SETUP, SLIGHT, Overlap
from packline.curation.ranks import HELD_OUT, PINNED, UNUSED, claim_of, with_claim_unused
from packline.model.values.arrays import Ints
from packline.runs.manifests import Origin
from packline.stages.curate.leaders import LINKS, Keys, find_links
from packline.stages.curate.shard_records import LEAKS, ShardRecords, openings_in
from packline.stages.curate.shuffles import ShuffleChain, to_askers

# The kinds of key. The three kinds for an opening say which of the two chats ends at that opening.
_LINE, _HELD_OUT_ENDS, _OTHER_ENDS, _BOTH_GO_ON = map(np.uint64, range(4))


class Search(NamedTuple):
    offering: int  # the lowest-priority claim whose records offer keys
    # The digests of the shards with held-out records, for the lines that are read more than once.
    lines_read_twice: Collection[int]


class _Sought(NamedTuple):
    """The keys that one shard's records offer or ask for."""

    records: Ints
    high: Hashes
    low: Hashes
    shared: Ints  # for each key, the `Overlap` with the held-out record that a match means


def find_leaks(shuffles: ShuffleChain, parts: list[ShardRecords], search: Search) -> list[ShardRecords]:
    """Return `parts` with the `leaks` of each filled in."""
    keys = 2 * sum(part.traits.openings for part in parts)
    links = find_links(shuffles, partial(_keys_of, search), parts, keys)
    leaks = shuffles.step(
        "held out", LINKS, to_askers, links, partial(_leaks, search), dict(enumerate(parts))
    )
    return [replace(part, leaks=each) for part, each in zip(parts, leaks, strict=True)]


def _keys_of(search: Search, part: ShardRecords) -> Keys:
    return _keys(search, part, part.read_traits())[0]


def _keys(search: Search, part: ShardRecords, traits: pa.RecordBatch) -> tuple[Keys, _Sought]:
    ranks = traits["rank"].to_numpy()
    claims = claim_of(ranks)
    offers = list(_sought(search, part, traits, claims <= search.offering, is_offer=True))
    requests = _sought(search, part, traits, claims != PINNED, is_offer=False)
    sought = _Sought(*map(np.concatenate, zip(*offers, *requests, strict=True)))
    is_offer = np.arange(len(sought.records)) < sum(len(each.records) for each in offers)
    ranks = np.where(is_offer, ranks[sought.records], with_claim_unused(ranks[sought.records]))
    ids = traits["id"].take(pa.array(sought.records, mask=~is_offer))
    return Keys(sought.high, sought.low, ranks, ids), sought


def _sought(
    search: Search, part: ShardRecords, traits: pa.RecordBatch, wanted: NDArray[np.bool_], *, is_offer: bool
) -> Iterator[_Sought]:
    """The keys that the wanted records offer, or ask for. The closest kind of match comes first."""
    digests = [each.digest for each in part.examples.parts]
    if any(is_twice := [each in search.lines_read_twice for each in digests]):
        files, lines_in_file = Origin(0, 1, part.examples.file_starts).places(traits["line"].to_numpy())
        records = np.flatnonzero(wanted & np.array(is_twice)[files])
        lines = (np.array(digests)[files] + lines_in_file)[records].astype(np.uint64)
        yield _Sought(records, lines, np.full_like(lines, _LINE), np.full(len(records), Overlap.LINE))

    openings = openings_in(traits)
    branches, setups = part.read_variety(openings)
    owners, is_last, is_slight = openings.records, openings.is_last, openings.sizes == SLIGHT
    # An instruction that comes with many system prompts counts as a different prompt under each. A slight
    # prompt says too little to match without its setup, which has the replies in it.
    setup = np.where((setups > FEW) | is_slight, openings.setups[owners], np.uint64(NO_SETUP))
    # But a held-out question that needs no system prompt is the same question under any.
    stands_alone = (setup != NO_SETUP) & ~is_slight & (not is_offer)
    ties = ~is_slight & ~openings.is_common(branches)
    for kind, chosen, shared in [
        (_HELD_OUT_ENDS, is_last, Overlap.PROMPT),
        (_OTHER_ENDS if is_offer else _HELD_OUT_ENDS, ~is_last & ties, Overlap.CONTAINS),
        (_OTHER_ENDS, is_last & ties & (not is_offer), Overlap.IS_INSIDE),
        (_BOTH_GO_ON, ~is_last & (openings.sizes == LONG) & (branches <= FEW), Overlap.OPENING),
    ]:
        for places, low in [(chosen, setup), (chosen & stands_alone, np.full_like(setup, NO_SETUP))]:
            places = places & wanted[owners]
            count = np.count_nonzero(places)
            yield _Sought(owners[places], openings.hashes[places], low[places] + kind, np.full(count, shared))


def _leaks(search: Search, part: ShardRecords, links: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    traits = part.read_traits()
    keys, sought = _keys(search, part, traits)
    leaders, ids = keys.leaders(links)
    # Records that a hash splits can't leak each other, since the hash keeps related records together.
    weakest = HELD_OUT if part.split == 0 else PINNED
    found = np.flatnonzero((claim_of(keys.ranks) == UNUSED) & (claim_of(leaders) <= weakest))
    records, firsts = np.unique(sought.records[found], return_index=True)
    found = found[firsts]
    return pa.record_batch(
        [records, leaders[found], ids.take(found), sought.shared[found]], schema=LEAKS
    ), len(found)
