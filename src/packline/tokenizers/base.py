"""The interface that every tokenizer has, and the files that a tokenizer is built from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from packline.errors import Problem, RecipeError, Words
from packline.model.values.arrays import Ints, gather, offsets_of
from packline.model.values.strings import Texts

Ids = NDArray[Any]  # token ids, in whichever integer type the library returns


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


def piece_bytes(piece: str) -> bytes:
    """The text of a SentencePiece-style token, where `▁` is a space and `<0x0A>` one byte."""
    return bytes.fromhex(piece[3:5]) if _BYTE_PIECE.fullmatch(piece) else piece.replace("▁", " ").encode()


def tokenizer_error(text: str, remedy: Words = "") -> RecipeError:
    return RecipeError(Problem(text, remedy, key="tokenizer.path"))
