"""Find the records that share a long run of letters with an item of an evaluation set."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from packline.curation.content import PROMPT_ROLES, Content
from packline.curation.letters import Hashes, Runs, letters_of
from packline.packing.samples import Ints, offsets_of

CLEAN = -1

# A shorter item, such as "42", turns up anywhere. So it only matches a prompt that is nothing else.
FEWEST_LETTERS = 20


class _Table:
    """For each hash, the first item that has it."""

    def __init__(self, hashes: Hashes, items: Ints) -> None:
        order = np.argsort(hashes)
        hashes = hashes[order]
        firsts = np.flatnonzero(np.diff(hashes, prepend=~hashes[:1]))  # so that the very first differs too
        self._hashes, self._items = hashes[firsts], np.minimum.reduceat(items[order], firsts)
        # Nearly all that is looked up is absent, and this says so far sooner than a search does.
        self._bits = min(len(firsts).bit_length() + 6, 27)
        self._may_have = np.zeros(1 << self._bits, np.bool_)
        self._may_have[self._top_bits(self._hashes)] = True

    def find(self, hashes: Hashes) -> tuple[Ints, Ints]:
        """The positions of those that it has, and their items."""
        maybe = np.flatnonzero(self._may_have.take(self._top_bits(hashes)))
        places = self._hashes.searchsorted(hashes[maybe]).clip(max=len(self._hashes) - 1)
        found = self._hashes[places] == hashes[maybe]
        return maybe[found], self._items[places[found]]

    def _top_bits(self, hashes: Hashes) -> Ints:
        return (hashes >> np.uint64(64 - self._bits)).view(np.int64)


class LeakIndex:
    def __init__(self, texts: Sequence[str], sizes: Sequence[int]) -> None:
        """Each item's text, and how many letters in a row make a match. A shorter one matches whole."""
        letters = letters_of(texts)
        runs, (items, starts, lengths) = Runs(letters.values), letters.windows(np.array(sizes, np.int64))
        is_long = lengths >= FEWEST_LETTERS
        self._windows = _Table(runs.at(starts, lengths), items)
        self._openings = _Table(runs.at(starts[is_long], FEWEST_LETTERS), items[is_long])
        self._lengths: list[int] = np.unique(lengths[is_long]).tolist()

    def matches(self, contents: Sequence[Content]) -> NDArray[np.int32]:
        """For each record, the item that it shares the most with, or `CLEAN`."""
        turns = letters_of([text for content in contents for text in (content.tools, *content.texts)])
        turn_counts = np.array([1 + len(content.texts) for content in contents], np.int64)
        edges = turns.offsets[offsets_of(turn_counts)]  # where each record's letters start
        runs = Runs(turns.values)

        # Where a match could start, with its length: a short prompt as a whole, and each place at which
        # a longer item's first letters occur, for every length that fits in the rest of its record.
        roles = [role for content in contents for role in ("tools", *content.roles)]
        is_prompt = np.array([role in PROMPT_ROLES for role in roles], np.bool_)
        short = np.flatnonzero(is_prompt & (turns.lengths > 0) & (turns.lengths < FEWEST_LETTERS))
        windows: list[tuple[Ints, Ints | int]] = [(turns.offsets[short], turns.lengths[short])]
        opened, _ = self._openings.find(runs.everywhere(FEWEST_LETTERS))
        room = edges[edges.searchsorted(opened, side="right")] - opened
        windows += [(opened[room >= length], length) for length in self._lengths]

        votes = []
        for starts, lengths in windows:
            found, items = self._windows.find(runs.at(starts, lengths))
            votes.append((edges.searchsorted(starts[found], side="right") - 1) << 32 | items)
        return _winners(np.concatenate(votes), len(contents))


def _winners(votes: Ints, records: int) -> NDArray[np.int32]:
    """Each record's item with the most votes. A vote has a record's number in the bits above an item's."""
    distinct, counts = np.unique(votes, return_counts=True)
    ranked = distinct[np.argsort(-counts, kind="stable")]
    voters, best = np.unique(ranked >> 32, return_index=True)
    winners = np.full(records, CLEAN, np.int32)
    winners[voters] = ranked[best] & 0xFFFFFFFF
    return winners
