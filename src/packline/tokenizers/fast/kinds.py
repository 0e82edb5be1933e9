"""The kinds of tokenizer.json that gigatoken may run, and the file that it is given for each.

gigatoken ignores the settings that it doesn't know, so every setting is checked here. A string on which it
may differ from the reference becomes a *trap*: an added token with an id past the vocabulary. A text whose
ids hold a trap is encoded again by the reference.

tests/tokenizers/test_fast_encoder.py runs every kind over all of Unicode.
"""

import re
from collections.abc import Collection, Iterable
from itertools import count
from typing import NamedTuple

import msgspec

from packline.model.values.strings import Finder
from packline.tokenizers.fast.characters import SEPARATOR, Characters
from packline.tokenizers.patterns import PATTERNS
from packline.tokenizers.spec import SPELLED_BYTES, Spec, merges_of

_NFC = {"type": "NFC"}
_DIGITS = {"type": "Digits", "individual_digits": True}
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_PREPEND = {"type": "Prepend", "prepend": "▁"}
_AT_SPACES = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious", "invert": False}

_ASSIGNED_LONG_AGO = Characters.OLD | Characters.OLD_NUMBERS


class FastModel(NamedTuple):
    json: bytes  # the tokenizer.json for gigatoken
    separator: int  # the id of `SEPARATOR`. Any higher id is a trap
    characters: Characters  # those that a text may have
    splits_digits: bool = False  # whether the reference makes a word of each digit
    is_joinable: bool = True  # whether a text after a separator is encoded as it would be alone
    doubles_first_space: bool = False  # for SentencePiece, whose dummy prefix comes before such a space


class _Kind(NamedTuple):
    changes: Spec  # to the tokenizer.json
    characters: Characters
    traps: Collection[str] = ()
    splits_digits: bool = False
    is_joinable: bool = True


def fast_model(spec: Spec, traps: Collection[str] = ()) -> FastModel | None:
    """Convert a tokenizer.json, or return None if it is of no known kind. `traps` are the caller's own."""
    model, added = spec["model"], spec.get("added_tokens") or []
    normalizers = _steps(spec.get("normalizer"), "normalizers")
    if not _is_plain_bpe(spec) or (normalizers and any(token["normalized"] for token in added)):
        return None
    separator = 1 + max([*model["vocab"].values(), *(token["id"] for token in added)])
    trap_ids = count(separator)
    splitters = _steps(spec.get("pre_tokenizer"), "pretokenizers")
    if model.get("byte_fallback"):
        kind = _with_byte_fallback(model, normalizers, splitters)
    else:
        kind = _byte_level(model, added, normalizers, splitters)
    merges = merges_of(model)
    # If a merge is listed twice, the two libraries give it different ranks.
    if kind is None or len(set(merges)) < len(merges) or not _keeps_its_ids(model["vocab"], added):
        return None

    # Here a token is `normalized` only if there is no normalizer. So the flag changes only the order in which
    # tokens are matched, and `_doubtful` covers that.
    tokens = {token["content"]: token | {"normalized": False} for token in added}
    for text in [SEPARATOR, *traps, *kind.traps, *_doubtful(added)]:
        tokens[text] = {"id": next(trap_ids)}
    vocab = model["vocab"]
    if not model.get("byte_fallback"):  # the reference drops a byte that the vocabulary lacks
        vocab = vocab | {text: next(trap_ids) for text in SPELLED_BYTES if text not in vocab}
    converted = {
        **spec,
        **kind.changes,
        "added_tokens": [token | {"content": text} for text, token in tokens.items()],
        # If the merges are in the order of their ids, gigatoken ranks them by id, and so ties two ways to
        # make one token. With the first merge repeated at the end, it goes by the list, as the reference
        # does.
        "model": model | {"vocab": vocab, "merges": merges + merges[:1]},
    }
    return FastModel(
        msgspec.json.encode(converted), separator, kind.characters, kind.splits_digits, kind.is_joinable
    )


def _steps(step: Spec | None, key: str) -> list[Spec]:
    """A normalizer or a pre-tokenizer as a flat list."""
    if step is None:
        return []
    return [each for part in step[key] for each in _steps(part, key)] if key in step else [step]


