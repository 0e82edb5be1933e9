"""Judge whether a record quotes an evaluation item, or only has a stock phrase in common with it.

The evidence is the item's "own" letters, which are not in a stock word, nor in a phrase that other items
have too:

    Answer with one word. Which of the following is the capital of Peru?
    .....................                                                 in other items too
                          .............................         ..        stock words
                                                        ^^^^^^^    ^^^^   own letters
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.curation.content import PROMPT_ROLES, Content
from packline.curation.letters import Hashes, RollingHash, Spelling, letters_of, spelled
from packline.curation.stock import code_letters, sentences_of, stock_letters
from packline.model.values.arrays import Ints, offsets_of

Codes = NDArray[np.uint32]
Marks = NDArray[np.bool_]  # one flag for each letter

# A phrase is a run of this many letters. A shorter item, such as "42", could turn up in any text, so it only
# matches a prompt that consists of that item alone.
PHRASE = 20
SHARED_BY = 3  # a phrase that this many questions have is not any item's own
# A few related questions may share text, because they are about one passage or are variants of one question.
# Text that is shared by more than this many questions, or by more than this share of a file's questions, is
# taken for an instruction.
MOST_RELATED, MOST_RELATED_SHARE = 20, 0.2

# How many distinctive letters a question needs before a match of the whole question counts:
#   FEWEST_IN_OPENING  for a question that opens a chat (letters outside stock words)
#   FEWEST_IN_BARE     for a question without its choices or its instruction (own letters)
#   FEWEST_ANYWHERE    for a question that could turn up in any chat, such as a follow-up (own letters)
FEWEST_IN_OPENING, FEWEST_IN_BARE, FEWEST_ANYWHERE = 4, 8, 17
FEWEST_WORDS = 4  # a shorter prompt, such as "Artificial intelligence", is a topic that any text may name
# A multiple-choice question of up to this many letters might also be asked with different choices.
LONGEST_STEM = 150

_CHOICE_LABEL = re.compile(r"(?:^|[\s(（])[A-Da-d1-4\u0410-\u0413\u0430-\u0433][.):）．、]")


class ItemKind(IntEnum):
    PROMPT = 0
    FOLLOW_UP = 1  # a later user turn of a chat
    REFERENCE = 2  # a solution, a reply, a passage or a list of choices


class EvaluationItem(NamedTuple):
    """An evaluation item: one text to look for in the records."""

    text: str
    letters: int = 50  # how many consecutive letters make a match
    kind: ItemKind = ItemKind.PROMPT
    choices: tuple[str, ...] = ()
    record: int = 0  # the same for all the items of one evaluation record
    file: int = 0


class CandidateRecord:
    """A record that may quote an item.

    `codes` holds the letters of its tools and then of each turn. `offsets` holds the boundaries between them.
    """

    def __init__(self, content: Content, codes: Codes, offsets: Ints) -> None:
        self._content, self._codes = content, codes
        self.letters = spelled(codes)
        turns = zip(content.roles, pairwise(offsets[1:].tolist()), strict=True)
        self.prompts = [self.letters[a:b] for role, (a, b) in turns if role in PROMPT_ROLES and a < b]

    @cached_property
    def phrases(self) -> Hashes:
        return np.sort(RollingHash(self._codes).everywhere(PHRASE))

    @cached_property
    def lists_choices(self) -> bool:
        return len(_CHOICE_LABEL.findall(self._content.prompt)) >= 2

    @cached_property
    def _words(self) -> set[str]:
        return set(Spelling(self._content.body).words)

    def has(self, choice: str) -> bool:
        return choice in self.letters and (len(choice) > 1 or choice in self._words)


class Target:
    """An evaluation item, analysed so that records can be checked against it.

    Each of its letters is classified:

        non-stock   not in a stock word or in boilerplate code
        common      in a phrase that more than `most_related` questions have
        rare        non-stock, and not common
        own         rare, and not in a phrase that `SHARED_BY` or more questions have
    """

    def __init__(
        self, item: EvaluationItem, codes: Codes, sharers: Ints, most_related: float, chat: list[str]
    ) -> None:
        """`sharers` holds, for each phrase of the item, the number of questions that have the phrase.

        `chat` holds all the prompts of the item's evaluation record.
        """
        self._match_length, self._kind, self._codes, self._chat = item.letters, item.kind, codes, chat
        self._letters, self._choices = spelled(codes), _letters_in(item.choices)
        spelling = Spelling(item.text)
        self._common = _spread(sharers > most_related, len(codes))
        self._non_stock = ~stock_letters(spelling)
        self._code, self._words = code_letters(spelling), len(spelling.words)
        self._rare = self._non_stock & ~self._common
        self._own = self._rare & ~_spread(sharers >= SHARED_BY, len(codes))

        # The core is the item without the sentences of instruction before and after it.
        edges, self._instructing, self._cues = sentences_of(spelling)
        rare = np.flatnonzero(self._rare)
        start, stop = (edges[edges <= rare[0]][-1], edges[edges > rare[-1]][0]) if len(rare) else (0, 0)
        self._core = self._letters[start:stop]
        self._non_stock_count, self._own_count = int(self._non_stock.sum()), int(self._own.sum())

        # The anchor is a phrase that every whole quote contains. The rarest such phrase is chosen, so that
        # few other texts contain it.
        first, last = (start, stop - PHRASE) if stop - start >= PHRASE else (0, len(codes) - PHRASE)
        rarity = (sharers * (PHRASE + 1) - _window_sums(self._non_stock, PHRASE))[first : max(0, last + 1)]
        self._anchor = first + int(rarity.argmin()) if len(rarity) else None

    def clues(self) -> dict[int, Hashes]:
        """The hashes to index this item by, keyed by the length of the runs of letters that were hashed.

        A record that quotes the item contains one of these runs, or has a prompt whose hash is in
        `turn_clues`.
        """
        if self._anchor is None:
            return {}
        runs = RollingHash(self._codes)
        clues = {PHRASE: runs.at(np.array([self._anchor]), PHRASE)}
        starts = np.flatnonzero(_window_sums(self._rare, self._match_length) >= self._match_length / 5)
        if len(starts):
            both = [
                runs.at(starts, self._match_length),
                clues.get(self._match_length, np.zeros(0, np.uint64)),
            ]
            clues[self._match_length] = np.unique(np.concatenate(both))
        return clues

    def turn_clues(self) -> Hashes:
        """Hashes of the item and of its core, if shorter than a phrase. They match only a whole prompt."""
        texts = [each for each in dict.fromkeys([self._letters, self._core]) if 0 < len(each) < PHRASE]
        letters = [np.frombuffer(each.encode("utf-32-le"), np.uint32) for each in texts]
        return np.array([RollingHash(each).everywhere(len(each))[0] for each in letters], np.uint64)

    def is_quoted_by(self, record: CandidateRecord) -> bool:
        if self._kind == ItemKind.REFERENCE:
            return self._reference_is_in(record)
        if self._choices and len(self._core) <= LONGEST_STEM:
            if self._choices_are_in(record):
                if (self._core or self._letters) in record.letters:
                    return True
            elif self._own_count < FEWEST_IN_BARE or (record.lists_choices and self._may_be_stock):
                return False
        return self._is_whole_in(record) or self._is_partly_in(record)

    @property
    def _may_be_stock(self) -> bool:
        everything = np.ones_like(self._own)
        return self._is_foreign(everything) or self._weight(everything) < FEWEST_ANYWHERE

    def _is_foreign(self, letters: Marks) -> bool:
        """Whether these letters are probably in a language whose stock words are not listed.

        The sign is that hardly any of them are in stock words.
        """
        return bool(self._non_stock[letters].mean() > 0.9)

    def _choices_are_in(self, record: CandidateRecord) -> bool:
        """Whether the record contains most of the item's choices, in any order and with any labels.

        Short choices turn up by chance, so if the choices are short, all of them must be present.
        """
        if sum(map(len, self._choices)) < self._match_length:
            return all(map(record.has, self._choices))
        return 2 * sum(len(each) for each in self._choices if record.has(each)) > sum(map(len, self._choices))

    def _is_whole_in(self, record: CandidateRecord) -> bool:
        if record.prompts == self._chat:
            return True
        is_distinctive = self._own_count >= FEWEST_ANYWHERE
        if self._kind == ItemKind.FOLLOW_UP:
            is_long = len(self._core) >= self._match_length
            return is_distinctive and self._core in (record.letters if is_long else record.prompts)
        if self._non_stock_count > 0 and self._letters in record.prompts:
            return True
        if self._own_count >= FEWEST_IN_BARE and self._core in record.prompts:
            return True
        is_long = len(self._letters) >= self._match_length and not self._instructing.all()
        if not is_long and self._words < FEWEST_WORDS:
            return False
        if (is_long or self._non_stock_count >= FEWEST_IN_OPENING) and _is_phrase_in(self._letters, record):
            return True
        return is_distinctive and _is_phrase_in(self._core, record)

    def _is_partly_in(self, record: CandidateRecord) -> bool:
        quoted = self._quoted(record)
        length, own = int((quoted & ~self._common).sum()), int((quoted & self._own).sum())
        if self._is_related_in(quoted):
            return True
        if own >= self._match_length / 5 and any(
            len(each) >= self._match_length and each in self._letters for each in record.prompts
        ):
            return True
        if 2 * (quoted & self._code).sum() > quoted.sum():
            return self._reference_is_in(record)
        # In a foreign language, a short opening or closing may well be a stock phrase.
        if (quoted[0] or quoted[-1]) and length < 2 * self._match_length and self._is_foreign(quoted):
            return length >= 0.9 * len(quoted) or any(map(str.isdigit, spelled(self._codes[quoted])))
        return self._weight(quoted) >= min(max(self._match_length * 0.3, length / 5), self._match_length)

    def _reference_is_in(self, record: CandidateRecord) -> bool:
        """Whether the record quotes this item, judged as a solution or other reference text.

        Unrelated solutions and programs share whole lines, so the quote must be long, or a large part of the
        item.
        """
        # So short a reference is an item only if `match` names its column.
        if len(self._letters) < self._match_length:
            return self._own_count >= FEWEST_ANYWHERE and _is_phrase_in(self._letters, record)
        quoted = self._quoted(record)
        weight = self._weight(quoted)
        if self._is_related_in(quoted) or weight >= 4 * self._match_length:
            return True
        if self._core in record.letters and weight >= max(self._match_length / 4, len(self._core) / 5):
            return True
        return weight >= max(0.8 * self._match_length, 0.4 * self._weight(np.ones_like(quoted)))

    def _weight(self, quoted: Marks) -> float:
        """The strength of a quote as evidence: the number of own letters in it.

        If the quote includes a cue word, letters in an instruction, such as "You are a cardiologist", count
        only a quarter.
        """
        own = quoted & self._own
        return float(own.sum() - 0.75 * quoted[self._cues].any() * (own & self._instructing).sum())

    def _is_related_in(self, quoted: Marks) -> bool:
        """Whether most of the item is quoted, although a few related items have that text too."""
        rare = int((quoted & self._rare & ~self._own & ~self._instructing).sum())
        return (
            rare >= self._match_length
            and 2 * rare >= self._rare.sum()
            and quoted.sum() >= 2 * self._match_length
        )

    def _quoted(self, record: CandidateRecord) -> Marks:
        """Flag the item's letters that are in a phrase which the record has too.

        No letter is flagged unless some shared run is long enough for a match.
        """
        if min(len(self._codes), len(record.letters)) < self._match_length:
            return np.zeros(len(self._codes), np.bool_)
        phrases = RollingHash(self._codes).everywhere(PHRASE)
        found = record.phrases.take(record.phrases.searchsorted(phrases), mode="clip") == phrases
        in_a_row = self._match_length - PHRASE + 1
        return _spread(found & (_window_sums(found, in_a_row) == in_a_row).any(), len(self._codes))


def targets_of(items: Sequence[EvaluationItem]) -> dict[int, Target]:
    """Build a `Target` for each item, keyed by its position. Empty and repeated items are left out."""
    letters = letters_of([item.text for item in items])
    codes = np.split(letters.values, letters.offsets[1:-1])
    chats: dict[int, list[str]] = defaultdict(list)
    for item, each in zip(items, codes, strict=True):
        if item.kind != ItemKind.REFERENCE and len(each):
            chats[item.record].append(spelled(each))

    # Evaluation records that ask the same thing count as one question, such as a problem that is listed once
    # for each of its solutions.
    choices = {item.record: item.choices for item in items if item.choices}
    numbers: dict[object, int] = {}
    questions = []
    for item in items:
        asked = next((each for each in chats[item.record] if len(each) >= PHRASE), None)
        question = (asked, choices.get(item.record)) if asked else item.record
        questions.append(numbers.setdefault(question, len(numbers)))
    in_file = Counter(file for file, _ in {(a.file, b) for a, b in zip(items, questions, strict=True)})
    fewest = min(SHARED_BY, max(2, len(numbers)))

    targets, seen = {}, set()
    for n, (item, sharers) in enumerate(zip(items, _sharers(codes, questions), strict=True)):
        chat = chats[item.record]
        key = (item.text, item.letters, item.kind, item.choices, item.kind == ItemKind.PROMPT and tuple(chat))
        if len(codes[n]) and key not in seen:
            seen.add(key)
            most_related = max(fewest - 1, min(MOST_RELATED, MOST_RELATED_SHARE * in_file[item.file]))
            targets[n] = Target(item, codes[n], sharers, most_related, chat)
    return targets


def _sharers(codes: list[Codes], questions: list[int]) -> list[Ints]:
    """For each phrase of each item, the number of questions that have the phrase."""
    phrases = [RollingHash(each).everywhere(PHRASE) for each in codes]
    counts = np.array(list(map(len, phrases)), np.int64)
    hashes, owners = np.concatenate(phrases), np.repeat(np.array(questions, np.int32), counts)
    order = np.lexsort((owners, hashes))
    hashes, owners = hashes[order], owners[order]
    is_first = np.diff(hashes, prepend=~hashes[:1]) != 0
    numbers = np.cumsum(is_first) - 1
    sharers = np.empty(len(order), np.int64)
    sharers[order] = np.bincount(numbers[is_first | (np.diff(owners, prepend=-1) != 0)])[numbers]
    return np.split(sharers, offsets_of(counts)[1:-1])


def _letters_in(texts: Sequence[str]) -> list[str]:
    if not texts:
        return []
    letters = letters_of(texts)
    return [spelled(letters.values[a:b]) for a, b in pairwise(letters.offsets) if a < b]


def _is_phrase_in(letters: str, record: CandidateRecord) -> bool:
    return len(letters) >= PHRASE and letters in record.letters


def _window_sums(marks: Marks, size: int) -> Ints:
    """The number of flagged letters in each sliding window of this size."""
    sums = offsets_of(marks.astype(np.int64))
    return sums[size:] - sums[:-size]


def _spread(phrases: Marks, letters: int) -> Marks:
    """Turn a flag for each phrase into a flag for each letter, set if a flagged phrase covers the letter."""
    if not phrases.any():
        return np.zeros(letters, np.bool_)
    padding = np.zeros(PHRASE - 1, np.bool_)
    return _window_sums(np.concatenate([padding, phrases, padding]), PHRASE) > 0
