"""The README and the docs, and the fenced blocks in them."""

import re
import textwrap
from typing import NamedTuple

from tests.support import ROOT

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

_FENCED = re.compile(r"^ *(```+|~~~+)(.*)\n((?s:.*?))^ *\1$", re.MULTILINE)


class Block(NamedTuple):
    line: int
    language: str
    text: str


def blocks_of(page):
    text = PAGES[page].read_text(encoding="utf-8")
    return [
        Block(text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
        for found in _FENCED.finditer(text)
    ]


def prose_of(page):
    return _FENCED.sub("", PAGES[page].read_text(encoding="utf-8"))