def _is_plain_bpe(spec: Spec) -> bool:
    model = spec["model"]
    known = {"type", "vocab", "merges", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges"}
    return (
        spec.get("version", "1.0") == "1.0"
        and model.get("type", "BPE") == "BPE"
        and "merges" in model
        and not any(value for key, value in model.items() if key not in known)
    )


def _byte_level(
    model: Spec, added: list[Spec], normalizers: list[Spec], splitters: list[Spec]
) -> _Kind | None:
    """GPT-2's kind, whose tokens spell bytes."""
    if normalizers not in ([], [_NFC]) or not splitters or splitters[-1]["type"] != "ByteLevel":
        return None
    *earlier, last = splitters
    if last.get("add_prefix_space", True):
        return None
    usual = _ASSIGNED_LONG_AGO | Characters.NEW_SYMBOLS
    if last.get("use_regex", True):
        changes = {"pre_tokenizer": last}
        if earlier == [_DIGITS] and not normalizers and _has_lone_digits(model, added):
            return _Kind(
                changes, usual & ~Characters.OLD_NUMBERS, splits_digits=True
            )  # SmolLM2 and StarCoder
        return None if earlier else _Kind(changes, usual)
    patterns = list(map(_isolated_pattern, earlier))
    if patterns not in PATTERNS.values():
        return None
    return _Kind({}, _ASSIGNED_LONG_AGO if patterns == PATTERNS["deepseek-v3"] else usual)


def _has_lone_digits(model: Spec, added: list[Spec]) -> bool:
    """Whether no token joins a digit to anything, and no added token has a space or the like before one."""
    words = "\n".join(model["vocab"].keys() - {token["content"] for token in added})
    tags = (" " * token["lstrip"] + token["content"] for token in added)
    return not re.search("[0-9].|.[0-9]", words) and not any(re.search("[^!-~][0-9]", tag) for tag in tags)


def _isolated_pattern(step: Spec) -> str | None:
    """The regex of a step that makes a word of each match."""
    if step["type"] != "Split":
        return None
    pattern: str | None = step["pattern"].get("Regex")
    way = step["behavior"], step.get("invert", False)
    # Phi-4 and OLMo 2 drop the text between matches. The single patterns match every character, so none is
    # lost.
    return (
        pattern
        if way == ("Isolated", False) or (way == ("Removed", True) and [pattern] in PATTERNS.values())
        else None
    )


def _with_byte_fallback(model: Spec, normalizers: list[Spec], splitters: list[Spec]) -> _Kind | None:
    """SentencePiece's kind, as in Llama 2, Mistral and Gemma. No table of Unicode plays a part."""
    vocab = model["vocab"]
    has_bytes = all(f"<0x{byte:02X}>" in vocab or (byte < 128 and chr(byte) in vocab) for byte in range(256))
    marks_itself = (
        not normalizers
        and [(each["type"], each.get("replacement"), each.get("split")) for each in splitters]
        == [("Metaspace", "▁", False)]
        and "prepend_scheme" in splitters[0]
    )
    is_known = marks_itself or (normalizers, splitters) in [
        ([_PREPEND, _MARK_SPACES], []),
        ([_MARK_SPACES], []),
        ([_MARK_SPACES], [_AT_SPACES]),
    ]
    if not (is_known and has_bytes and "▁" in vocab) or model.get("ignore_merges"):
        return None
    # gigatoken reads the name of a byte's token as that byte.
    return _Kind(
        {"pre_tokenizer": splitters[0] if splitters else None},
        _ASSIGNED_LONG_AGO | Characters.NEW_SYMBOLS | Characters.OTHERS,
        traps=["<0x"],
        is_joinable=not (marks_itself and splitters[0]["prepend_scheme"] == "first"),
    )


def _keeps_its_ids(vocab: dict[str, int], added: list[Spec]) -> bool:
    """Whether the reference takes the added tokens' ids from the file. It numbers new tokens itself."""
    new = count(len(vocab))
    return all(
        token["id"] == (vocab[text] if (text := token["content"]) in vocab else next(new)) for token in added
    )


def _doubtful(added: list[Spec]) -> Iterable[str]:
    """The added tokens that the reference may find in other places than gigatoken does.

    The reference looks for the tokens that are not `normalized` first, and gigatoken for all at once.
    """
    first = [token["content"] for token in added if not token["normalized"]]
    starts = {text[:end] for text in first for end in range(1, len(text))}
    finder = Finder(first)
    has_spaced = any(token["content"] != token["content"].strip() for token in added)
    for token in added:
        text = token["content"]
        overlaps = token["normalized"] and (
            finder.search(text) or any(text[start:] in starts for start in range(1, len(text)))
        )
        if overlaps or token["single_word"] or (has_spaced and (token["lstrip"] or token["rstrip"])):
            yield text
