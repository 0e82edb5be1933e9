"""The interface that every tokenizer has, and the files that a tokenizer is built from."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from packline.errors import Problem, RecipeError, Words

Ids = NDArray[Any]  # token ids, in whichever integer type the library returns

# A byte-level vocabulary spells each unprintable byte with a character from U+0100 on.
BYTE_SPELLING = {byte: 256 + n for n, byte in enumerate([*range(33), *range(127, 161), 173])}

_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")


class TokenizerFiles(msgspec.Struct, frozen=True):
    """Everything that a worker needs to build a tokenizer, without reading a file or using the network."""

    kind: Literal["json", "sentencepiece", "ranks"]
    model: bytes
    pattern: str = ""  # for a rank file, the regex that splits text before BPE
    templates: dict[str, str] = {}  # the model's own chat templates, by name
    named: dict[str, str] = {}  # "eos_token" and the like
    specials: list[str] = []  # special tokens that the config lists without a name
    added: dict[str, dict[str, Any]] = {}  # the config's `added_tokens_decoder`, by id
    stop_ids: list[int] = []
    # If true, SentencePiece's dummy prefix (a leading space) is added only at the start of the text, and not
    # after each control piece.
    prefix_once: bool = False
    start: list[str] | None = None  # the tokens that start a document; None leaves them to the model file
    fast: bool = True  # whether the fast encoder may be used

    @property
    def declared_specials(self) -> list[str]:
        added = [token["content"] for token in self.added.values() if token.get("special")]
        return [*self.named.values(), *self.specials, *added]


class AddedToken(NamedTuple):
    """A token that is matched as a whole string, before the tokenizer's model splits the rest of the text."""

    id: int
    special: bool
    rstrip: bool = False


class Tokenizer(Protocol):
    vocab_size: int
    unknown_id: int | None
    added: dict[str, AddedToken]
    named: dict[str, str]  # the named tokens that the model file itself declares
    start_ids: list[int]  # the ids that the model file puts before a text

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """The ids of each text. Nothing is added, cut or padded."""

    def token_lengths(self) -> NDArray[np.int64]:
        """For each id, how many bytes of normalized text it stands for."""

    def text_length(self, text: str) -> int | None:
        """How many bytes of normalized text `text` is, when it stands in the middle of a sample.

        Returns None if the only way to know is to encode the text.
        """

    def token_bytes(self) -> list[bytes]:
        """For each id, the text that it stands for, for display. A dummy prefix shows as a space."""

    def renamed(self, aliases: Mapping[str, str]) -> "Tokenizer":
        """A copy in which these added tokens are spelled as their aliases, and keep their ids."""


def any_of(strings: Iterable[str]) -> str:
    """A regex that matches any of these strings, and prefers the longest, as tokenizers do.

    If there are no strings, the regex never matches.
    """
    return "|".join(map(re.escape, sorted(set(strings), key=lambda text: (-len(text), text)))) or "(?!)"


class Finder:
    """Searches a text for any of several strings. It is fastest on texts that contain none of them."""

    def __init__(self, strings: Collection[str]) -> None:
        self._pattern = re.compile(any_of(strings))
        self.firsts = sorted({text[:1] for text in strings})

    def search(self, text: str) -> re.Match[str] | None:
        for first in self.firsts:  # checking for the first characters is many times faster than the regex
            if first in text:
                return self._pattern.search(text)
        return None

    def all_in(self, text: str) -> list[str]:
        return sorted(set(self._pattern.findall(text)))


def piece_bytes(piece: str) -> bytes:
    """The text of a SentencePiece-style token, where `▁` is a space and `<0x0A>` one byte."""
    return bytes.fromhex(piece[3:5]) if _BYTE_PIECE.fullmatch(piece) else piece.replace("▁", " ").encode()


def tokenizer_error(text: str, remedy: Words = "") -> RecipeError:
    return RecipeError(Problem(text, remedy, key="tokenizer.path"))
