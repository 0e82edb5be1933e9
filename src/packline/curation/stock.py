"""Find stock text, which says nothing about a text's subject.

Stock text is function words, the usual wording of exams and refusals, and boilerplate code.
"""

import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packline.curation.letters import Spelling, folded
from packline.model.values.arrays import Ints

_STEM = 6  # words are compared by this many first letters, so that their endings don't matter

# Lines that programs start with, whatever they do. The text is already in lower case.
_BOILERPLATE = re.compile(
    r"^[ \t]*(?:import [\w.{*(\"'].{0,200}|from [\w.]+ import .*|#include.*|using [\w. ]+;"
    r"|package [\w.]+;?\s*$|use [\w:]+::.*|(?:const|var|let) .{1,60} = require\(.*|if __name__ ==.*|#!/.*"
    r"|(?:public )?class (?:main|solution|program)\b.*|(?:public )?static void main.*|int main ?\(.*"
    r"|<!doctype.*|</?(?:html|head|body|meta)\b.*)",
    re.MULTILINE,
)
# Matches lines of code. In code that is not boilerplate, words such as "result" and "list" are not stock
# words: they are names, and tell one program from another.
_CODE = re.compile(r"^[ \t]+(?:return\b|(?!>>>)[^\n=\[(]{0,40}(?:=|\w[\[(])|.*[;{]\r?$).*", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.?!:]\s|[。\n]")
# Cue words, which show that a sentence sets a task or refuses one. Such a sentence is an "instruction".
_CUE = re.compile(
    folded(
        r"\b(?:following|below|answer|you are|you will be|act as|your (?:task|job|respon|repl|output)"
        r"|step.by.step|this task|options|choices|sorry|apologi|as an ai|i (?:cannot|can.t)"
        r"|siguiente|respuesta|suivant|folgende|antwort|seguinte|seguent|следующ|ответ)"
        r"|下列|以下|回答|答案|你是|抱歉|答え|次の"
    )
)


class Sentences(NamedTuple):
    """A text's sentences, and which of them are instructions. Positions are counted in letters."""

    edges: Ints  # where each sentence starts, and where the last one ends
    instructing: NDArray[np.bool_]  # for each letter, whether it is in an instruction
    cues: Ints  # where each cue word starts


def sentences_of(spelling: Spelling) -> Sentences:
    ends = np.array([0, *(each.end() for each in _SENTENCE_END.finditer(spelling.text)), len(spelling.text)])
    is_instruction = np.zeros(len(ends) - 1, np.bool_)
    text, starts = spelling.text, [each.start() for each in _CUE.finditer(spelling.text)]
    is_instruction[ends.searchsorted(starts, side="right") - 1] = True
    # Before the text's last line, an instruction continues through the next sentences, up to a line break or
    # a colon.
    for n in range(1, int(ends.searchsorted(text.rstrip().rfind("\n")))):
        is_instruction[n] |= is_instruction[n - 1] and not {":", "\n"} & set(text[ends[n] - 2 : ends[n]])
    edges = spelling.places.searchsorted(ends)
    return Sentences(edges, np.repeat(is_instruction, np.diff(edges)), spelling.places.searchsorted(starts))


def stock_letters(spelling: Spelling) -> NDArray[np.bool_]:
    """For each letter of a text, whether it is part of a stock word or of a program's boilerplate."""
    stems, unspaced = _stock_words()
    marks = np.zeros(len(spelling.text), np.bool_)
    for start, word in zip(spelling.starts.tolist(), spelling.words, strict=True):
        if word[:_STEM] in stems:
            marks[start : start + len(word)] = True
    marks &= ~_code_in(spelling.text)
    for pattern in [_BOILERPLATE] if spelling.text.isascii() else [_BOILERPLATE, unspaced]:
        for found in pattern.finditer(spelling.text):
            marks[found.start() : found.end()] = True
    return marks[spelling.places]


def code_letters(spelling: Spelling) -> NDArray[np.bool_]:
    """For each letter of a text, whether it is in a line of code."""
    return _code_in(spelling.text)[spelling.places]


def _code_in(text: str) -> NDArray[np.bool_]:
    marks = np.zeros(len(text), np.bool_)
    for line in _CODE.finditer(text):
        marks[line.start() : line.end()] = True
    return marks


@cache
def _stock_words() -> tuple[set[str], re.Pattern[str]]:
    """Load the stock words: a set of stems for scripts that use spaces, and a regex for other scripts."""
    lines = files("packline.curation").joinpath("stock_words.txt").read_text("utf-8").splitlines()
    stems, unspaced = set(), []
    for entry in (entry for line in lines if not line.startswith("#") for entry in line.split()):
        spelling = Spelling(entry)
        if len(spelling.words) > 1:
            unspaced.append(spelling.text.strip())
        else:
            stems |= {spelling.words[0][:_STEM], f"{spelling.words[0]}s"[:_STEM]}
    return stems, re.compile("|".join(map(re.escape, sorted(unspaced, key=len, reverse=True))))
