"""One round of the search for near-duplicates, among the records that are still undecided.

Each is compared with the leaders of its band keys. If it is like none, it stays. If it is like one that
stays, it goes. If it is only like leaders that may go themselves, it waits for the next round. So no record
goes for being like a third that is like the one that stays.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from packline.curation.content import contents_of
from packline.curation.minhash import BANDS, SHINGLES, shingle_sets, similarities
from packline.packing.samples import Ints, offsets_of, stretch_starts
from packline.stages.curate.leaders import LINKS, Keys, find_links, to_askers
from packline.stages.curate.parts import STAYS, UNDECIDED, VERDICTS, Part, line_of, shard_of, with_verdicts
from packline.stages.curate.relay import Held, Mail, Relay
from packline.stages.tables import joined

_TEXTS = pa.schema([("rank", pa.int64()), ("id", pa.string()), *SHINGLES])
_LIKENESSES = pa.schema([("rank", pa.int64()), *VERDICTS])  # a record, and a leader that it is like
_RANKS = pa.schema([("rank", pa.int64())])

_SHINGLES_AT_ONCE = 1 << 21


def near_round(relay: Relay, parts: Sequence[Part], threshold: float) -> list[Held]:
    """Each part's verdicts, in four shuffles.

    keys       each band key goes to a bucket, which finds its leader
    leaders    each shard learns its records' leaders, and which shards ask for its own
    comparing  the leaders' shingles go to those shards, which keep the pairs that are alike
    verdicts   those shards learn which of the leaders stay
    """
    numbers = [part.number for part in parts]
    buckets = find_links(relay, _band_keys, parts, BANDS * sum(part.undecided for part in parts))
    links = relay.step("leaders", LINKS, _to_both_ends, buckets, _as_they_are, dict.fromkeys(numbers))
    linked = list(zip(parts, links, strict=True))
    receivers = {part.number: (part, each, threshold) for part, each in linked}
    likenesses = relay.step("comparing", _TEXTS, _send_texts, linked, _compare, receivers)
    compared = list(zip(parts, links, likenesses, strict=True))
    return relay.step(
        "verdicts", _RANKS, _send_stayers, compared, _decide, dict(zip(numbers, compared, strict=True))
    )


def _band_keys(part: Part) -> Keys:
    traits = part.read_traits()
    traits = traits.filter(part.read_verdicts(traits)["keeper"].to_numpy() == UNDECIDED)
    keys, ranks = traits["bands"].flatten().to_numpy(), np.repeat(traits["rank"].to_numpy(), BANDS)
    return Keys(keys, np.zeros_like(keys), ranks, pa.nulls(len(keys), pa.string()))


def _to_both_ends(bucket: Held) -> Mail:
    """The leader's shard hears once of each shard that asks for it."""
    yield from to_askers(bucket)
    links = bucket.read()
    links = links.take(_distinct(links["asker"].to_numpy(), links["rank"].to_numpy()))
    yield shard_of(links["rank"].to_numpy()), links


def _distinct(major: Ints, minor: Ints) -> Ints:
    """The position of one of each pair, in their order."""
    order = np.lexsort((minor, major))
    return np.delete(order, np.flatnonzero((np.diff(major[order]) == 0) & (np.diff(minor[order]) == 0)))


def _as_they_are(_: None, links: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    return links, 0


def _requests(part: Part, links: Held) -> tuple[Ints, Ints]:
    """Which shards ask for which of this one's records."""
    askers, ranks = (column.to_numpy() for column in links.read().select(["asker", "rank"]).columns)
    distinct = _distinct(askers, ranks)
    distinct = distinct[askers[distinct] != part.number]
    return askers[distinct], ranks[distinct]


def _texts(part: Part, ranks: Ints) -> pa.RecordBatch:
    """Of these records of the part, in the order of their lines."""
    if not len(ranks):
        return joined([], _TEXTS)
    lines, traits = line_of(ranks), part.read_traits()
    traits = traits.filter(np.isin(traits["line"].to_numpy(), lines))
    batches = (
        each.filter(np.isin(each["line"].to_numpy(), lines)) for each in part.store.batches(part.examples)
    )
    sets = [pa.record_batch(shingle_sets(contents_of(each)), schema=pa.schema(SHINGLES)) for each in batches]
    return pa.record_batch(
        [traits["rank"], traits["id"], *joined(sets, pa.schema(SHINGLES)).columns], schema=_TEXTS
    )


def _positions(texts: pa.RecordBatch, ranks: Ints) -> Ints:
    """Where each of these ranks is among the texts."""
    known: Ints = texts["rank"].to_numpy()
    order = np.argsort(known)
    return order[known[order].searchsorted(ranks)]


def _send_texts(task: tuple[Part, Held]) -> Mail:
    part, links = task
    askers, ranks = _requests(part, links)
    texts = _texts(part, ranks)
    wanted = _positions(texts, ranks)
    sizes = sum(np.diff(texts[name].offsets.to_numpy()) for name, _ in SHINGLES)
    for start, stop in pairwise(stretch_starts(offsets_of(np.asarray(sizes)[wanted]), _SHINGLES_AT_ONCE)):
        yield askers[start:stop], texts.take(wanted[start:stop])


def _compare(task: tuple[Part, Held, float], received: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    part, links, threshold = task
    keys, all_links = _band_keys(part), links.read()
    leaders, _ = keys.leaders(all_links.filter(all_links["asker"].to_numpy() == part.number))
    pairs = np.stack([keys.ranks, leaders], axis=1)[leaders != keys.ranks]
    pairs = pairs[_distinct(*pairs.T)]
    texts = joined([_texts(part, pairs[shard_of(pairs) == part.number]), received], _TEXTS)
    positions = _positions(texts, pairs)
    similarity = similarities(texts, positions)
    columns = [pairs[:, 0], pairs[:, 1], texts["id"].take(positions[:, 1]), similarity]
    return pa.record_batch(columns, schema=_LIKENESSES).filter(similarity >= threshold), 0


def _send_stayers(task: tuple[Part, Held, Held]) -> Mail:
    part, links, likenesses = task
    askers, ranks = _requests(part, links)
    stays = ~np.isin(ranks, likenesses.read()["rank"].to_numpy())
    yield askers[stays], pa.record_batch([ranks[stays]], schema=_RANKS)


def _decide(task: tuple[Part, Held, Held], stayers: pa.RecordBatch) -> tuple[pa.RecordBatch, int]:
    part, _, compared = task
    traits, likenesses = part.read_traits(), compared.read()
    verdicts, ranks = part.read_verdicts(traits), traits["rank"].to_numpy()
    keepers = verdicts["keeper"].to_numpy()
    stays = (keepers == UNDECIDED) & ~np.isin(ranks, likenesses["rank"].to_numpy())
    verdicts = verdicts.set_column(0, "keeper", pa.array(np.where(stays, STAYS, keepers)))

    # A record that is like leaders that stay goes in favour of the earliest.
    staying = np.concatenate([ranks[stays], stayers["rank"].to_numpy()])
    likenesses = likenesses.filter(np.isin(likenesses["keeper"].to_numpy(), staying))
    going, earliest = np.unique(likenesses["rank"].to_numpy(), return_index=True)
    records = traits["line"].to_numpy().searchsorted(line_of(going))
    verdicts = with_verdicts(verdicts, records, likenesses.take(earliest).select(VERDICTS.names))
    return verdicts, int(np.count_nonzero(verdicts["keeper"].to_numpy() == UNDECIDED))
