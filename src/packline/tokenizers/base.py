"""What a tokenizer is made from, and what it can do."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

Ids = NDArray[Any]  # of whichever integer type the library gives

# A byte-level vocabulary spells each unprintable byte with a character from U+0100 on.
BYTE_SPELLING = {byte: 256 + n for n, byte in enumerate([*range(33), *range(127, 161), 173])}

_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")


class TokenizerFiles(msgspec.Struct, frozen=True):
    """All that a worker needs to build a tokenizer, with no path and no network."""

    kind: Literal["json", "sentencepiece", "ranks"]
    model: bytes
    pattern: str = ""  # how a rank file's text is split
    templates: dict[str, str] = {}  # the model's own chat templates, by name
    named: dict[str, str] = {}  # "eos_token" and the like
    specials: list[str] = []  # special tokens that the config lists without a name
    added: dict[str, dict[str, Any]] = {}  # the config's `added_tokens_decoder`, by id
    stop_ids: list[int] = []
    prefix_once: bool = False  # SentencePiece's dummy prefix starts the text, but follows no control piece
    start: list[str] | None = None  # the tokens before a document, if not those that the model file says

    @property
    def declared_specials(self) -> list[str]:
        added = [token["content"] for token in self.added.values() if token.get("special")]
        return [*self.named.values(), *self.specials, *added]


class AddedToken(NamedTuple):
    """A token that is matched as a whole string, ahead of the model."""

    id: int
    special: bool
    rstrip: bool = False


class Tokenizer(Protocol):
    vocab_size: int
    unknown_id: int | None
    added: dict[str, AddedToken]
    named: dict[str, str]  # the named tokens that the model file itself declares
    start_ids: list[int]  # what the model file puts before a text

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """The ids of each text. Nothing is added, cut or padded."""

    def token_lengths(self) -> NDArray[np.int64]:
        """For each id, how many bytes of normalized text it stands for."""

    def text_length(self, text: str) -> int | None:
        """The same for text in the middle of a sample. None if only encoding it would tell."""

    def token_bytes(self) -> list[bytes]:
        """For each id, that text itself. It is for showing tokens, and a dummy prefix shows as a space."""

    def renamed(self, aliases: Mapping[str, str]) -> "Tokenizer":
        """A copy in which these added tokens are spelled as their aliases, and keep their ids."""


def any_of(strings: Iterable[str]) -> str:
    """A regex for these strings that prefers the longest, as tokenizers do. With none, it never matches."""
    return "|".join(map(re.escape, sorted(set(strings), key=lambda text: (-len(text), text)))) or "(?!)"


class Finder:
    """Seeks any of some strings in texts that rarely hold one."""

    def __init__(self, strings: Collection[str]) -> None:
        self._pattern = re.compile(any_of(strings))
        self.firsts = sorted({text[:1] for text in strings})

    def search(self, text: str) -> re.Match[str] | None:
        for first in self.firsts:  # many times quicker than the pattern
            if first in text:
                return self._pattern.search(text)
        return None


def piece_bytes(piece: str) -> bytes:
    """The text of a SentencePiece-style token, where `▁` is a space and `<0x0A>` one byte."""
    return bytes.fromhex(piece[3:5]) if _BYTE_PIECE.fullmatch(piece) else piece.replace("▁", " ").encode()
