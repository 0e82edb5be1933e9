"""tiktoken rank files, converted to the byte-level BPE that tokenizers runs several times faster."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from packline.errors import RecipeError
from packline.tokenizers.base import TokenizerFiles
from packline.tokenizers.patterns import PATTERNS
from packline.tokenizers.spec import BYTE_SPELLING, SPELLED_BYTES, added_token, all_merges, split_step

Specials = Sequence[str] | Mapping[str, int]  # tokens in a list get the ids after the last rank, in order


class Preset(NamedTuple):
    """The settings that a tokenizer needs, but that a rank file does not contain."""

    pattern: str
    specials: Specials
    start: list[str] | None = None
    template: str | None = None  # the name of a built-in chat template


PRESETS = {
    "yizhao": Preset(
        pattern=PATTERNS["llama3"][0],
        specials=[
            *["<|endoftext|>", "[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>"],
            *["<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"],
            *["<|begin_of_image|>", "<|end_of_image|>", "<|begin_of_video|>", "<|end_of_video|>"],
        ],
        start=["[gMASK]", "<sop>"],
        template="yizhao",
    ),
}

_ESCAPE = r"\\[pP]\{[^}]*\}|\\."
_ATOM = rf"{_ESCAPE}|\[(?:{_ESCAPE}|\[[^]]*\]|[^]\\])*\]|."
_ATOM_AND_COUNT = re.compile(rf"({_ATOM})(\{{\d*,?\d*\}}\+)?", re.DOTALL)


def rank_files(data: bytes, preset: Preset) -> TokenizerFiles:
    specials = preset.specials
    if not isinstance(specials, Mapping):
        ranks = sum(1 for line in data.splitlines() if line.strip())
        specials = {text: ranks + n for n, text in enumerate(specials)}
    return TokenizerFiles(
        "ranks",
        data,
        pattern=preset.pattern,
        templates={"default": preset.template} if preset.template else {},
        added={str(token_id): {"content": text, "special": True} for text, token_id in specials.items()},
        start=preset.start,
    )


def ranks_to_json(files: TokenizerFiles) -> dict[str, Any]:
    specials = {token["content"]: int(token_id) for token_id, token in files.added.items()}
    vocab = _read_ranks(files.model, specials)
    # tiktoken merges whichever neighbours form the lowest-ranked token, so every way to cut a token in two is
    # a merge.
    merges = all_merges(sorted(vocab, key=vocab.__getitem__), vocab)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = split_step(_for_oniguruma(files.pattern))
    return {
        "version": "1.0",
        "added_tokens": [
            added_token(text, specials[text]) for text in sorted(specials, key=specials.__getitem__)
        ],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "decoder": byte_level,
        # The special tokens go in the vocabulary too. Otherwise the library would renumber them, and close
        # any gap in their ids.
        "model": {"type": "BPE", "vocab": vocab | specials, "merges": merges, "ignore_merges": True},
    }


def _for_oniguruma(pattern: str) -> str:
    """Rewrite a tiktoken regex for Oniguruma, the regex engine of tokenizers.

    In Oniguruma, `x{1,3}+` is not possessive, and `^` and `$` match at every line.
    """

    def respell(match: re.Match[str]) -> str:
        atom, count = match.groups()
        if count and atom == ")":
            raise RecipeError(
                f"tokenizer.pattern: write a group with {count} after it as (?>(…){count[:-1]})."
            )
        return f"(?>{atom}{count[:-1]})" if count else {"^": r"\A", "$": r"\z"}.get(atom, atom)

    return _ATOM_AND_COUNT.sub(respell, pattern)


def _read_ranks(data: bytes, specials: dict[str, int]) -> dict[str, int]:
    vocab = {}
    for number, line in enumerate(data.splitlines(), 1):
        if not line.strip():
            continue
        try:
            token, rank = line.split()
            vocab[base64.b64decode(token, validate=True).decode("latin-1").translate(BYTE_SPELLING)] = int(
                rank
            )
        except ValueError:
            raise ValueError(f"line {number} is not a base64 token and its rank") from None
    ranks = set(vocab.values())
    if clash := next(
        (text for text, token_id in specials.items() if token_id in ranks or text in vocab), None
    ):
        raise RecipeError(f"tokenizer.specials: the rank file already has {clash} or its id. Give another.")
    last = max(ranks)
    if sorted([*vocab.values(), *(n for n in specials.values() if n < last)]) != list(range(last + 1)):
        raise ValueError("its ranks do not count from 0 without a gap or a repeat")
    if not vocab.keys() >= set(SPELLED_BYTES):
        raise ValueError("it lacks some of the 256 single bytes, so it would drop text")
    return vocab
