"""Hash the openings of chats. An opening is all that the user has said up to the end of one turn.

A chat's last opening is its whole prompt:

    user turns   Hi | What is tea? | And coffee?
    openings     Hi
                 Hi   What is tea?
                 Hi   What is tea?   And coffee?

One chat is a prefix of another only if its prompt is one of the other's openings. A plain text has a
single opening.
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
from packline.model.values.arrays import Ints, offsets_of

# The size classes of an opening. A SLIGHT opening, such as "Hi" or "你好", is too short to be a request, and
# has no digit or question mark.
SLIGHT, SHORT, LONG = range(3)
_SLIGHT_LETTERS, _SHORT_LETTERS = 12, 30  # an opening of each class has fewer letters than this
_ASKS = re.compile(r"[\d?؟]")
_MOST_MEASURED = 200  # an opening with this many characters is LONG, without counting its letters

NO_SETUP = 0

# An opening is common if more chats than this continue from it in different ways. MANY applies to a LONG
# opening, and FEW to the others. See `is_common`.
FEW, MANY = 4, 20


class Openings(NamedTuple):
    """The openings of several records. Record n's openings are at offsets[n]:offsets[n + 1]."""

    hashes: Hashes
    sizes: NDArray[np.uint8]
    offsets: Ints
    # For each record, a hash of what distinguishes it from other records with the same prompt. See `_setup`.
    setups: Hashes

    @property
    def counts(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def records(self) -> Ints:
        """For each opening, the number of its record."""
        return np.repeat(np.arange(len(self.setups)), self.counts)

    @property
    def lasts(self) -> Ints:
        """For each record, the position of its last opening, which is its whole prompt."""
        return self.offsets[1:] - 1

    @property
    def is_last(self) -> NDArray[np.bool_]:
        return np.asarray(np.arange(len(self.hashes)) == self.lasts[self.records])

    def is_common(self, branches: Ints) -> NDArray[np.bool_]:
        """For each opening, whether so many chats share it that it is a greeting or a canned first line.

        Sharing a common opening does not make chats related. `branches` holds the number of different ways in
        which chats continue from each opening.
        """
        return np.asarray(branches > np.where(self.sizes == LONG, MANY, FEW))


def openings_of(contents: Sequence[Content], seed: int) -> Openings:
    """Hash and size the openings of each record. The hashes ignore case, spacing and Unicode form."""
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
    """The user turns of a record that are not blank.

    If there are none, the whole chat counts as one turn. Otherwise all such chats would have the same prompt.
    """
    texts = content.texts
    if content.images:  # the same words about another image are another question, and a LONG one
        texts = [images + text for images, text in zip(content.images, texts, strict=True)]
    messages = zip(content.roles[: content.shared], texts, strict=False)
    turns = [text for role, text in messages if role in PROMPT_ROLES and text and not text.isspace()]
    return turns or [" ".join(texts)]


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
    """Hash a record's tools and the messages before its first user turn, such as the system prompt.

    If the prompt is SLIGHT, all the messages are hashed, including the replies.
    """
    if size == SLIGHT:
        said = content.texts
    elif content.roles[0] in PROMPT_ROLES:
        said = []
    else:
        said = content.texts[: content.roles.index("user")] if "user" in content.roles else []
    if not (content.tools or any(said)):
        return NO_SETUP
    return xxhash.xxh3_64_intdigest("\0".join([content.tools, *map(str.strip, said)]).encode())


class Overlap(IntEnum):
    """What a leaking record has in common with a held-out record."""

    LINE, PROMPT, CONTAINS, IS_INSIDE, OPENING = range(5)
