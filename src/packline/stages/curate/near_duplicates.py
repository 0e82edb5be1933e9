"""One round of the search for near-duplicates, among the records that are still undecided.

Each record is compared with the leaders of its band keys. A record that resembles no leader is kept. A record
that resembles a kept leader is left out. A record that resembles only undecided leaders waits for the next
round. So if A resembles B and B resembles C, A is never left out merely because C is kept.

A record may share a long passage with its leaders and yet ask something else. Its band keys then say little,
so it gets new keys from the words that set it apart, and is compared with those keys' leaders too.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from packline.curation.content import contents_of
from packline.curation.edits import are_copies, outlines
from packline.curation.minhash import BANDS, SHINGLES, difference_keys, shingle_sets, similarities
from packline.curation.ranks import number_of, shard_of
from packline.model.values.arrays import Ints, joined, offsets_of, stretch_starts
from packline.stages.curate.leaders import LINKS, Keys, find_links
from packline.stages.curate.shard_records import STAYS, UNDECIDED, VERDICTS, ShardRecords, with_verdicts
from packline.stages.curate.shuffles import Mail, ShuffleChain, StepResult, to_askers

_COMPARED = pa.schema([("outline", pa.large_binary()), *SHINGLES])
_TEXTS = pa.schema([("rank", pa.int64()), ("id", pa.string()), *_COMPARED])
# A finding is a record and a leader that it is a copy of. If `bands` is set, the record is no copy so far,
# and `bands` holds its new keys.
_FINDINGS = pa.schema([("rank", pa.int64()), *VERDICTS, ("bands", pa.large_list(pa.uint64()))])
_RANKS = pa.schema([("rank", pa.int64())])

_BYTES_AT_ONCE = 1 << 24
_MOST_SEARCHES = 3  # per round: enough for questions about passages that all share one long template


class _Search(NamedTuple):
    """One shard's search for leaders, with the results of the round's earlier searches."""

    part: ShardRecords
    links: tuple[StepResult, ...] = ()
    findings: tuple[StepResult, ...] = ()  # each result counts the records that got new keys

    @property
    def records(self) -> int:
        """How many records have keys to look up."""
        return self.findings[-1].shard.records if self.findings else self.part.undecided


def near_round(shuffles: ShuffleChain, parts: Sequence[ShardRecords], threshold: float) -> list[StepResult]:
    """Find each shard's verdicts in four shuffles. The first three are repeated for records with new keys.

    keys       each band key goes to a bucket, which finds its leader
    leaders    each shard learns its records' leaders, and which other shards need its records as leaders
    comparing  the leaders' shingles go to those shards, which keep the pairs that are alike
    verdicts   those shards learn which of the leaders are kept
    """
    searches = {part.number: _Search(part) for part in parts}
    for _ in range(_MOST_SEARCHES):
        if some := {number: search for number, search in searches.items() if search.records}:
            searches |= _searched(shuffles, some, threshold)
    return shuffles.step("verdicts", _RANKS, _send_stayers, list(searches.values()), _decide, searches)


def _searched(shuffles: ShuffleChain, searches: dict[int, _Search], threshold: float) -> dict[int, _Search]:
    keys = BANDS * sum(search.records for search in searches.values())
    buckets = find_links(shuffles, _band_keys, list(searches.values()), keys)
    links = shuffles.step("leaders", LINKS, _to_both_ends, buckets, _as_they_are, dict.fromkeys(searches))
    linked = [
        search._replace(links=(*search.links, each))
        for search, each in zip(searches.values(), links, strict=True)
    ]
    receivers = {search.part.number: (search, threshold) for search in linked}
    findings = shuffles.step("comparing", _TEXTS, _send_texts, linked, _compare, receivers)
    return {
        search.part.number: search._replace(findings=(*search.findings, each))
        for search, each in zip(linked, findings, strict=True)
    }


def _band_keys(search: _Search) -> Keys:
    if search.findings:
        records = search.findings[-1].read()
        records = records.filter(records["bands"].is_valid())
    else:
        records = search.part.read_traits()
        records = records.filter(search.part.read_verdicts(records)["keeper"].to_numpy() == UNDECIDED)
    keys, ranks = records["bands"].flatten().to_numpy(), np.repeat(records["rank"].to_numpy(), BANDS)
    return Keys(keys, np.zeros_like(keys), ranks, pa.nulls(len(keys), pa.string()))


def _to_both_ends(bucket: StepResult) -> Mail:
    """Send each link to the asking shard, and tell the leader's shard once about each shard that asks."""
    yield from to_askers(bucket)
    links = bucket.read()
    links = links.take(_distinct(links["asker"].to_numpy(), links["rank"].to_numpy()))
    yield shard_of(links["rank"].to_numpy()), links


def _distinct(major: Ints, minor: Ints) -> Ints:
    """One position for each distinct (major, minor) pair, in sorted order."""
    order = np.lexsort((minor, major))
    return np.delete(order, np.flatnonzero((np.diff(major[order]) == 0) & (np.diff(minor[order]) == 0)))


