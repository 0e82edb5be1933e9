"""Show token ids as text, without needing the tokenizer."""

import codecs
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from packline.chat.encoder import Encoder
from packline.model.arrays import ranges
from packline.model.sample_images import SampleImages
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
        """Decode one sample, starting a new piece wherever `trained` or `is_control` changes.

        An image counts as one control token, which shows the image's key.
        """
        if "json" in sample.per_sample:  # it is not tokenized
            yield Piece(sample["json"][0][part], False, False)
            return
        flags, ids, images = sample.trained > 0, sample.ids.astype(np.int64), SampleImages.of(sample)
        flags[0] = False  # nothing predicts the first token
        sizes = images.ends - images.starts
        labels = [
            f"[image {key}: {size:,} tokens]"
            for key, size in zip(images.keys.to_pylist(), sizes, strict=True)
        ]
        ids[images.starts] = ~np.arange(len(labels))  # a negative id stands for a whole image
        shown = np.delete(np.arange(len(ids)), ranges(images.starts + 1, sizes - 1))[part]
        tokens = zip(ids[shown].tolist(), flags[shown].tolist(), strict=True)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # a character may span tokens
        for kind, run in groupby(tokens, lambda token: (token[1], token[0] < 0 or token[0] in self.controls)):
            texts = (labels[~n].encode() if n < 0 else self.tokens[n] for n, _ in run)
            yield Piece(decoder.decode(b"".join(texts)), *kind)
