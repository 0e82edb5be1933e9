"""Judge whether a record quotes an evaluation item, or only has a stock phrase in common with it.

What counts is an item's own letters: those that are neither stock words nor in a phrase of other items too.

    Answer with one word. Which of the following is the capital of Peru?
    .....................                                                 in other items too
                          .............................         ..        stock words
                                                        ^^^^^^^    ^^^^   its own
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
from packline.curation.letters import Hashes, Runs, Spelling, letters_of, spelled
from packline.curation.stock import code_letters, sentences_of, stock_letters
from packline.model.arrays import Ints, offsets_of

Codes = NDArray[np.uint32]
Marks = NDArray[np.bool_]  # one for each letter

# A phrase is a run of this many letters. A shorter item, such as "42", turns up anywhere, so it only matches
# a prompt that is nothing else.
PHRASE = 20
SHARED_BY = 3  # questions. A phrase in so many is not one item's own
# Up to this many questions, and this share of a file, may be about one passage, or be variants of one
# question. What more have in common is an instruction.
MOST_RELATED, MOST_RELATED_SHARE = 20, 0.2

# The fewest telling letters that identify a whole question: one that opens a chat, one that has lost its
# choices or its instruction, and one that may turn up in any chat, such as a follow-up.
FEWEST_IN_OPENING, FEWEST_IN_BARE, FEWEST_ANYWHERE = 4, 8, 17
FEWEST_WORDS = 4  # a shorter prompt, such as "Artificial intelligence", is a topic that any text may name
LONGEST_STEM = 150  # letters of a multiple-choice question that may be asked with other choices too

_CHOICE_LABEL = re.compile(r"(?:^|[\s(（])[A-Da-d1-4\u0410-\u0413\u0430-\u0433][.):）．、]")


class Kind(IntEnum):
    PROMPT = 0
    FOLLOW_UP = 1  # a later user turn of a chat
    REFERENCE = 2  # a solution, a reply, a passage or a list of choices


class Wanted(NamedTuple):
    text: str
    letters: int = 50  # in a row, that make a match
    kind: Kind = Kind.PROMPT
    choices: tuple[str, ...] = ()
    record: int = 0  # the same for all the items of one evaluation record
    file: int = 0


class Record:
    """A record that may quote an item. `offsets` part the letters of its tools and of each turn."""

    def __init__(self, content: Content, codes: Codes, offsets: Ints) -> None:
        self._content, self._codes = content, codes
        self.letters = spelled(codes)
        turns = zip(content.roles, pairwise(offsets[1:].tolist()), strict=True)
        self.prompts = [self.letters[a:b] for role, (a, b) in turns if role in PROMPT_ROLES and a < b]

    @cached_property
    def phrases(self) -> Hashes:
        return np.sort(Runs(self._codes).everywhere(PHRASE))

    @cached_property
    def lists_choices(self) -> bool:
        return len(_CHOICE_LABEL.findall(self._content.prompt)) >= 2

    @cached_property
    def _words(self) -> set[str]:
        return set(Spelling(self._content.body).words)

    def has(self, choice: str) -> bool:
        return choice in self.letters and (len(choice) > 1 or choice in self._words)


class Target:
    """An item, with all that is known of its letters."""

    def __init__(
        self, item: Wanted, codes: Codes, sharers: Ints, most_related: float, chat: list[str]
    ) -> None:
        """`sharers` is how many questions have each of its phrases. `chat` has its record's prompts."""
        self._size, self._kind, self._codes, self._chat = item.letters, item.kind, codes, chat
        self._letters, self._choices = spelled(codes), _letters_in(item.choices)
        spelling = Spelling(item.text)
        self._common = _spread(sharers > most_related, len(codes))
        self._plain = ~stock_letters(spelling)
        self._code, self._words = code_letters(spelling), len(spelling.words)
        self._rare = self._plain & ~self._common
        self._own = self._rare & ~_spread(sharers >= SHARED_BY, len(codes))

        # The core is the item without the sentences of instruction before and after it.
        edges, self._instructing, self._cues = sentences_of(spelling)
        rare = np.flatnonzero(self._rare)
        start, stop = (edges[edges <= rare[0]][-1], edges[edges > rare[-1]][0]) if len(rare) else (0, 0)
        self._core = self._letters[start:stop]
        self._telling, self._own_count = int(self._plain.sum()), int(self._own.sum())

        # Any whole quote has this phrase, which as few other texts as possible have.
        first, last = (start, stop - PHRASE) if stop - start >= PHRASE else (0, len(codes) - PHRASE)
        rarity = (sharers * (PHRASE + 1) - _sums(self._plain, PHRASE))[first : max(0, last + 1)]
        self._anchor = first + int(rarity.argmin()) if len(rarity) else None

    def clues(self) -> dict[int, Hashes]:
        """Hashes of runs of letters, by their size. A quote has one of these, or is one of `turn_clues`."""
        if self._anchor is None:
            return {}
        runs = Runs(self._codes)
        clues = {PHRASE: runs.at(np.array([self._anchor]), PHRASE)}
        starts = np.flatnonzero(_sums(self._rare, self._size) >= self._size / 5)
        if len(starts):
            both = [runs.at(starts, self._size), clues.get(self._size, np.zeros(0, np.uint64))]
            clues[self._size] = np.unique(np.concatenate(both))
        return clues

    def turn_clues(self) -> Hashes:
        """Hashes of the prompts that may be a quote although they are short."""
        texts = [each for each in dict.fromkeys([self._letters, self._core]) if 0 < len(each) < PHRASE]
        letters = [np.frombuffer(each.encode("utf-32-le", "surrogatepass"), np.uint32) for each in texts]
        return np.array([Runs(each).everywhere(len(each))[0] for each in letters], np.uint64)

    def is_quoted_by(self, record: Record) -> bool:
        if self._kind == Kind.REFERENCE:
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
        """With hardly a stock word, they are likely in a language whose stock words are not listed."""
        return bool(self._plain[letters].mean() > 0.9)

    def _choices_are_in(self, record: Record) -> bool:
        """In any order and with any labels. Short choices turn up by chance, so it takes all of those."""
        if sum(map(len, self._choices)) < self._size:
            return all(map(record.has, self._choices))
        return 2 * sum(len(each) for each in self._choices if record.has(each)) > sum(map(len, self._choices))

    def _is_whole_in(self, record: Record) -> bool:
        if record.prompts == self._chat:
            return True
        is_telling = self._own_count >= FEWEST_ANYWHERE
        if self._kind == Kind.FOLLOW_UP:
            is_long = len(self._core) >= self._size
            return is_telling and self._core in (record.letters if is_long else record.prompts)
        if self._telling > 0 and self._letters in record.prompts:
            return True
        if self._own_count >= FEWEST_IN_BARE and self._core in record.prompts:
            return True
        is_long = len(self._letters) >= self._size and not self._instructing.all()
        if not is_long and self._words < FEWEST_WORDS:
            return False
        if (is_long or self._telling >= FEWEST_IN_OPENING) and _is_phrase_in(self._letters, record):
            return True
        return is_telling and _is_phrase_in(self._core, record)

    def _is_partly_in(self, record: Record) -> bool:
        quoted = self._quoted(record)
        length, own = int((quoted & ~self._common).sum()), int((quoted & self._own).sum())
        if self._is_related_in(quoted):
            return True
        if own >= self._size / 5 and any(
            len(each) >= self._size and each in self._letters for each in record.prompts
        ):
            return True
        if 2 * (quoted & self._code).sum() > quoted.sum():
            return self._reference_is_in(record)
        # In a foreign language, a short opening or closing may well be a stock phrase.
        if (quoted[0] or quoted[-1]) and length < 2 * self._size and self._is_foreign(quoted):
            return length >= 0.9 * len(quoted) or any(map(str.isdigit, spelled(self._codes[quoted])))
        return self._weight(quoted) >= min(max(self._size * 0.3, length / 5), self._size)

    def _reference_is_in(self, record: Record) -> bool:
        """Unrelated solutions and programs share whole lines, so it takes a large part or a long one."""
        if len(self._letters) < self._size:  # `match` names its column
            return self._own_count >= FEWEST_ANYWHERE and _is_phrase_in(self._letters, record)
        quoted = self._quoted(record)
        weight = self._weight(quoted)
        if self._is_related_in(quoted) or weight >= 4 * self._size:
            return True
        if self._core in record.letters and weight >= max(self._size / 4, len(self._core) / 5):
            return True
        return weight >= max(0.8 * self._size, 0.4 * self._weight(np.ones_like(quoted)))

    def _weight(self, quoted: Marks) -> float:
        """Own letters count for little in an instruction, such as "You are a cardiologist"."""
        own = quoted & self._own
        return float(own.sum() - 0.75 * quoted[self._cues].any() * (own & self._instructing).sum())

    def _is_related_in(self, quoted: Marks) -> bool:
        """Whether most of the item is quoted, although a few related items have that text too."""
        rare = int((quoted & self._rare & ~self._own & ~self._instructing).sum())
        return rare >= self._size and 2 * rare >= self._rare.sum() and quoted.sum() >= 2 * self._size

    def _quoted(self, record: Record) -> Marks:
        """The letters that are in a phrase of the record too. None, if no run is long enough for a match."""
        if min(len(self._codes), len(record.letters)) < self._size:
            return np.zeros(len(self._codes), np.bool_)
        phrases = Runs(self._codes).everywhere(PHRASE)
        found = record.phrases.take(record.phrases.searchsorted(phrases), mode="clip") == phrases
        in_a_row = self._size - PHRASE + 1
        return _spread(found & (_sums(found, in_a_row) == in_a_row).any(), len(self._codes))


