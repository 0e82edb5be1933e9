"""Encode with gigatoken, which is far faster than the release of tokenizers that transformers pins.

The ids must be those of the *reference*, the library that the tokenizer's file was made for. Three guards see
to that:

1. `kinds.py` gives gigatoken only the kinds of tokenizer on which tests have shown the two to agree.
2. A text goes to the reference if it has a character (`characters.py`) or a string (`kinds.py`) that the two
   may treat differently.
3. The reference encodes a sample of the texts again, and a difference stops the run.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from packline.errors import PacklineError, Problem, Setting
from packline.model.arrays import offsets_of
from packline.tokenizers.base import Ids
from packline.tokenizers.fast.characters import texts_with_others
from packline.tokenizers.fast.kinds import FastModel

# Amounts of text, in characters.
_WORTH_LOADING = 100_000
_BETWEEN_SAMPLES, _SAMPLE = 1_000_000, 1_000

# gigatoken remembers the ids of every word, and never forgets. So it is loaded afresh after this many tokens.
_TOKENS_PER_LOAD = 50_000_000


class FastEncoder:
    def __init__(
        self,
        reference: Callable[[Sequence[str]], list[Ids]],
        convert: Callable[[], FastModel | None],
        original: "FastEncoder | None" = None,
    ) -> None:
        """`convert` gives None if only the reference can be used. `original` is the encoder of the tokenizer
        that this one's is a renamed copy of."""
        self._reference, self._convert = reference, convert
        # A copy gets few texts. If it goes on from the original's count, it need not load a reference.
        self._characters: int = original._characters if original else 0
        self._next_sample = self._characters + _BETWEEN_SAMPLES if original else 0
        self._library: Any = None
        self._tokens = 0

    @cached_property
    def model(self) -> FastModel | None:
        return self._convert()

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        self._characters += sum(map(len, texts))
        if self._characters < _WORTH_LOADING or not texts or not self.model:
            return self._reference(texts)
        if self._characters >= self._next_sample:
            self._check_sample(self.model, texts)
            self._next_sample = self._characters + _BETWEEN_SAMPLES
        return self._encode(self.model, texts)

    def _encode(self, model: FastModel, texts: Sequence[str]) -> list[Ids]:
        if self._library is None or self._tokens > _TOKENS_PER_LOAD:
            from gigatoken.gigatoken_rs import load_hf_json  # the package's own wrapper loads more slowly

            self._library = None  # frees the memory first
            self._library, self._tokens = load_hf_json(model.json), 0
        doubtful = texts_with_others(texts, model.characters)
        safe = [text if n not in doubtful else "" for n, text in enumerate(texts)] if doubtful else texts
        # A batch call would import awkward, which takes longer than it saves.
        encodings: list[Ids] = list(map(self._library.encode, map(model.prepare, safe)))
        ids = np.concatenate(encodings)
        self._tokens += len(ids)
        if ids.max(initial=0) >= model.first_trap:
            ends = offsets_of(np.array(list(map(len, encodings))))[1:]
            doubtful |= set(ends.searchsorted(np.flatnonzero(ids >= model.first_trap), side="right").tolist())
        if again := sorted(doubtful):
            for n, each in zip(again, self._reference([texts[n] for n in again]), strict=True):
                encodings[n] = each.astype(ids.dtype)
        return encodings

    def _check_sample(self, model: FastModel, texts: Sequence[str]) -> None:
        """Compare a stretch of one text, and a stretch of one that is not ASCII."""
        sample = []
        for some in filter(None, [texts, [text for text in texts if not text.isascii()]]):
            text = some[self._characters % len(some)]
            start = self._characters % max(1, len(text) - _SAMPLE)
            sample.append(text[start : start + _SAMPLE])
        if not all(map(np.array_equal, self._encode(model, sample), self._reference(sample))):
            raise PacklineError(
                Problem(
                    "The fast encoder and the tokenizer's own library gave different ids for the same text, "
                    "so nothing was published.",
                    ("Set ", Setting("tokenizer.fast"), " to false, which tokenizes everything again."),
                )
            )
