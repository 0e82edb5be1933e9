"""Find the records that quote an item of an evaluation set.

Hashes of runs of letters narrow the search to the few items that a record may quote. quotes.py then checks
each of these candidates.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from packline.curation.content import PROMPT_ROLES, Content
from packline.curation.letters import Hashes, RollingHash, letters_of
from packline.curation.quotes import CandidateRecord, EvaluationItem, targets_of
from packline.model.values.arrays import Ints, offsets_of, ranges

CLEAN = -1


class _Table:
    """An index from a hash to the evaluation items that have that hash."""

    def __init__(self, entries: dict[int, Hashes]) -> None:
        hashes = np.concatenate([np.zeros(0, np.uint64), *entries.values()])
        items = np.repeat(np.array(list(entries), np.int32), [len(each) for each in entries.values()])
        order = np.argsort(hashes)
        self._hashes, self._items = hashes[order], items[order]
        # Nearly every hash that is looked up is absent. A bitmap of the hashes' top bits rules most of them
        # out much faster than a binary search does.
        self._bits = min(len(hashes).bit_length() + 6, 27)
        self._may_have = np.zeros(1 << self._bits, np.bool_)
        self._may_have[self._top_bits(self._hashes)] = True

    def find(self, hashes: Hashes) -> tuple[Ints, NDArray[np.int32]]:
        """Look up `hashes`. For each match, return its position in `hashes` and the item's number."""
        maybe = np.flatnonzero(self._may_have.take(self._top_bits(hashes)))
        firsts = self._hashes.searchsorted(hashes[maybe])
        counts = self._hashes.searchsorted(hashes[maybe], side="right") - firsts
        return np.repeat(maybe, counts), self._items[ranges(firsts, counts)]

    def _top_bits(self, hashes: Hashes) -> Ints:
        return (hashes >> np.uint64(64 - self._bits)).view(np.int64)


class LeakIndex:
    def __init__(self, items: Sequence[EvaluationItem]) -> None:
        self._targets = targets_of(items)
        by_size: dict[int, dict[int, Hashes]] = {}
        for number, target in self._targets.items():
            for size, hashes in target.clues().items():
                by_size.setdefault(size, {})[number] = hashes
        self._runs = {size: _Table(entries) for size, entries in by_size.items()}
        self._turns = _Table({number: target.turn_clues() for number, target in self._targets.items()})

    def matches(self, contents: Sequence[Content]) -> NDArray[np.int32]:
        """For each record, the number of the evaluation item that it quotes, or `CLEAN`.

        If a record quotes several items, the item with the most matching hashes is chosen.
        """
        turns = letters_of([text for content in contents for text in (content.tools, *content.texts)])
        firsts = offsets_of(np.array([1 + len(content.texts) for content in contents], np.int64))
        edges = turns.offsets[firsts]  # where each record's letters start
        runs = RollingHash(turns.values)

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
            record = CandidateRecord(
                contents[number], turns.values[offsets[0] : offsets[-1]], offsets - offsets[0]
            )
            winners[number] = next((n for n in candidates if self._targets[n].is_quoted_by(record)), CLEAN)
        return winners


def _ranked(votes: Ints) -> dict[int, list[int]]:
    """For each record, its candidate items, with the most votes first.

    A vote is one matching hash, encoded as `record << 32 | item`.
    """
    distinct, counts = np.unique(votes, return_counts=True)
    ranked: dict[int, list[int]] = {}
    for vote in distinct[np.argsort(-counts, kind="stable")].tolist():
        ranked.setdefault(vote >> 32, []).append(vote & 0xFFFFFFFF)
    return ranked
