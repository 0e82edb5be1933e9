"""Tell a copy with small edits from a record that shares most of its words, but asks or answers otherwise.

Two questions on one long passage are as similar as a document and its corrected copy. What tells the two
cases apart is where the words differ, so similar records are compared turn by turn. A doubtful pair is no
copy: to keep a copy costs less than to lose a record.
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
from packline.model.arrays import Ints

SHORT_REPLY = 100  # letters. Every word of a shorter reply counts
LONG_REPLY = 250  # letters. Two prompts with the same reply of this length ask the same
REWORDED = 3  # words. To replace so many in one place is no small edit
QUESTION_LENGTH = 200  # characters, at most

_LABEL = r"\w{1,20}(?: \w{1,20})?\*{0,2}[:：]"  # as in "Question:"
# A line, or several if they were only broken to fit a page.
_PARAGRAPH = re.compile(rf"(?:(?! ?{_LABEL}).{{50,120}}[\w,;]\r?\n(?!\s|{_LABEL}|.{{125}}))*.+")
_QUESTION_MARK = re.compile(r"[?؟](?![”’])")  # but for speech in a story
_LABEL_IN_LINE = re.compile(rf"(?:[.?!] |。){_LABEL}")
_QUESTION_IN_TEXT = re.compile(r"[?？؟](?=[ \t]*(?:[\r\n<]|$)|\s+" + _LABEL + ")")
_TASK_IN_TEXT = re.compile(r"\n[#* ]*(?:q|question|instruction|input|user|human|问题?)\**[:：]\s*(.+)", re.I)


class _Outline(NamedTuple):
    roles: list[str]  # of the turns, which are all but the system prompt and a plain text
    texts: list[str]
    questions: str  # in the system prompt or the plain text


class _Change(NamedTuple):
    """The words that stand in one place of two texts."""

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
        """For each word, whether it stands where a prompt's question or input does, and no passage would."""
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
    """What `are_copies` needs of each record."""
    return pa.array([msgspec.msgpack.encode(_outline(each)) for each in contents], pa.large_binary())


def _outline(content: Content) -> _Outline:
    roles, texts, questions = [], [], list[str]()
    for role, text in zip(content.roles, content.texts, strict=True):
        if role in ("", "system", "developer"):
            questions += _questions_in(text)
        else:
            roles.append(role)
            texts.append(text)
    return _Outline(roles, texts, "\n".join(questions))


def _questions_in(text: str) -> Iterator[str]:
    """What follows a label such as "Question:", and each question that ends a line or precedes a label."""
    yield from (task[:QUESTION_LENGTH] for task in _TASK_IN_TEXT.findall("\n" + text))
    if "?" in text or "？" in text or "؟" in text:
        for mark in _QUESTION_IN_TEXT.finditer(text):
            before = text[max(0, mark.start() - QUESTION_LENGTH) : mark.start()]
            yield re.split(r"\n|[。！？]|(?<=\w{4})[.!?] ", before)[-1]  # "Mr." ends no sentence


def are_copies(records: pa.LargeBinaryArray, pairs: Ints, threshold: float) -> NDArray[np.bool_]:
    """Each row of `pairs` has the positions of two similar records among these outlines."""
    judge, decode = _Judge(threshold), msgspec.msgpack.Decoder(_Outline).decode
    outline = lru_cache(maxsize=256)(lambda position: decode(records[position].as_py()))
    verdicts = (judge.is_copy(outline(one), outline(other)) for one, other in pairs.tolist())
    return np.fromiter(verdicts, np.bool_, len(pairs))


class _Judge:
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._turn = lru_cache(maxsize=128)(_Turn)  # a leader is in many pairs

    def is_copy(self, one: _Outline, other: _Outline) -> bool:
        if one.roles != other.roles:
            return False
        # Other line breaks can hide a question, so one that only one side has does not count.
        if any(each.dropped and each.added for each in self._changes(one.questions, other.questions)):
            return False
        # A reply proves less in a long chat, where the same reply may be a refusal of any question.
        telling = max(SHORT_REPLY, min(LONG_REPLY, sum(map(len, one.texts)) // 6))
        reply, edits = "", list[_Change]()
        for role, a, b in zip(*map(reversed, (one.roles, one.texts, other.texts)), strict=True):
            if role == "assistant":
                reply = a
                edits = self._changes(a, b, a != b and self._turn(a).letters >= SHORT_REPLY)
                if edits and not self._is_same_reply(self._turn(a), self._turn(b), edits):
                    return False
            elif a != b:
                is_long = self._turn(reply).letters >= telling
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
    """Each change may have one of three signs of another question, but not two.

    The change is where a question stands. It is a rewording. The reply is no proof that the same was asked:
    not `is_long`, or its `edits` go along with the change.
    """
    is_telling = is_long and not any(edit.is_rewording for edit in edits)
    dropped = {word for edit in edits for word in edit.dropped}
    added = {word for edit in edits for word in edit.added}
    has_other_numbers = any(edit.is_of_numbers for edit in edits)
    for change in changes:
        is_echoed = change.dropped & dropped or change.added & added
        is_unproven = not is_telling or bool(is_echoed) or (has_other_numbers and change.is_of_numbers)
        signs = is_unproven + change.is_rewording
        if signs == 2 or (signs and (one.may_ask(change.one) or other.may_ask(change.other))):
            return False
    return True


def _changes(one: _Turn, other: _Turn, allow_replaced: bool) -> Iterator[_Change]:
    """Where the words differ by more than typos."""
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
    """Each ends at the nearest three words that both lists have. Unlike difflib, this takes linear time."""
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
    """Two letters swapped, or one added or dropped. A changed digit is never a typo.

    A replaced letter is a typo only with `allow_replaced`, since it often makes another word, as in "nitrate"
    and "nitrite". Callers allow it where the reply is long.
    """
    length = max(len(one), len(other))
    for _ in range(2):  # without what they start with alike, and then what they end with
        same = sum(1 for _ in takewhile(bool, map(str.__eq__, one, other)))
        one, other = one[same:][::-1], other[same:][::-1]
    if not (one + other).isalpha():
        return False
    if len(one) == 2 and one == other[::-1]:
        return length >= 3
    if one and other and not allow_replaced:
        return False
    return len(one) <= 1 and len(other) <= 1 and length >= 3 + len(one + other)