def targets_of(items: Sequence[Wanted]) -> dict[int, Target]:
    """By their positions among the items. One that repeats another is left out."""
    letters = letters_of([item.text for item in items])
    codes = np.split(letters.values, letters.offsets[1:-1])
    chats: dict[int, list[str]] = defaultdict(list)
    for item, each in zip(items, codes, strict=True):
        if item.kind != Kind.REFERENCE and len(each):
            chats[item.record].append(spelled(each))

    # Records that ask the same are one question, such as a problem with each of its solutions.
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
        key = (item.text, item.letters, item.kind, item.choices, item.kind == Kind.PROMPT and tuple(chat))
        if len(codes[n]) and key not in seen:
            seen.add(key)
            most_related = max(fewest - 1, min(MOST_RELATED, MOST_RELATED_SHARE * in_file[item.file]))
            targets[n] = Target(item, codes[n], sharers, most_related, chat)
    return targets


def _sharers(codes: list[Codes], questions: list[int]) -> list[Ints]:
    """For each phrase of each item, how many questions have it."""
    phrases = [Runs(each).everywhere(PHRASE) for each in codes]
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


def _is_phrase_in(letters: str, record: Record) -> bool:
    return len(letters) >= PHRASE and letters in record.letters


def _sums(marks: Marks, size: int) -> Ints:
    """How many are marked in each run of this size."""
    sums = offsets_of(marks.astype(np.int64))
    return sums[size:] - sums[:-size]


def _spread(phrases: Marks, letters: int) -> Marks:
    """From marks for the phrases that start at each letter, the letters that are in a marked phrase."""
    if not phrases.any():
        return np.zeros(letters, np.bool_)
    padding = np.zeros(PHRASE - 1, np.bool_)
    return _sums(np.concatenate([padding, phrases, padding]), PHRASE) > 0
