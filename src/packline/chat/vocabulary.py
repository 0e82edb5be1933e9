"""Show token ids as text, without needing the tokenizer."""

import codecs
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from packline.chat.encoder import Encoder
from packline.model.sample_images import SampleImages
from packline.model.samples import Samples


class Piece(NamedTuple):
    text: str
    trained: bool
    is_control: bool
    is_image: bool = False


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

        An image is one piece, which shows the image's key.
        """
        if "json" in sample.per_sample:  # it is not tokenized
            yield Piece(sample["json"][0][part], False, False)
            return
        flags, images = sample.trained > 0, SampleImages.of(sample)
        flags[0] = False  # nothing predicts the first token
        start, stop, _ = part.indices(len(flags))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")  # a character may span tokens

        def texts(span: slice) -> Iterator[Piece]:
            tokens = zip(sample.ids[span].tolist(), flags[span].tolist(), strict=True)
            for kind, run in groupby(tokens, lambda token: (token[1], token[0] in self.controls)):
                yield Piece(decoder.decode(b"".join(self.tokens[n] for n, _ in run)), *kind)

        for key, first, end in zip(images.keys.to_pylist(), images.starts, images.ends, strict=True):
            if start < end and first < stop:
                yield from texts(slice(start, first))
                yield Piece(f"[image {key}: {end - first:,} tokens]", False, True, is_image=True)
                start = end
        yield from texts(slice(start, stop))
