"""Convert a SentencePiece BPE model for the fast encoder.

sentencepiece merges the two neighbours that form the piece with the best score. A tokenizer.json merges the
two that come first in a list of merges. So the list of merges is every way to cut a piece in two, ordered by
the piece's score.
"""

from packline.tokenizers.fast.kinds import FastModel, fast_model
from packline.tokenizers.piece_model import CONTROL, NORMAL, UNUSED, USER_DEFINED, PieceModel
from packline.tokenizers.spec import added_token, all_merges


def as_merges(model: PieceModel, adds_prefix: bool) -> FastModel | None:
    """Returns None if the ids might differ from sentencepiece's."""
    if not _can_convert(model):
        return None

    def ids_of(kind: int) -> dict[str, int]:
        return {text: n for n, text in enumerate(model.pieces) if model.types[n] == kind}

    normal = ids_of(NORMAL)
    merges = all_merges(sorted(normal, key=lambda text: (-model.scores[normal[text]], -len(text))), normal)
    # `always` puts a space before the text and after each control piece, unless there is one already.
    scheme = "always" if adds_prefix else "never"
    spec = {
        "added_tokens": [added_token(text, n) for text, n in ids_of(CONTROL).items()],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False},
        "model": {
            "vocab": {text: n for n, text in enumerate(model.pieces)},
            "merges": merges,
            "byte_fallback": True,
        },
    }
    converted = fast_model(spec, traps=["▁", *ids_of(USER_DEFINED)])
    return converted._replace(doubles_first_space=True) if converted and adds_prefix else converted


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
