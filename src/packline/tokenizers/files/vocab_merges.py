"""A byte-level BPE tokenizer that is saved as `vocab.json` and `merges.txt`, turned into a tokenizer.json."""

import re
from typing import Any

import msgspec

from packline.storage import Place
from packline.tokenizers.base import TokenizerFiles, tokenizer_error
from packline.tokenizers.files.bpe_classes import ROBERTA, BpeClass, class_of, needs_tokenizer_json
from packline.tokenizers.files.folder import VOCAB_AND_MERGES, ModelFolder, read_file
from packline.tokenizers.files.special_tokens import SpecialTokens, special_tokens_in
from packline.tokenizers.spec import SPELLED_BYTES, UNSPELLING, Merge, split_step

Merges = list[Merge]

_MATCHING_FLAGS = ["lstrip", "rstrip", "single_word"]
_BYTES_OF_UTF8 = [*range(0xC0), *range(0xC2, 0xF5)]


def vocab_merges_files(folder: ModelFolder) -> TokenizerFiles:
    vocab_path, merges_path = map(folder.find, VOCAB_AND_MERGES)
    if not vocab_path or not merges_path:
        present, absent = VOCAB_AND_MERGES if vocab_path else reversed(VOCAB_AND_MERGES)
        raise tokenizer_error(
            f"{folder.root} has {present} but no {absent}. Add that file, or the model's tokenizer.json."
        )
    bpe_class, config = class_of(folder), folder.read_json("tokenizer_config.json")
    vocab = _read_vocab(vocab_path)
    merges = _read_merges(merges_path, vocab)
    specials = special_tokens_in(folder)
    named = {name: text for name, text in (bpe_class.named | specials.named).items() if text}
    added = _added_tokens(folder, bpe_class, vocab, specials._replace(named=named))
    _require_every_merge(merges_path, merges, vocab.keys() - {token["content"] for token in added.values()})
    if reason := _why_not_of_class(bpe_class, vocab, merges):
        raise needs_tokenizer_json(folder, reason)
    start = "cls_token" if bpe_class is ROBERTA else "bos_token" if config.get("add_bos_token") else ""
    spec = _spec(bpe_class, vocab, merges, add_prefix_space=bool(config.get("add_prefix_space")))
    return TokenizerFiles(
        "json",
        msgspec.json.encode(spec),
        named=dict(sorted(named.items())),
        specials=specials.unnamed,
        added=added,
        start=[named[start]] if start in named else [],
    )


