"""All that it takes to show ids as text."""

from typing import NamedTuple

from packline.chat.encoder import Encoder


class Vocabulary(NamedTuple):
    tokens: list[bytes]  # by id
    controls: set[int]

    @staticmethod
    def of(encoder: Encoder) -> "Vocabulary":
        return Vocabulary(encoder.tokenizer.token_bytes(), set(encoder.controls.values()))