def _as_they_are(_: None, links: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    return links, 0


def _requests(part: ShardRecords, links: Sequence[StepResult]) -> tuple[Ints, Ints]:
    """The other shards that ask for this shard's records, and the rank that each asks for."""
    rows = joined([each.read() for each in links], LINKS)
    askers, ranks = rows["asker"].to_numpy(), rows["rank"].to_numpy()
    distinct = _distinct(askers, ranks)
    distinct = distinct[askers[distinct] != part.number]
    return askers[distinct], ranks[distinct]


def _texts(part: ShardRecords, ranks: Ints) -> pa.RecordBatch:
    """The `_TEXTS` of the shard's records with these ranks, in the shard's order."""
    if not len(ranks):
        return joined([], _TEXTS)
    numbers, traits = number_of(ranks), part.read_traits()
    traits = traits.filter(np.isin(traits["number"].to_numpy(), numbers))
    batches = (
        each.filter(np.isin(each["number"].to_numpy(), numbers)) for each in part.store.batches(part.examples)
    )
    compared = [
        pa.record_batch([outlines(contents), *shingle_sets(contents)], schema=_COMPARED)
        for contents in map(contents_of, batches)
    ]
    return pa.record_batch(
        [traits["rank"], traits["id"], *joined(compared, _COMPARED).columns], schema=_TEXTS
    )


def _positions(texts: pa.RecordBatch, ranks: Ints) -> Ints:
    """Where each of these ranks is among the texts."""
    known: Ints = texts["rank"].to_numpy()
    order = np.argsort(known)
    return order[known[order].searchsorted(ranks)]


def _send_texts(search: _Search) -> Mail:
    askers, ranks = _requests(search.part, search.links[-1:])
    texts = _texts(search.part, ranks)
    wanted = _positions(texts, ranks)
    shingles = sum(np.diff(texts[name].offsets.to_numpy()) for name, _ in SHINGLES)
    sizes = 16 * np.asarray(shingles)[wanted]  # 8 bytes for a word's shingle, and about 8 for its letters
    for start, stop in pairwise(stretch_starts(offsets_of(sizes), _BYTES_AT_ONCE)):
        yield askers[start:stop], texts.take(wanted[start:stop])


def _compare(task: tuple[_Search, float], received: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    search, threshold = task
    part, keys, all_links = search.part, _band_keys(search), search.links[-1].read()
    leaders, _ = keys.leaders(all_links.filter(all_links["asker"].to_numpy() == part.number))
    pairs = np.stack([keys.ranks, leaders], axis=1)[leaders != keys.ranks]
    pairs = pairs[_distinct(*pairs.T)]
    texts = joined([_texts(part, pairs[shard_of(pairs) == part.number]), received], _TEXTS)
    positions = _positions(texts, pairs)
    similarity = similarities(texts, positions)
    similar = similarity >= threshold
    pairs, positions, similarity = pairs[similar], positions[similar], similarity[similar]
    is_copy = are_copies(texts["outline"], positions, threshold)
    columns = [pairs[:, 0], pairs[:, 1], texts["id"].take(positions[:, 1]), similarity]
    rows = pa.record_batch(columns, names=_FINDINGS.names[:-1])
    copies = rows.append_column("bands", pa.nulls(len(rows), _FINDINGS.types[-1])).filter(is_copy)

    # A record that is no copy gets new keys from how it differs from its most similar leader.
    apart = np.flatnonzero(~np.isin(pairs[:, 0], pairs[is_copy, 0]))
    apart = apart[np.argsort(-similarity[apart], kind="stable")]
    apart = apart[np.unique(pairs[apart, 0], return_index=True)[1]]
    new = difference_keys(texts.select([name for name, _ in SHINGLES]), positions[apart])
    bands = pa.LargeListArray.from_arrays(new.offsets, new.values)
    again = rows.take(apart).append_column("bands", bands).filter(new.lengths > 0)
    return joined([copies, again], _FINDINGS), len(again)


def _likenesses(search: _Search) -> pa.RecordBatch:
    findings = joined([each.read() for each in search.findings], _FINDINGS)
    return findings.filter(findings["bands"].is_null())


def _send_stayers(search: _Search) -> Mail:
    askers, ranks = _requests(search.part, search.links)
    stays = ~np.isin(ranks, _likenesses(search)["rank"].to_numpy())
    yield askers[stays], pa.record_batch([ranks[stays]], schema=_RANKS)


def _decide(search: _Search, stayers: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    part = search.part
    traits, likenesses = part.read_traits(), _likenesses(search)
    verdicts, ranks = part.read_verdicts(traits), traits["rank"].to_numpy()
    keepers = verdicts["keeper"].to_numpy()
    stays = (keepers == UNDECIDED) & ~np.isin(ranks, likenesses["rank"].to_numpy())
    verdicts = verdicts.set_column(0, "keeper", pa.array(np.where(stays, STAYS, keepers)))

    # A record that resembles several kept leaders counts as a duplicate of the earliest.
    staying = np.concatenate([ranks[stays], stayers["rank"].to_numpy()])
    likenesses = likenesses.filter(np.isin(likenesses["keeper"].to_numpy(), staying))
    going, earliest = np.unique(likenesses["rank"].to_numpy(), return_index=True)
    records = traits["number"].to_numpy().searchsorted(number_of(going))
    verdicts = with_verdicts(verdicts, records, likenesses.take(earliest).select(VERDICTS.names))
    return verdicts, int(np.count_nonzero(verdicts["keeper"].to_numpy() == UNDECIDED))
