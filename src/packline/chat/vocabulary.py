"""Show token ids as text, without needing the tokenizer."""

import codecs
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from packline.chat.encoder import Encoder
from packline.model.samples import Samples


class Piece(NamedTuple):
    text: str
    trained: bool
    is_control: bool


class Vocabulary(NamedTuple):
    tokens: list[bytes]  # by id
    controls: set[int]

    @staticmethod
    def of(encoder: Encoder | None) -> "Vocabulary":
        if encoder is None:
            return Vocabulary([], set())
        return Vocabulary(encoder.tokenizer.token_bytes(), set(encoder.controls.values()))

    def pieces(self, sample: Samples, part: slice = slice(None)) -> Iterator[Piece]:
        """Decode one sample, starting a new piece wherever `trained` or `is_control` changes."""
        if "json" in sample.per_sample:  # it is not tokenized
            yield Piece(sample["json"][0][part], False, False)
            return
        flags = sample.trained > 0
        flags[0] = False  # nothing predicts the first token
        tokens = zip(sample.ids[part].tolist(), flags[part].tolist(), strict=True)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # a character may span tokens
        for kind, run in groupby(tokens, lambda token: (token[1], token[0] in self.controls)):
            yield Piece(decoder.decode(b"".join(self.tokens[n] for n, _ in run)), *kind)
