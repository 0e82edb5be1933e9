"""A SentencePiece model, with the ids that sentencepiece itself gives."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from packline.model.values.strings import Texts, any_of, as_strings
from packline.tokenizers.base import AddedToken, Encodings, Ids, piece_bytes
from packline.tokenizers.fast import FastEncoder
from packline.tokenizers.fast.piece_merges import as_merges
from packline.tokenizers.piece_model import (
    CONTROL,
    UNKNOWN,
    USER_DEFINED,
    read_model,
    with_pieces_renamed,
    without_dummy_prefix,
)


class SentencePieceTokenizer:
    def __init__(
        self, model: bytes, specials: Collection[str] = (), prefix_once: bool = False, fast: bool = True
    ) -> None:
        """`specials` are the pieces that the model's config calls special."""
        import sentencepiece  # imported here, so that reading a recipe doesn't load the library

        self._file, self._specials, self._prefix_once = model, specials, prefix_once
        if prefix_once:  # `encode` adds the dummy prefix, so the library must not
            model = without_dummy_prefix(model)
        self._library = library = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._model = read_model(model)
        pieces, types = self._model.pieces, self._model.types
        self.vocab_size = len(pieces)
        self.unknown_id: int | None = library.unk_id()
        self.added = {
            text: AddedToken(piece_id, special=kind != USER_DEFINED or text in specials)
            for piece_id, (text, kind) in enumerate(zip(pieces, types, strict=True))
            if kind in (UNKNOWN, CONTROL, USER_DEFINED)
        }
        self._adds_prefix = library.encode("a", out_type=str)[0].startswith("▁")
        named = {"bos_token": library.bos_id(), "eos_token": library.eos_id(), "pad_token": library.pad_id()}
        self.named = {name: pieces[piece_id] for name, piece_id in named.items() if piece_id >= 0}
        self.start_ids = [library.bos_id()] if library.bos_id() >= 0 else []
        self._starts_bare = re.compile(rf" |\Z|{any_of(self.added)}")
        # sentencepiece finds user-defined pieces in text, but never control pieces.
        spelled = {
            kind: [text for text, each in self.added.items() if types[each.id] == kind]
            for kind in (CONTROL, USER_DEFINED)
        }
        self._controls = re.compile(f"({any_of(spelled[CONTROL])})")
        # Whether `text_length` can do without encoding. It can't if a control piece is only whitespace, since
        # that piece could be in any text, and may add a dummy prefix.
        self._can_count = self._model.is_lossless_bpe and all(map(str.strip, spelled[CONTROL]))
        self._may_be_fast = fast
        self.fast = FastEncoder(
            self.encode_by_reference, lambda: as_merges(self._model, self._adds_prefix) if fast else None
        )

    def encode(self, texts: Texts) -> Encodings:
        if self._prefix_once:
            texts = [
                text if self._starts_bare.match(text) else " " + text
                for text in as_strings(texts).to_pylist()
            ]
        return self.fast.encode(texts)

    def encode_by_reference(self, texts: Sequence[str]) -> list[Ids]:
        return list(map(self._encode, texts))

    def _encode(self, text: str) -> Ids:
        ids: list[int] = []
        for n, part in enumerate(self._controls.split(text)):
            if n % 2:
                ids.append(self.added[part].id)
            elif n and self._adds_prefix and part.startswith(" "):
                # A space that a template writes after a control piece stands for the dummy prefix.
                ids += self._library.encode(part[1:]) or [self._library.piece_to_id("▁")]
            elif part:
                ids += self._library.encode(part)
        return np.array(ids, np.int64)

    def token_lengths(self) -> NDArray[np.int64]:
        lengths = np.array(list(map(len, self.token_bytes())), np.int64)
        lengths[self.unknown_id] = 1
        return lengths

    def text_length(self, text: str) -> int | None:
        return len(text.replace("▁", " ").encode()) if self._can_count else None

    def token_bytes(self) -> list[bytes]:
        return list(map(piece_bytes, self._model.pieces))

    def renamed(self, aliases: Mapping[str, str]) -> "SentencePieceTokenizer":
        specials = [aliases.get(text, text) for text in self._specials]
        return SentencePieceTokenizer(
            with_pieces_renamed(self._file, aliases), specials, self._prefix_once, self._may_be_fast
        )