def _spec(
    bpe_class: BpeClass, vocab: dict[str, int], merges: Merges, *, add_prefix_space: bool
) -> dict[str, Any]:
    step: dict[str, Any] = {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": False}
    step["use_regex"] = not bpe_class.pattern  # the library's own regex is GPT-2's
    if bpe_class.pattern:
        step = {"type": "Sequence", "pretokenizers": [split_step(bpe_class.pattern), step]}
    return {
        "version": "1.0",
        "normalizer": bpe_class.normalizer,
        "pre_tokenizer": step,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    }


def _read_vocab(path: Place) -> dict[str, int]:
    try:
        vocab = msgspec.json.decode(read_file(path), type=dict[str, int])
        if sorted(vocab.values()) != list(range(len(vocab))):
            raise ValueError("its ids do not count from 0 without a gap or a repeat")
    except ValueError as error:
        raise tokenizer_error(
            f"{path} is not a whole JSON object of tokens and their ids ({error!s:.200}). "
            "Fetch the file again."
        ) from None
    return dict(sorted(vocab.items(), key=lambda item: item[1]))


def _read_merges(path: Place, vocab: dict[str, int]) -> Merges:
    merges = []
    for number, data in enumerate(read_file(path).splitlines(), 1):
        line = data.decode(errors="replace")
        if line.startswith("#version") or not line.strip():
            continue
        left, _, right = line.strip().partition(" ")
        if left not in vocab or right not in vocab or left + right not in vocab:
            raise tokenizer_error(
                f"{path}, line {number}: {line!r:.60} is not two tokens of vocab.json that make a third. "
                "Fetch both files again, from the same model."
            )
        merges.append((left, right))
    return merges


def _require_every_merge(path: Place, merges: Merges, tokens: set[str]) -> None:
    """A merges.txt that was cut off still loads, and gives wrong ids. But vocab.json shows what it lacks."""
    for token in sorted(tokens - {left + right for left, right in merges}):
        if any(token[:cut] in tokens and token[cut:] in tokens for cut in range(1, len(token))):
            raise tokenizer_error(
                f"{path} has no merge for the token {token!r:.60} of vocab.json, so it may be cut off. "
                "Fetch both files again, or add the model's tokenizer.json."
            )


def _why_not_of_class(bpe_class: BpeClass, vocab: dict[str, int], merges: Merges) -> str:
    """A sign that the merges were learned on other words than the class makes, or an empty string."""
    name = bpe_class.names[0]
    tokens = [(left + right).translate(UNSPELLING) for left, right in merges]
    strays = [token for token in tokens if token.isascii() and not bpe_class.possible_token.fullmatch(token)]
    if len(strays) > len(tokens) // 1000:  # a few may have been put in by hand, as Qwen's `<unk>` was
        return f"{name} would never give tokens such as {strays[0]!r:.60}, so the model splits text otherwise"
    if bpe_class.possible_token.fullmatch("10") and not any(map(re.compile(" ?[0-9]+").fullmatch, tokens)):
        return f"they merge no digits, so the model may split numbers into digits, which {name} doesn't"
    if any(SPELLED_BYTES[byte] not in vocab for byte in _BYTES_OF_UTF8):
        return f"they lack some of the single bytes, so {name} would drop text"
    return ""


def _added_tokens(
    folder: ModelFolder, bpe_class: BpeClass, vocab: dict[str, int], specials: SpecialTokens
) -> dict[str, dict[str, Any]]:
    """Every added or special token with its flags, in the form of an `added_tokens_decoder`."""
    special = [*specials.named.values(), *specials.unnamed]
    listed = folder.read_json("tokenizer_config.json").get("added_tokens_decoder")
    if listed is None:
        ids = folder.read_json("added_tokens.json")
        listed = {n: {"content": text, "special": text in special} for text, n in ids.items()}
    tokens = {int(n): token for n, token in listed.items()}
    # transformers ignores the listed ids, and gives each new token the next free id.
    ids = dict(vocab)
    for n, token in sorted(tokens.items()):
        if (actual := ids.setdefault(token["content"], len(ids))) != n:
            raise needs_tokenizer_json(
                folder,
                f"the added token {token['content']!r:.60} is listed with the id {n}, "
                f"but transformers would give it {actual}",
            )
    for text in special:
        if text not in ids:
            raise tokenizer_error(
                f"the special token {text!r:.60} has no id in vocab.json or among the added tokens in "
                f"{folder.root}. Add the model's added_tokens.json, or name the right tokens (eos_token, "
                "unk_token and the like) in tokenizer_config.json."
            )
        # RoBERTa was trained with a mask token that takes in the space before it.
        usual = {"lstrip": bpe_class is ROBERTA and text == specials.named.get("mask_token")}
        flags = specials.flags.get(text, usual)
        # Where one token has several names, each with flags of its own, transformers picks one set of them.
        if ids[text] not in tokens and special.count(text) > 1 and any(map(flags.get, _MATCHING_FLAGS)):
            raise needs_tokenizer_json(folder, f"the configs leave open how to match {text!r:.60} in a text")
        tokens.setdefault(ids[text], flags | {"content": text, "special": True})
    return {
        str(n): {"special": False, "normalized": not token.get("special")} | token
        for n, token in sorted(tokens.items())
    }
