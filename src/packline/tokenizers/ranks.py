"""tiktoken rank files, converted to the byte-level BPE that tokenizers runs several times faster."""

import base64
from typing import Any, NamedTuple

from packline.tokenizers.huggingface import added_token


class Preset(NamedTuple):
    """What a bare rank file doesn't say."""

    pattern: str
    specials: list[str]  # numbered after the ranks, in this order
    named: dict[str, str]
    template: str  # the name of a built-in chat template


PRESETS = {
    "yizhao": Preset(
        pattern=(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        ),
        specials=[
            *["<|endoftext|>", "[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>"],
            *["<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"],
            *["<|begin_of_image|>", "<|end_of_image|>", "<|begin_of_video|>", "<|end_of_video|>"],
        ],
        named={"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"},
        template="yizhao",
    ),
}

# A byte-level vocabulary spells each unprintable byte with a character from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_SPELLING = {byte: 256 + n for n, byte in enumerate(_UNPRINTABLE)}


def ranks_to_json(data: bytes, preset: Preset) -> dict[str, Any]:
    vocab = _read_ranks(data)
    # tiktoken joins whichever neighbours make the lowest-ranked token, so each split of a token is a merge.
    merges = [
        [token[:cut], token[cut:]]
        for token in sorted(vocab, key=vocab.__getitem__)
        for cut in range(1, len(token))
        if token[:cut] in vocab and token[cut:] in vocab
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": preset.pattern}, "behavior": "Isolated", "invert": False}
    return {
        "version": "1.0",
        "added_tokens": [added_token(text, len(vocab) + n) for n, text in enumerate(preset.specials)],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": True},
    }


def _read_ranks(data: bytes) -> dict[str, int]:
    vocab = {}
    for number, line in enumerate(data.splitlines(), 1):
        if not line.strip():
            continue
        try:
            token, rank = line.split()
            vocab[base64.b64decode(token, validate=True).decode("latin-1").translate(_SPELLING)] = int(rank)
        except ValueError:
            raise ValueError(f"line {number} is not a base64 token and its rank") from None
    if sorted(vocab.values()) != list(range(len(vocab))):
        raise ValueError("its ranks do not count from 0 without a gap or a repeat")
    if any(chr(byte).translate(_SPELLING) not in vocab for byte in range(256)):
        raise ValueError("it lacks some of the 256 single bytes, so it would drop text")
    return vocab
