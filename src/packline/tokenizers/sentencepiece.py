"""A SentencePiece model, run by sentencepiece itself.

The library can't tell which pieces are user-defined, or rename one, so this reads the model's list of
pieces directly. Its generated protobuf classes would tie users to one protobuf release.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from packline import protobuf
from packline.tokenizers.base import AddedToken, Ids, any_of, piece_bytes

_PIECES, _TEXT, _TYPE = 1, 1, 3  # field numbers in sentencepiece_model.proto
_NORMALIZER, _ADD_DUMMY_PREFIX = 3, 3
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # values of a piece's type


class SentencePieceTokenizer:
    def __init__(self, model: bytes, specials: Collection[str] = (), prefix_once: bool = False) -> None:
        """`specials` are the pieces that the model's config calls special."""
        import sentencepiece  # here, so that reading a recipe doesn't load it

        self._model, self._specials, self._prefix_once = model, specials, prefix_once
        if prefix_once:  # so it is added here, and not by the library
            model += protobuf.field(_NORMALIZER, bytes([_ADD_DUMMY_PREFIX << 3, False]))
        self._library = library = sentencepiece.SentencePieceProcessor(model_proto=model)
        pieces = [
            {number: value for number, value, _ in _fields(piece)}
            for number, piece, _ in _fields(model)
            if number == _PIECES
        ]
        self._pieces = [piece[_TEXT].decode() for piece in pieces]
        types = [piece.get(_TYPE, b"\x01")[0] for piece in pieces]
        self.vocab_size = len(pieces)
        self.unknown_id: int | None = library.unk_id()
        self.added = {
            text: AddedToken(piece_id, special=kind != _USER_DEFINED or text in specials)
            for piece_id, (text, kind) in enumerate(zip(self._pieces, types, strict=True))
            if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        }
        self._adds_prefix = library.encode("a", out_type=str)[0].startswith("▁")
        named = {"bos_token": library.bos_id(), "eos_token": library.eos_id(), "pad_token": library.pad_id()}
        self.named = {name: self._pieces[piece_id] for name, piece_id in named.items() if piece_id >= 0}
        self.start_ids = [library.bos_id()] if library.bos_id() >= 0 else []
        # sentencepiece finds user-defined pieces in text, but never control pieces.
        controls = [text for text, token in self.added.items() if types[token.id] == _CONTROL]
        self._starts_bare = re.compile(rf" |\Z|{any_of(self.added)}")
        self._controls = re.compile(f"({any_of(controls)})")

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        return [self._encode(text) for text in texts]

    def _encode(self, text: str) -> Ids:
        ids: list[int] = []
        if self._prefix_once and not self._starts_bare.match(text):
            text = " " + text
        for n, part in enumerate(self._controls.split(text)):
            if n % 2:
                ids.append(self.added[part].id)
            elif n and self._adds_prefix and part.startswith(" "):
                # A template that writes a space after a control piece means the dummy prefix by it.
                ids += self._library.encode(part[1:]) or [self._library.piece_to_id("▁")]
            elif part:
                ids += self._library.encode(part)
        return np.array(ids, np.int32)

    def token_lengths(self) -> NDArray[np.int64]:
        lengths = np.array(list(map(len, self.token_bytes())), np.int64)
        lengths[self.unknown_id] = 1
        return lengths

    def token_bytes(self) -> list[bytes]:
        return list(map(piece_bytes, self._pieces))

    def renamed(self, aliases: Mapping[str, str]) -> "SentencePieceTokenizer":
        parts = []
        for number, value, whole in _fields(self._model):
            if number == _PIECES:
                text = next(text for field, text, _ in _fields(value) if field == _TEXT).decode()
                if text in aliases:  # of two values for one field, protobuf keeps the last
                    whole = protobuf.field(_PIECES, value + protobuf.field(_TEXT, aliases[text].encode()))
            parts.append(whole)
        specials = [aliases.get(text, text) for text in self._specials]
        return SentencePieceTokenizer(b"".join(parts), specials, self._prefix_once)


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """The number, the value and the whole encoding of each field of a protobuf message."""
    end = 0
    while end < len(message):
        first = end
        tag, start = protobuf.read_varint(message, first)
        if tag & 7 == 0:
            end = protobuf.read_varint(message, start)[1]
        elif tag & 7 == 2:
            size, start = protobuf.read_varint(message, start)
            end = start + size
        else:
            end = start + (8 if tag & 7 == 1 else 4)
        yield tag >> 3, message[start:end], message[first:end]
