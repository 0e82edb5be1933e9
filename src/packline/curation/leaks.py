"""Find the records that quote an item of an evaluation set.

Hashes of runs of letters pick the few items that a record may quote, and quotes.py judges each of those.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from packline.curation.content import PROMPT_ROLES, Content
from packline.curation.letters import Hashes, Runs, letters_of
from packline.curation.quotes import Record, Wanted, targets_of
from packline.model.arrays import Ints, offsets_of

CLEAN = -1


class _Table:
    """For each hash, the items that have it."""

    def __init__(self, entries: dict[int, Hashes]) -> None:
        hashes = np.concatenate([np.zeros(0, np.uint64), *entries.values()])
        items = np.repeat(np.array(list(entries), np.int32), [len(each) for each in entries.values()])
        order = np.argsort(hashes)
        self._hashes, self._items = hashes[order], items[order]
        # Nearly all that is looked up is absent, and this says so far sooner than a search does.
        self._bits = min(len(hashes).bit_length() + 6, 27)
        self._may_have = np.zeros(1 << self._bits, np.bool_)
        self._may_have[self._top_bits(self._hashes)] = True

    def find(self, hashes: Hashes) -> tuple[Ints, NDArray[np.int32]]:
        """A position among these hashes and an item, for each entry that matches."""
        maybe = np.flatnonzero(self._may_have.take(self._top_bits(hashes)))
        firsts = self._hashes.searchsorted(hashes[maybe])
        counts = self._hashes.searchsorted(hashes[maybe], side="right") - firsts
        places = np.arange(counts.sum()) + np.repeat(firsts - offsets_of(counts)[:-1], counts)
        return np.repeat(maybe, counts), self._items[places]

    def _top_bits(self, hashes: Hashes) -> Ints:
        return (hashes >> np.uint64(64 - self._bits)).view(np.int64)


class LeakIndex:
    def __init__(self, items: Sequence[Wanted]) -> None:
        self._targets = targets_of(items)
        by_size: dict[int, dict[int, Hashes]] = {}
        for number, target in self._targets.items():
            for size, hashes in target.clues().items():
                by_size.setdefault(size, {})[number] = hashes
        self._runs = {size: _Table(entries) for size, entries in by_size.items()}
        self._turns = _Table({number: target.turn_clues() for number, target in self._targets.items()})

    def matches(self, contents: Sequence[Content]) -> NDArray[np.int32]:
        """For each record, the item it quotes, or `CLEAN`. Of several, the one it shares most with."""
        turns = letters_of([text for content in contents for text in (content.tools, *content.texts)])
        firsts = offsets_of(np.array([1 + len(content.texts) for content in contents], np.int64))
        edges = turns.offsets[firsts]  # where each record's letters start
        runs = Runs(turns.values)

        roles = [role for content in contents for role in ("tools", *content.roles)]
        prompts = np.flatnonzero(np.array([role in PROMPT_ROLES for role in roles]) & (turns.lengths > 0))
        found, items = self._turns.find(runs.at(turns.offsets[prompts], turns.lengths[prompts]))
        votes = [(firsts.searchsorted(prompts[found], side="right") - 1) << 32 | items]
        for size, table in self._runs.items():
            starts, items = table.find(runs.everywhere(size))
            records = edges.searchsorted(starts, side="right") - 1
            votes.append((records << 32 | items)[starts + size <= edges[records + 1]])

        winners = np.full(len(contents), CLEAN, np.int32)
        for number, candidates in _ranked(np.concatenate(votes)).items():
            offsets = turns.offsets[firsts[number] : firsts[number + 1] + 1]
            record = Record(contents[number], turns.values[offsets[0] : offsets[-1]], offsets - offsets[0])
            winners[number] = next((n for n in candidates if self._targets[n].is_quoted_by(record)), CLEAN)
        return winners


def _ranked(votes: Ints) -> dict[int, list[int]]:
    """Each record's items, by falling votes. A vote has a record's number in the bits above an item's."""
    distinct, counts = np.unique(votes, return_counts=True)
    ranked: dict[int, list[int]] = {}
    for vote in distinct[np.argsort(-counts, kind="stable")].tolist():
        ranked.setdefault(vote >> 32, []).append(vote & 0xFFFFFFFF)
    return ranked
