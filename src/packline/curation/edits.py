"""Decide whether two similar records are copies with small edits, or ask or answer different things.

Two questions about one long passage are as similar as a document and its corrected copy. The two cases differ
in where the changed words are, so similar records are compared turn by turn. When in doubt, two records are
not copies, because keeping a duplicate costs less than losing a distinct record.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import count, takewhile
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.curation.content import Content
from packline.curation.letters import Spelling
from packline.model.values.arrays import Ints

# In a reply with fewer letters than this, every word matters.
SHORT_REPLY = 100
# If two similar prompts get the same reply of this many letters, they probably ask the same thing.
LONG_REPLY = 250
# Replacing this many words in one place is a rewording, not a small edit.
REWORDED = 3
QUESTION_LENGTH = 200  # the most characters that a question is assumed to have

_LABEL = r"\w{1,20}(?: \w{1,20})?\*{0,2}[:：]"  # as in "Question:"
# A paragraph is one line, or several lines that were only wrapped to fit a page.
_PARAGRAPH = re.compile(rf"(?:(?! ?{_LABEL}).{{50,120}}[\w,;]\r?\n(?!\s|{_LABEL}|.{{125}}))*.+")
_QUESTION_MARK = re.compile(r"[?؟](?![”’])")  # a closing quote after the mark means dialogue in a story
_LABEL_IN_LINE = re.compile(rf"(?:[.?!] |。){_LABEL}")
_QUESTION_IN_TEXT = re.compile(r"[?？؟](?=[ \t]*(?:[\r\n<]|$)|\s+" + _LABEL + ")")
_TASK_IN_TEXT = re.compile(r"\n[#* ]*(?:q|question|instruction|input|user|human|问题?)\**[:：]\s*(.+)", re.I)


class _Outline(NamedTuple):
    """The parts of a record that are compared. A system prompt or a plain text does not count as a turn."""

    roles: list[str]  # the role of each turn
    texts: list[str]
    questions: str  # the questions found in the system prompt or the plain text, one per line
    images: str


class _Change(NamedTuple):
    """One place where two texts differ: its span in each text's words, and the words dropped and added."""

    one: slice
    other: slice
    dropped: set[str]
    added: set[str]

    @property
    def is_rewording(self) -> bool:
        return bool(self.dropped and self.added) and max(len(self.dropped), len(self.added)) >= REWORDED

    @property
    def is_of_numbers(self) -> bool:
        return all(any(word[0].isdigit() for word in side) for side in (self.dropped, self.added))


class _Turn(Spelling):
    @cached_property
    def vocabulary(self) -> set[str]:
        return set(self.words)

    @cached_property
    def _may_ask(self) -> NDArray[np.bool_]:
        """For each word, whether its position suggests a prompt's question or input, and not a passage."""
        text, marks = self.text, np.zeros(len(self.text), np.bool_)
        marks[-QUESTION_LENGTH:] = True
        marks[:QUESTION_LENGTH] |= not _QUESTION_MARK.search(text[-QUESTION_LENGTH:])
        for paragraph in _PARAGRAPH.finditer(text):
            start, stop = paragraph.span()
            if stop - start <= QUESTION_LENGTH:
                marks[start:stop] = True
            for mark in _QUESTION_MARK.finditer(text, start, stop):
                marks[max(start, mark.end() - QUESTION_LENGTH) : mark.end()] = True
            for label in _LABEL_IN_LINE.finditer(text, start, stop):
                marks[label.start() : min(stop, label.end() + QUESTION_LENGTH)] = True
        return marks[self.starts]

    def may_ask(self, words: slice) -> bool:
        return bool(self._may_ask[words].any())


def outlines(contents: Sequence[Content]) -> pa.LargeBinaryArray:
    """Serialize the parts of each record that `are_copies` compares."""
    return pa.array([msgspec.msgpack.encode(_outline(each)) for each in contents], pa.large_binary())


def _outline(content: Content) -> _Outline:
    roles, texts, questions = [], [], list[str]()
    for role, text in zip(content.roles, content.texts, strict=True):
        if role in ("", "system", "developer"):
            questions += _questions_in(text)
        else:
            roles.append(role)
            texts.append(text)
    return _Outline(roles, texts, "\n".join(questions), "".join(content.images))


def _questions_in(text: str) -> Iterator[str]:
    """Yield the text after labels like "Question:", and questions that end a line or precede a label."""
    yield from (task[:QUESTION_LENGTH] for task in _TASK_IN_TEXT.findall("\n" + text))
    if "?" in text or "？" in text or "؟" in text:
        for mark in _QUESTION_IN_TEXT.finditer(text):
            before = text[max(0, mark.start() - QUESTION_LENGTH) : mark.start()]
            yield re.split(r"\n|[。！？]|(?<=\w{4})[.!?] ", before)[-1]  # "Mr." does not end a sentence


def are_copies(records: pa.LargeBinaryArray, pairs: Ints, threshold: float) -> NDArray[np.bool_]:
    """For each pair of similar records, whether the two are copies.

    `records` comes from `outlines`. Each row of `pairs` holds two positions in `records`.
    """
    judge, decode = _Judge(threshold), msgspec.msgpack.Decoder(_Outline).decode
    outline = lru_cache(maxsize=256)(lambda position: decode(records[position].as_py()))
    verdicts = (judge.is_copy(outline(one), outline(other)) for one, other in pairs.tolist())
    return np.fromiter(verdicts, np.bool_, len(pairs))


