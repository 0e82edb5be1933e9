"""Mistral's `tekken.json`: tiktoken ranks, whose ids come after a block of special tokens."""

import base64
import re

import msgspec

from packline.tokenizers.base import TokenizerFiles, tokenizer_error
from packline.tokenizers.tiktoken_ranks import Preset, rank_files

# Files up to version 7 may list no special tokens, and then have these, from id 0 on.
_LAST_VERSION_WITHOUT_LIST = 7
_UNLISTED_SPECIALS = [
    *["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"],
    *["[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]"],
    *["[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"],
]
_NAMED = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}


class _Config(msgspec.Struct):
    pattern: str
    default_vocab_size: int  # counts the special tokens too
    default_num_special_tokens: int
    version: str


class _Token(msgspec.Struct, gc=False):
    rank: int
    token_bytes: bytes


class _Special(msgspec.Struct):
    rank: int
    token_str: str


class _Tekken(msgspec.Struct):
    config: _Config
    vocab: list[_Token]
    special_tokens: list[_Special] | None = None


def is_tekken(data: bytes) -> bool:
    """Whether a JSON file is a tekken file, whole or cut off. Its name may be any."""
    return re.search(rb'"token_bytes"\s*:\s*"', data) is not None


def tekken_files(data: bytes, location: str) -> TokenizerFiles:
    try:
        tekken = msgspec.json.decode(data, type=_Tekken)
        specials = _special_tokens(tekken)
        ranks = _rank_file(tekken)
    except ValueError as error:
        raise tokenizer_error(
            f"{location} is not a whole tekken file ({error!s:.200}). Fetch the file again."
        ) from None
    files = rank_files(ranks, Preset(tekken.config.pattern, specials, start=[_NAMED["bos_token"]]))
    named = {name: text for name, text in _NAMED.items() if text in specials}
    return msgspec.structs.replace(files, named=named)


def _special_tokens(tekken: _Tekken) -> dict[str, int]:
    version, count = tekken.config.version, tekken.config.default_num_special_tokens
    if tekken.special_tokens is not None:
        specials = {token.token_str: token.rank for token in tekken.special_tokens}
    elif int(version.removeprefix("v")) <= _LAST_VERSION_WITHOUT_LIST:
        specials = {text: n for n, text in enumerate(_UNLISTED_SPECIALS)}
    else:
        raise ValueError(f"a file of version {version} must list its special_tokens")
    if count > len(tekken.vocab):
        raise ValueError("it has more special tokens than ordinary ones")
    specials |= {f"<SPECIAL_{n}>": n for n in range(len(specials), count)}
    if sorted(specials.values()) != list(range(count)):
        raise ValueError(f"its special tokens do not have the ids below {count}, one each")
    if not {"<s>", "</s>"} <= specials.keys():
        raise ValueError("its special tokens lack <s> or </s>")
    return specials


def _rank_file(tekken: _Tekken) -> bytes:
    """The ordinary tokens as a rank file, with each token's id as its rank."""
    first, size = tekken.config.default_num_special_tokens, tekken.config.default_vocab_size
    tokens = tekken.vocab[: size - first]  # the file lists more tokens than the model has
    if size <= first or [token.rank for token in tokens] != list(range(size - first)):
        raise ValueError(f"its vocab does not have the ranks below {size - first}, in order")
    return b"".join(b"%b %d\n" % (base64.b64encode(each.token_bytes), first + each.rank) for each in tokens)
