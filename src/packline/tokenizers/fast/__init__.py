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

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packline.errors import PacklineError, Problem, Setting
from packline.model.values.arrays import Ints, bytes_of, gather, offsets_of
from packline.model.values.flags import flags_of
from packline.model.values.strings import Texts, as_strings, blanked
from packline.tokenizers.base import Encodings, Ids
from packline.tokenizers.fast.characters import SEPARATOR, unsafe_places
from packline.tokenizers.fast.kinds import FastModel
from packline.tokenizers.fast.library import Library

_WORTH_LOADING, _BETWEEN_SAMPLES = 100_000, 1_000_000  # bytes of text
_SAMPLE_CHARACTERS = 1_000


class FastEncoder:
    def __init__(
        self,
        reference: Callable[[Sequence[str]], list[Ids]],
        convert: Callable[[], FastModel | None],
        original: "FastEncoder | None" = None,
    ) -> None:
        """`convert` gives None if only the reference can be used.

        For a renamed copy of a tokenizer, `original` is the first tokenizer's encoder, which samples for
        both.
        """
        self._reference, self._convert = reference, convert
        # A copy gets few texts. It starts at the original's count and puts off its own first sample, so that
        # it seldom loads a second reference.
        self._bytes: int = original._bytes if original else 0
        self._next_sample = self._bytes + 20 * _BETWEEN_SAMPLES if original else 0
        self._library: Library | None = None

    @cached_property
    def model(self) -> FastModel | None:
        return self._convert()

    def encode(self, given: Texts) -> Encodings:
        texts = as_strings(given)
        self._bytes += len(bytes_of(texts)[0])
        if self._bytes < _WORTH_LOADING or not len(texts) or not self.model:
            return self._by_reference(texts)
        encodings, doubtful = self._encode(self.model, texts)
        if self._bytes >= self._next_sample and len(
            own := np.setdiff1d(np.flatnonzero(np.diff(encodings.offsets)), doubtful)
        ):
            self._check_sample(self.model, texts, encodings, own)
            self._next_sample = self._bytes + _BETWEEN_SAMPLES
        return (
            encodings.replaced(doubtful, self._by_reference(texts.take(doubtful)))
            if len(doubtful)
            else encodings
        )

    def _by_reference(self, texts: pa.Array) -> Encodings:
        return Encodings.of(self._reference(texts.to_pylist()))

    def _encode(self, model: FastModel, texts: pa.Array) -> tuple[Encodings, Ints]:
        """Also returns the positions of the texts whose ids may be wrong."""
        self._library = self._library or Library(model.json)
        data, offsets = bytes_of(texts)
        doubtful = offsets[1:].searchsorted(unsafe_places(data, model.characters), side="right")
        safe = blanked(texts, np.isin(np.arange(len(texts)), doubtful))
        if model.doubles_first_space:
            safe = pc.replace_substring_regex(safe, "^ ", "  ", max_replacements=1)
        if model.is_joinable:
            encodings = _in_one_call(self._library, model, safe)
        else:
            encodings = Encodings.of(list(map(self._library.encode, safe.to_pylist())))
        if encodings.ids.max(initial=0) > model.separator:
            traps = np.flatnonzero(encodings.ids > model.separator)
            doubtful = np.append(doubtful, encodings.offsets[1:].searchsorted(traps, side="right"))
        return encodings, np.unique(doubtful)

    def _check_sample(self, model: FastModel, texts: pa.Array, encodings: Encodings, positions: Ints) -> None:
        """Compare one of the texts at these positions, and one that is not ASCII."""
        for some in filter(len, [positions, positions[~flags_of(pc.string_is_ascii(texts))[positions]]]):
            position = some[self._bytes % len(some)]
            text, ids = texts[position].as_py(), encodings[position]
            if len(text) > _SAMPLE_CHARACTERS:
                start = self._bytes % (len(text) - _SAMPLE_CHARACTERS)
                text = text[start : start + _SAMPLE_CHARACTERS]
                [ids], doubtful = self._encode(model, as_strings([text]))
                if len(doubtful):  # the cut has split an added token
                    continue
            if not np.array_equal(ids, self._reference([text])[0]):
                raise _differs()


def _differs() -> PacklineError:
    return PacklineError(
        Problem(
            "The fast encoder and the tokenizer's own library gave different ids for the same text, "
            "so nothing was published.",
            ("Set ", Setting("tokenizer.fast"), " to false, which tokenizes everything again."),
        )
    )


def _in_one_call(library: Library, model: FastModel, texts: pa.Array) -> Encodings:
    """Join the texts with a separator, which is a token of its own, and cut the ids apart again.

    That halves the time. gigatoken's own batch call would import awkward, which takes longer than it saves.
    """
    data, offsets = bytes_of(texts)
    cuts = np.sort(np.append(offsets, _digits_after_spaces(data))) if model.splits_digits else offsets
    pieces = pa.LargeBinaryArray.from_buffers(
        pa.large_binary(), len(cuts) - 1, [None, *map(pa.py_buffer, (cuts, data))]
    )
    listed = pa.LargeListArray.from_arrays([0, len(pieces)], pieces)
    ids = library.encode(pc.binary_join(listed, pa.scalar(SEPARATOR.encode(), pa.large_binary()))[0].as_py())
    ends = np.append(np.flatnonzero(ids == model.separator), len(ids))
    assert len(ends) == len(pieces)
    lengths = np.diff(ends, prepend=-1) - 1
    return Encodings(gather(ids, ends - lengths, lengths), offsets_of(lengths)[cuts.searchsorted(offsets)])


def _digits_after_spaces(text: NDArray[np.uint8]) -> Ints:
    """Where a tokenizer that splits off each digit needs a separator, since gigatoken lacks that step.

    No token joins a digit to anything. So the step matters only after two spaces or line breaks, the last of
    which GPT-2's pattern would otherwise split off. Any byte but a printable ASCII one may be such a space.
    """
    may_be_space = text.view(np.int8) <= ord(" ")
    return 2 + np.flatnonzero(may_be_space[:-2] & may_be_space[1:-1] & (text[2:] - ord("0") < 10))
