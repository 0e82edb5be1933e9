"""The quality and repetition rules for web pages from the Gopher paper (Rae et al., 2021, appendix A.1).

Where the paper leaves room, these count as datatrove does, so that both keep the same documents.
"""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from typing import Any

import pyarrow as pa

from packline.curation.filters.base import DOCUMENTS, BatchFilter
from packline.curation.filters.messages import document_objections
from packline.curation.filters.web.words import SENTENCE_ENDS, words_of

_STOP_WORDS = frozenset(["the", "be", "to", "of", "and", "that", "have", "with"])
_CONTROLS = "".join(map(chr, [*range(32), *range(127, 160)]))
_PUNCTUATION = (
    string.punctuation + SENTENCE_ENDS + _CONTROLS + "«´»–—’“”„…∶━►、〈〉《》「」【】％（），：；～"
)
# By the number of words in a phrase: the most of a text that its commonest phrase may make up,
_COMMONEST_PHRASE = {2: 0.20, 3: 0.18, 4: 0.16}
# and the most that all repeats of phrases may make up.
_REPEATED_PHRASES = {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.10}


class Gopher(BatchFilter):
    kinds = DOCUMENTS

    def objections(self, examples: pa.RecordBatch, settings: Any) -> dict[int, str]:
        return document_objections(examples, _fault_in)


def _fault_in(text: str) -> str | None:
    words = words_of(text)
    return quality_fault(text, words) or repetition_fault(text, words)


def quality_fault(text: str, tokens: list[str]) -> str | None:
    others = list(filterfalse(str.isalpha, tokens))
    marks = [token for token in others if not token.strip(_PUNCTUATION)]
    if not 50 <= (words := len(tokens) - len(marks)) <= 100_000:
        return f"The text's word count is {words:,}, outside 50 to 100,000."
    if not 3 <= (mean := (len("".join(tokens)) - len("".join(marks))) / words) <= 10:
        return f"The mean word has {mean:.2f} characters, outside 3 to 10."
    for name, count in (("hash signs", text.count("#")), ("ellipses", text.count("...") + text.count("…"))):
        if count / len(tokens) > 0.1:
            return f"The text has {count:,} {name} in {len(tokens):,} words, more than one in ten."
    lines = [line.strip() for line in text.splitlines()]
    if (share := sum(line.startswith(("•", "-")) for line in lines) / len(lines)) > 0.9:
        return f"{share:.1%} of the lines start with a bullet, more than 90%."
    if (share := sum(line.endswith(("...", "…")) for line in lines) / len(lines)) > 0.3:
        return f"{share:.1%} of the lines end with an ellipsis, more than 30%."
    with_letter = len(tokens) - len(others) + sum(any(map(str.isalpha, token)) for token in others)
    if (share := with_letter / len(tokens)) < 0.8:
        return f"{share:.1%} of the words and punctuation marks have a letter, less than 80%."
    if (count := len(_STOP_WORDS.intersection(tokens))) < 2:
        return f"The text has {count} of the 8 common English words that are looked for, fewer than 2."
    return None


def repetition_fault(text: str, tokens: list[str]) -> str | None:
    if not text:
        return "The text is empty."
    for name, pieces in (("paragraphs", re.split("\n\n+", text.strip())), ("lines", re.split("\n+", text))):
        distinct = set(pieces)
        if (share := (len(pieces) - len(distinct)) / len(pieces)) > 0.3:
            return f"{share:.1%} of the {name} are repeats, more than 30%."
        if (share := (sum(map(len, pieces)) - sum(map(len, distinct))) / len(text)) > 0.2:
            return f"Repeated {name} are {share:.1%} of the text, more than 20%."
    for size, most in _COMMONEST_PHRASE.items():
        for phrase, count in Counter(_phrases(tokens, size)).most_common(1):
            if (share := count * len(" ".join(phrase)) / len(text)) > most:
                return f"One phrase of {size} words is {share:.1%} of the text, more than {most:.0%}."
    # A longer phrase can only be a repeat where a shortest one is, which leaves few places to look at.
    hashes = list(map(hash, _phrases(tokens, min(_REPEATED_PHRASES))))
    counts = Counter(hashes)
    starts = [n for n, each in enumerate(hashes) if counts[each] > 1] if len(counts) < len(hashes) else []
    for size, most in _REPEATED_PHRASES.items():
        if (share := repeated_characters(tokens, size, starts) / len(text)) > most:
            return f"Repeated phrases of {size} words are {share:.1%} of the text, more than {most:.0%}."
    return None


def _phrases(tokens: list[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(tokens[n:] for n in range(size)), strict=False)


def repeated_characters(tokens: list[str], size: int, starts: Sequence[int]) -> int:
    """The length, without spaces, of the phrases at `starts` that repeat an earlier one. None overlap."""
    seen: set[tuple[str, ...]] = set()
    total = counted_until = 0
    for start in starts:
        if counted_until <= start <= len(tokens) - size:
            if (phrase := tuple(tokens[start : start + size])) in seen:
                total += sum(map(len, phrase))
                counted_until = start + size
            seen.add(phrase)
    return total
