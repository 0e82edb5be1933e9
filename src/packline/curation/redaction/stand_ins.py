"""Give each value in a record its stand-in, and put the stand-ins in place."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from packline.curation.redaction.json_text import plain, replace_spans

# A replacement can uncover a value that was joined to the replaced one, so changed text is searched again.
ROUNDS = 4
STAND_IN = r"<(?:EMAIL|PHONE|CARD|IBAN|IP|SECRET)_[0-9]+>"

_TAKEN = re.compile(r"(?:<|u003[cC])([A-Z]{2,6}_[0-9]+)")
_WORD_START = re.compile(r"(?<![A-Za-z0-9])\S")
_JOINED = re.compile(r"[A-Za-z0-9]{2}|[0-9]\.[0-9]")
_LONGEST = 2000  # only a private key is longer, and it needs no context
_OPENING = 4  # a secret is looked up by this many of its first characters, and none is shorter


class Found(NamedTuple):
    start: int
    end: int
    value: str  # the same for every spelling of one value
    is_sure: bool = True  # if not, it is replaced only in a record that has a sure find of the same value
    country: int = 0  # a phone number's calling code, if it is written out


class Rule(NamedTuple):
    """A way to find values of one kind in `plain` text.

    `hint` is an RE2 pattern that matches every text in which `find` finds something. It must also match when
    the text's line breaks and tabs are still escaped.
    """

    kind: str
    hint: str
    find: Callable[[str], Iterable[Found]]
    # Gets a text that `hint` matches and the record's next text, and finds values in the second.
    find_in_answer: Callable[[str, str], Iterable[Found]] | None = None


class StandIns:
    """The stand-ins of one record."""

    def __init__(self) -> None:
        self.counts = Counter[str]()  # of distinct values, by kind
        self._names: dict[tuple[str, str, int], str] = {}
        self._last: dict[str, int] = {}  # the last number given out, by kind
        self._countries: dict[str, int] = {}

    def redact(
        self, texts: Sequence[str], rules: Mapping[int, Sequence[Rule]], is_json: Sequence[bool]
    ) -> dict[int, str]:
        """Redact a record's texts, given in reading order. Returns the changed texts by position.

        `rules` has the rules that are worth running on each text.
        """
        finds: dict[int, list[tuple[str, Found]]] = defaultdict(list)
        for index, chosen in rules.items():
            text = plain(texts[index])
            for rule in chosen:
                finds[index] += ((rule.kind, found) for found in rule.find(text))
                if rule.find_in_answer and index + 1 < len(texts):
                    answers = rule.find_in_answer(text, plain(texts[index + 1]))
                    finds[index + 1] += ((rule.kind, found) for found in answers)
        sure = {(kind, found.value) for each in finds.values() for kind, found in each if found.is_sure}
        if not sure:
            return {}
        if secrets := {value for kind, value in sure if kind == "secret" and len(value) <= _LONGEST}:
            for index, found in _recurrences(texts, secrets):
                finds[index].append(("secret", found))

        taken, changed = set(_TAKEN.findall("".join(texts))), {}
        for index in sorted(finds):
            known = [(kind, found) for kind, found in finds[index] if (kind, found.value) in sure]
            spans = [(found.start, end, self._name(kind, found, taken)) for kind, found, end in _apart(known)]
            if spans:
                changed[index] = replace_spans(texts[index], spans, is_json[index])
        return changed

    def _name(self, kind: str, found: Found, taken: set[str]) -> str:
        # A phone number without a calling code belongs to the first country that it is seen with.
        is_abroad = found.country and self._countries.setdefault(found.value, found.country) != found.country
        key = kind, found.value, found.country if is_abroad else 0
        if key not in self._names:
            number = self._last.get(kind, 0) + 1
            while f"{kind.upper()}_{number}" in taken:
                number += 1
            self._names[key], self._last[kind] = f"<{kind.upper()}_{number}>", number
            self.counts[kind] += 1
        return self._names[key]


def _apart(finds: list[tuple[str, Found]]) -> list[tuple[str, Found, int]]:
    """Choose finds that don't overlap, each with an end that also covers the finds that were not chosen."""
    chosen: list[tuple[str, Found, int]] = []
    for kind, found in sorted(finds, key=lambda each: (each[1].start, -each[1].end)):
        if chosen:
            last_kind, last, end = chosen[-1]
            if found.start < last.end:
                chosen[-1] = last_kind, last, max(end, found.end)
                continue
            chosen[-1] = last_kind, last, min(end, found.start)
        chosen.append((kind, found, found.end))
    return chosen


def _recurrences(texts: Sequence[str], secrets: set[str]) -> Iterator[tuple[int, Found]]:
    """Yield each place where one of the secrets stands as a whole word, with the position of its text."""
    lengths: dict[str, set[int]] = {}
    for secret in secrets:
        lengths.setdefault(secret[:_OPENING], set()).add(len(secret))
    for index, text in enumerate(map(plain, texts)):
        for start in _starts(text, lengths):
            for length in lengths.get(text[start : start + _OPENING], ()):
                end = start + length
                if text[start:end] in secrets and not _is_joined(text, start, end) and end <= len(text):
                    yield index, Found(start, end, text[start:end])


def _starts(text: str, openings: Mapping[str, object]) -> Iterator[int]:
    if len(openings) > 100:  # one search for each would take quadratic time
        yield from (word.start() for word in _WORD_START.finditer(text))
        return
    for opening in openings:
        start = -1
        while (start := text.find(opening, start + 1)) >= 0:
            yield start


def _is_joined(text: str, start: int, end: int) -> bool:
    """Whether the span is only a piece of a word or of a decimal number."""
    if (
        text[start:end].isalpha() and "_" in text[start - 1 : start] + text[end : end + 1]
    ):  # a function's name
        return True
    edges = text[max(0, start - 1) : start + 1], text[max(0, start - 2) : start + 1]
    return any(map(_JOINED.fullmatch, (*edges, text[end - 1 : end + 1], text[end - 1 : end + 2])))
