"""The special tokens that a model's configs declare."""

from typing import Any, NamedTuple

from packline.tokenizers.files.folder import ModelFolder


class SpecialTokens(NamedTuple):
    named: dict[str, str]  # "eos_token" and the like. An empty text unsets the token
    unnamed: list[str]
    flags: dict[str, dict[str, Any]]  # by text, `lstrip` and the like, for the tokens that are saved with any


def special_tokens_in(folder: ModelFolder) -> SpecialTokens:
    config = folder.read_json("tokenizer_config.json")
    tokens = _declared(config)
    # Only in this case does transformers read the older file, whose tokens then override the config's.
    if "added_tokens_decoder" in config:
        return tokens
    saved = folder.read_json("special_tokens_map.json")
    if tokens.unnamed:  # for this one key, the config wins
        saved.pop("additional_special_tokens", None)
    older = _declared(saved)
    return SpecialTokens(
        tokens.named | older.named, tokens.unnamed + older.unnamed, tokens.flags | older.flags
    )


def _declared(config: dict[str, Any]) -> SpecialTokens:
    extra = config.get("extra_special_tokens") or []
    if isinstance(extra, dict):
        config, extra = config | extra, []
    named = {
        name: token or ""
        for name, token in config.items()
        if name.endswith("_token") and isinstance(token, str | dict | None)
    }
    unnamed = [*(config.get("additional_special_tokens") or []), *extra]
    return SpecialTokens(
        {name: _content(token) for name, token in named.items()},
        list(map(_content, unnamed)),
        {token["content"]: token for token in [*named.values(), *unnamed] if isinstance(token, dict)},
    )


def _content(token: str | dict[str, str]) -> str:
    return token if isinstance(token, str) else token["content"]