class _Judge:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._turn = lru_cache(maxsize=128)(_Turn)  # cached, since one record may be in many pairs

    def is_copy(self, one: _Outline, other: _Outline) -> bool:
        if (one.roles, one.images) != (other.roles, other.images):
            return False
        # Different line breaks can hide a question, so a question found in only one record is ignored.
        if any(each.dropped and each.added for each in self._changes(one.questions, other.questions)):
            return False
        # In a long chat, equal replies are weaker evidence of equal prompts: the reply may be a refusal that
        # fits any question. So the longer the chat, the longer the reply must be.
        convincing_length = max(SHORT_REPLY, min(LONG_REPLY, sum(map(len, one.texts)) // 6))
        reply, edits = "", list[_Change]()
        for role, a, b in zip(*map(reversed, (one.roles, one.texts, other.texts)), strict=True):
            if role == "assistant":
                reply = a
                edits = self._changes(a, b, a != b and self._turn(a).letters >= SHORT_REPLY)
                if edits and not self._is_same_reply(self._turn(a), self._turn(b), edits):
                    return False
            elif a != b:
                is_long = self._turn(reply).letters >= convincing_length
                changes = self._changes(a, b, is_long)
                if not _is_same_prompt(self._turn(a), self._turn(b), changes, is_long, edits):
                    return False
        return True

    def _changes(self, one: str, other: str, allow_replaced: bool = False) -> list[_Change]:
        return [] if one == other else list(_changes(self._turn(one), self._turn(other), allow_replaced))

    def _is_same_reply(self, one: _Turn, other: _Turn, changes: list[_Change]) -> bool:
        fewer, more = sorted([one.words, other.words], key=len)
        if max(one.letters, other.letters) < SHORT_REPLY:  # as in "Yes" and "Yes, sir"
            return 0 < len(fewer) == len(more) - 1 and more[:-1] == fewer
        changed = sum(max(len(one.words[each.one]), len(other.words[each.other])) for each in changes)
        return 1 - changed / len(more) >= self._threshold


def _is_same_prompt(
    one: _Turn, other: _Turn, changes: list[_Change], is_long: bool, edits: list[_Change]
) -> bool:
    """Whether two prompts ask the same thing, despite the `changes` between them.

    `is_long` says whether the reply is long, and `edits` are the changes between the two replies. The prompts
    differ if any one change shows at least two of these signs:

        1. The change is where a question usually stands.
        2. The change is a rewording.
        3. The replies don't prove that the same thing was asked: they are short, or reworded, or their
           edits mirror the change.
    """
    is_convincing = is_long and not any(edit.is_rewording for edit in edits)
    dropped = {word for edit in edits for word in edit.dropped}
    added = {word for edit in edits for word in edit.added}
    has_other_numbers = any(edit.is_of_numbers for edit in edits)
    for change in changes:
        is_echoed = change.dropped & dropped or change.added & added
        is_unproven = not is_convincing or bool(is_echoed) or (has_other_numbers and change.is_of_numbers)
        signs = is_unproven + change.is_rewording
        if signs == 2 or (signs and (one.may_ask(change.one) or other.may_ask(change.other))):
            return False
    return True


def _changes(one: _Turn, other: _Turn, allow_replaced: bool) -> Iterator[_Change]:
    """Yield each place where the words of two turns differ by more than typos."""
    for here, there in _differences(one.words, other.words):
        old, new = one.words[here], other.words[there]
        if len(old) == len(new):
            # Where a passage has both "Maria" and "Marta", neither is a typo.
            pairs = [
                (a, b)
                for a, b in zip(old, new, strict=True)
                if a != b
                and (not _is_typo(a, b, allow_replaced) or (a in other.vocabulary and b in one.vocabulary))
            ]
            if pairs:
                yield _Change(here, there, {a for a, _ in pairs}, {b for _, b in pairs})
        elif "".join(old) != "".join(new) or any(map(str.isdigit, old + new)):  # "1.5" is not "15"
            yield _Change(here, there, set(old) - set(new), set(new) - set(old))


def _differences(one: list[str], other: list[str]) -> Iterator[tuple[slice, slice]]:
    """Yield each span where two word lists differ, as a slice of each list.

    A span ends at the nearest three consecutive words that both lists have. Unlike difflib, this takes linear
    time.
    """
    here = there = 0
    while True:
        while here < len(one) and there < len(other) and one[here] == other[there]:
            here, there = here + 1, there + 1
        if here == len(one) and there == len(other):
            return
        in_one: dict[tuple[str, ...], int] = {}
        in_other: dict[tuple[str, ...], int] = {}
        for step in count():
            a, b = tuple(one[here + step : here + step + 3]), tuple(other[there + step : there + step + 3])
            in_one.setdefault(a, here + step)
            in_other.setdefault(b, there + step)
            if a in in_other or b in in_one:
                break
        common = a if a in in_other else b
        yield slice(here, in_one[common]), slice(there, in_other[common])
        here, there = in_one[common], in_other[common]


def _is_typo(one: str, other: str, allow_replaced: bool) -> bool:
    """Whether two words differ by a typo: two letters swapped, or one letter added or dropped.

    A changed digit is never a typo. A replaced letter is a typo only with `allow_replaced`, since it often
    makes another word, as in "nitrate" and "nitrite". Callers allow it where the reply is long.
    """
    length = max(len(one), len(other))
    for _ in range(2):  # strip the common prefix, then reverse both words and strip the common suffix
        same = sum(1 for _ in takewhile(bool, map(str.__eq__, one, other)))
        one, other = one[same:][::-1], other[same:][::-1]
    if not (one + other).isalpha():
        return False
    if len(one) == 2 and one == other[::-1]:
        return length >= 3
    if one and other and not allow_replaced:
        return False
    return len(one) <= 1 and len(other) <= 1 and length >= 3 + len(one + other)
