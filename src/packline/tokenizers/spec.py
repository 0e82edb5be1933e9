"""The pieces of a `tokenizer.json` that several kinds of tokenizer file are converted to."""

from collections.abc import Collection, Iterable
from typing import Any

Spec = dict[str, Any]
Merge = tuple[str, str]

# A byte-level vocabulary spells each unprintable byte with a character from U+0100 on.
BYTE_SPELLING = {byte: 256 + n for n, byte in enumerate([*range(33), *range(127, 161), 173])}
UNSPELLING = {letter: byte for byte, letter in BYTE_SPELLING.items()}
SPELLED_BYTES = [chr(byte).translate(BYTE_SPELLING) for byte in range(256)]


_FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}


def merges_of(model: Spec) -> list[Merge]:
    """Older files write a merge as one string."""
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    return [(left, right) for left, right in pairs]


def all_merges(tokens: Iterable[str], vocab: Collection[str]) -> list[Merge]:
    """Every way to cut each of the tokens, in turn, into two tokens of the vocabulary."""
    return [
        (token[:cut], token[cut:])
        for token in tokens
        for cut in range(1, len(token))
        if token[:cut] in vocab and token[cut:] in vocab
    ]


def split_step(pattern: str) -> Spec:
    """The pre-tokenizer that makes a word of each match."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def added_token(content: str, token_id: int, **flags: Any) -> dict[str, Any]:
    """An entry of `added_tokens` in a tokenizer.json."""
    return {"id": token_id, "content": content} | {name: flags.get(name, on) for name, on in _FLAGS.items()}
