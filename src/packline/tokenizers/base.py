"""The interface that every tokenizer has, and the files that a tokenizer is built from."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from packline.errors import Problem, RecipeError, Words
from packline.model.arrays import Ints, bytes_of, gather, offsets_of

Ids = NDArray[Any]  # token ids, in whichever integer type the library returns
Texts: TypeAlias = "Sequence[str] | pa.Array"

# A byte-level vocabulary spells each unprintable byte with a character from U+0100 on.
BYTE_SPELLING = {byte: 256 + n for n, byte in enumerate([*range(33), *range(127, 161), 173])}

_BYTE_PIECE = re.compile(r"<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class Encodings:
    """The ids of several texts, end to end. Indexing and iterating give each text's own."""

    ids: NDArray[np.int32]
    offsets: Ints

    @staticmethod
    def of(encodings: Sequence[Ids]) -> "Encodings":
        ids = np.concatenate([np.zeros(0, np.int32), *encodings], dtype=np.int32)
        return Encodings(ids, offsets_of(np.fromiter(map(len, encodings), np.int64, len(encodings))))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, number: int) -> Ids:
        return self.ids[self.offsets[number] : self.offsets[number + 1]]

    def __iter__(self) -> Iterator[Ids]:
        return map(self.__getitem__, range(len(self)))

    def replaced(self, positions: Ints, others: "Encodings") -> "Encodings":
        """With `others` in place of the encodings at these positions."""
        starts, lengths = self.offsets[:-1].copy(), np.diff(self.offsets)
        starts[positions], lengths[positions] = len(self.ids) + others.offsets[:-1], np.diff(others.offsets)
        return Encodings(gather(np.concatenate([self.ids, others.ids]), starts, lengths), offsets_of(lengths))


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

    def encode(self, texts: Texts) -> Encodings:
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


def as_strings(texts: Texts) -> pa.LargeStringArray:
    return (
        texts.cast(pa.large_string()) if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
    )


def blanked(texts: pa.LargeStringArray, flags: NDArray[np.bool_]) -> pa.LargeStringArray:
    """The texts, with the flagged ones empty."""
    return texts.take(pa.array(np.arange(len(texts)), mask=flags)).fill_null("") if flags.any() else texts


def any_of(strings: Iterable[str]) -> str:
    """A regex that matches any of these strings, and prefers the longest, as tokenizers do.

    If there are no strings, the regex never matches.
    """
    return "|".join(map(re.escape, sorted(set(strings), key=lambda text: (-len(text), text)))) or "(?!)"


class Finder:
    """Searches a text for any of several strings. It is fastest on texts that contain none of them."""

    def __init__(self, strings: Collection[str]) -> None:
        self._pattern = re.compile(any_of(strings))
        self._firsts = sorted({text[:1] for text in strings})
        self._starts = {text.encode(errors="surrogatepass")[:2] for text in strings}

    def search(self, text: str) -> re.Match[str] | None:
        for first in self._firsts:  # checking for the first characters is many times faster than the regex
            if first in text:
                return self._pattern.search(text)
        return None

    def positions_in(self, texts: pa.Array) -> Ints:
        """The positions of the texts that have one of the strings. Their first two bytes clear most texts."""
        data, offsets = bytes_of(texts)
        is_first = np.zeros(len(data), np.bool_)
        for byte in {start[0] for start in self._starts}:
            is_first |= data == byte
        at = np.flatnonzero(is_first)
        at = at[self._is_start[data[at], data.take(at + 1, mode="clip")]]
        suspects = np.flatnonzero(np.diff(at.searchsorted(offsets)))
        return suspects[
            np.array([bool(self.search(each)) for each in texts.take(suspects).to_pylist()], np.bool_)
        ]

    @cached_property
    def _is_start(self) -> NDArray[np.bool_]:
        table = np.zeros((256, 256), np.bool_)
        for start in self._starts:
            table[tuple(start)] = True
        return table

    def all_in(self, text: str) -> list[str]:
        return sorted(set(self._pattern.findall(text)))


def piece_bytes(piece: str) -> bytes:
    """The text of a SentencePiece-style token, where `▁` is a space and `<0x0A>` one byte."""
    return bytes.fromhex(piece[3:5]) if _BYTE_PIECE.fullmatch(piece) else piece.replace("▁", " ").encode()


def tokenizer_error(text: str, remedy: Words = "") -> RecipeError:
    return RecipeError(Problem(text, remedy, key="tokenizer.path"))
