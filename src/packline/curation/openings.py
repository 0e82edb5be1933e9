"""A chat's openings: what the user has said by the end of each turn. The last one is the whole prompt.

    user turns   Hi | What is tea? | And coffee?
    openings     Hi
                 Hi   What is tea?
                 Hi   What is tea?   And coffee?

One chat is a prefix of another only if its prompt is one of the other's openings. A text has one opening.
"""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from packline.curation.content import PROMPT_ROLES, Content
from packline.curation.letters import Hashes, folded, letters_of
from packline.model.arrays import Ints, offsets_of

# An opening's size. A slight one, such as "Hi" or "你好", is too short to be a request, and asks nothing.
SLIGHT, SHORT, LONG = range(3)
_SLIGHT_LETTERS, _SHORT_LETTERS = 12, 30  # an opening of that size has fewer
_ASKS = re.compile(r"[\d?؟]")
_MOST_MEASURED = 200  # characters

NO_SETUP = 0

# An opening is common if more chats than this go on from it in different ways. See `is_common`.
FEW, MANY = 4, 20


class Openings(NamedTuple):
    """Those of record n are at offsets[n]:offsets[n + 1]."""

    hashes: Hashes
    sizes: NDArray[np.uint8]
    offsets: Ints
    setups: Hashes  # for each record: what else tells it from a record with the same prompt

    @property
    def counts(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def records(self) -> Ints:
        """For each opening, its record."""
        return np.repeat(np.arange(len(self.setups)), self.counts)

    @property
    def lasts(self) -> Ints:
        """For each record, the position of its whole prompt."""
        return self.offsets[1:] - 1

    @property
    def is_last(self) -> NDArray[np.bool_]:
        return np.asarray(np.arange(len(self.hashes)) == self.lasts[self.records])

    def is_common(self, branches: Ints) -> NDArray[np.bool_]:
        """Whether each opening is a greeting or a canned opener, which doesn't tie its chats together."""
        return np.asarray(branches > np.where(self.sizes == LONG, MANY, FEW))


def openings_of(contents: Sequence[Content], seed: int) -> Openings:
    """The hashes ignore case, spacing and Unicode form."""
    hashes: list[int] = []
    counts, short = [], {}
    for content in contents:
        running, start = xxhash.xxh3_64(seed=seed), ""
        turns = _user_turns(content)
        for turn in turns:
            text = "".join(folded(turn).split())
            running.update(text.encode())
            if len(start) < _MOST_MEASURED and len(start := start + text) < _MOST_MEASURED:
                short[len(hashes)] = start
            hashes.append(running.intdigest())
        counts.append(len(turns))
    sizes, offsets = np.full(len(hashes), LONG, np.uint8), offsets_of(np.array(counts, np.int64))
    sizes[list(short)] = _sizes(list(short.values()))
    setups = np.fromiter(map(_setup, contents, sizes[offsets[1:] - 1].tolist()), np.uint64, len(contents))
    return Openings(np.array(hashes, np.uint64), sizes, offsets, setups)


def _user_turns(content: Content) -> list[str]:
    """Chats in which no user speaks would otherwise all have one prompt."""
    messages = zip(content.roles[: content.shared], content.texts, strict=False)
    turns = [text for role, text in messages if role in PROMPT_ROLES and text and not text.isspace()]
    return turns or [" ".join(content.texts)]


def _sizes(texts: list[str]) -> list[int]:
    return [
        LONG
        if letters >= _SHORT_LETTERS
        else SHORT
        if letters >= _SLIGHT_LETTERS or _ASKS.search(text)
        else SLIGHT
        for text, letters in zip(texts, letters_of(texts).lengths.tolist(), strict=True)
    ]


def _setup(content: Content, size: int) -> int:
    """Its tools, system prompt and whatever comes before the user. With a slight prompt, the replies too."""
    if size == SLIGHT:
        said = content.texts
    elif content.roles[0] in PROMPT_ROLES:
        said = []
    else:
        said = content.texts[: content.roles.index("user")] if "user" in content.roles else []
    if not (content.tools or any(said)):
        return NO_SETUP
    return xxhash.xxh3_64_intdigest("\0".join([content.tools, *map(str.strip, said)]).encode())


class Shared(IntEnum):
    """What a record has in common with a held-out one."""

    LINE, PROMPT, CONTAINS, IS_INSIDE, OPENING = range(5)
