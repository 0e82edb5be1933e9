"""Read and edit a SentencePiece model file.

The sentencepiece library can't tell which pieces are user-defined, or rename a piece, so this module parses
the file itself. Using the library's generated protobuf classes would tie users to one protobuf release.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from packline import protobuf

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)  # a piece's type

# Field numbers in sentencepiece_model.proto.
_PIECES, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _TYPE = 1, 2, 3
_MODEL_TYPE, _SPACE_AS_SUFFIX, _BYTE_FALLBACK = 3, 24, 35
_CHARACTER_MAP, _ADD_DUMMY_PREFIX, _REMOVE_EXTRA_SPACES, _ESCAPE_SPACES = 2, 3, 4, 5
_NO, _YES, _BPE = b"\0", b"\1", b"\2"


class PieceModel(NamedTuple):
    pieces: list[str]  # indexed by id, as are `scores` and `types`
    scores: list[float]
    types: list[int]
    # Whether the model is BPE, and the pieces of any text spell that text byte for byte, with `▁` for a
    # space.
    is_lossless_bpe: bool


def read_model(model: bytes) -> PieceModel:
    pieces = []
    settings: dict[int, dict[int, bytes]] = {_TRAINER: {}, _NORMALIZER: {}}
    for number, message, _ in _fields(model):
        if number == _PIECES:
            pieces.append(_values(message))
        elif number in settings:
            settings[number] |= _values(message)
    trainer, normalizer = settings[_TRAINER], settings[_NORMALIZER]
    texts = [piece[_TEXT].decode() for piece in pieces]
    types = [piece[_TYPE][0] if _TYPE in piece else NORMAL for piece in pieces]
    is_lossless_bpe = (
        trainer.get(_MODEL_TYPE) == _BPE
        and trainer.get(_BYTE_FALLBACK) == _YES
        and trainer.get(_SPACE_AS_SUFFIX, _NO) == _NO
        and not normalizer.get(_CHARACTER_MAP)
        and normalizer.get(_REMOVE_EXTRA_SPACES) == _NO
        and normalizer.get(_ESCAPE_SPACES, _YES) == _YES
        and ("▁", NORMAL) in zip(texts, types, strict=True)  # otherwise a space becomes ▁'s three bytes
    )
    scores = [struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0] for piece in pieces]
    return PieceModel(texts, scores, types, is_lossless_bpe)


def without_dummy_prefix(model: bytes) -> bytes:
    return model + protobuf.field(_NORMALIZER, bytes([_ADD_DUMMY_PREFIX << 3]) + _NO)


def with_pieces_renamed(model: bytes, aliases: Mapping[str, str]) -> bytes:
    parts = []
    for number, message, whole in _fields(model):
        if number == _PIECES and (text := _values(message)[_TEXT].decode()) in aliases:
            # Append the new text. When a field appears twice, protobuf keeps the last value.
            whole = protobuf.field(_PIECES, message + protobuf.field(_TEXT, aliases[text].encode()))
        parts.append(whole)
    return b"".join(parts)


def _values(message: bytes) -> dict[int, bytes]:
    return {number: value for number, value, _ in _fields(message)}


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
