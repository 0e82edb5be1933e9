"""Run a SentencePiece BPE model on tokenizers 1.0, which gives the same ids about seven times as fast.

sentencepiece merges the two neighbours that form the piece with the best score. tokenizers merges the two
that come first in a list of merges. So the list of merges is every way to cut a piece in two, ordered by the
piece's score.
"""

from collections.abc import Callable

import msgspec
import numpy as np

from packline.tokenizers.base import Ids
from packline.tokenizers.huggingface import added_token
from packline.tokenizers.piece_model import BYTE, CONTROL, NORMAL, UNUSED, USER_DEFINED, PieceModel

# This step puts a space before the text and after each control piece, unless there is one already.
_DUMMY_PREFIX = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
# This step splits the text into words. The library caches each word's ids, which doubles its speed.
_WORDS = {"type": "Split", "pattern": {"Regex": " +"}, "behavior": "MergedWithNext", "invert": False}


def merging_encoder(model: PieceModel, adds_prefix: bool) -> Callable[[str], Ids] | None:
    """A function that encodes text with tokenizers, or None if its ids might differ from sentencepiece's.

    The text given to the function must contain no `▁` and no user-defined piece.
    """
    import tokenizers

    if not hasattr(tokenizers.Tokenizer, "compile") or not _can_convert(model):
        return None

    def ids_of(kind: int) -> dict[str, int]:
        return {text: n for n, text in enumerate(model.pieces) if model.types[n] == kind}

    # With `▁` replaced by a space in the vocabulary, no normalizer is needed.
    normal = {text.replace("▁", " "): piece_id for text, piece_id in ids_of(NORMAL).items()}
    merges = [
        (text[:cut], text[cut:])
        for text in sorted(normal, key=lambda text: (-model.scores[normal[text]], -len(text)))
        for cut in range(1, len(text))
        if text[:cut] in normal and text[cut:] in normal
    ]
    steps = [_DUMMY_PREFIX] if adds_prefix else []
    if not any(" " in text.lstrip(" ") for text in normal):
        steps.append(_WORDS)
    vocab = normal | ids_of(BYTE) | ids_of(CONTROL)
    spec = {
        "version": "1.0",
        "added_tokens": [added_token(*each) for each in ids_of(CONTROL).items()],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps} if steps else None,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": True},
    }
    library = tokenizers.Tokenizer.from_str(msgspec.json.encode(spec).decode()).compile()

    def encode(text: str) -> Ids:
        if adds_prefix and text.startswith(" "):  # at the very start, a space is not the dummy prefix
            text = " " + text
        return np.from_dlpack(library.encode(text, add_special_tokens=False).ids_dlpack)

    return encode


def _can_convert(model: PieceModel) -> bool:
    if not model.is_lossless_bpe or UNUSED in model.types or " " in "".join(model.pieces):
        return False
    rows = list(zip(model.pieces, model.scores, model.types, strict=True))
    if any("▁" in text for text, _, kind in rows if kind == USER_DEFINED):
        return False
    normal = {text: score for text, score, kind in rows if kind == NORMAL}
    # Every character must be a piece itself. sentencepiece can merge characters that are not, but a list of
    # merges can't.
    return normal.keys() >= set("".join(normal)) and _has_one_order(normal)


def _has_one_order(normal: dict[str, float]) -> bool:
    """Whether the scores fix the order of the merges, with no tie that matters.

    sentencepiece breaks a tie by merging the leftmost pair, which a list of merges can't express. One kind of
    tie is harmless: some models give every run of spaces the same lowest score, and merging the longest run
    first then gives the same result.
    """
    words = [score for text, score in normal.items() if len(text) > 1 and text.strip("▁")]
    runs = [score for text, score in normal.items() if len(text) > 1 and not text.strip("▁")]
    if len(set(runs)) == 1 and runs[0] < min(words, default=0):
        has_indented_words = any(text.startswith("▁▁") and text.strip("▁") for text in normal)
        return len(set(words)) == len(words) and not has_indented_words
    return len({*words, *runs}) == len(words) + len(runs)
