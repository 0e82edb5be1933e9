"""Read a tokenizer and its config into memory. Runs once, on the driver."""

import codecs
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from packline.errors import RecipeError, Setting
from packline.tokenizers.base import TokenizerFiles, tokenizer_error
from packline.tokenizers.folder import MODEL_FILES, TEMPLATE_FILES, ModelFolder, find_model
from packline.tokenizers.sentencepiece import SentencePieceTokenizer
from packline.tokenizers.tiktoken_ranks import PRESETS, Preset, rank_files

_RANK_LINE = re.compile(rb"\s*[A-Za-z0-9+/]+=* \d+\r?\n")


def read_tokenizer(name: str, start: Path, preset: Preset | None) -> TokenizerFiles:
    """Read the tokenizer `name`, a path relative to `start` or a hub model. `preset` is for a rank file."""
    return tokenizer_in(find_model(name, start), preset)


def tokenizer_in(folder: ModelFolder, preset: Preset | None) -> TokenizerFiles:
    if folder.path.is_file():
        files = _read_model(folder.path, preset)
        return files if folder.is_bare_file else _with_config(files, folder)
    names = ["tokenizer.model", *MODEL_FILES] if preset else MODEL_FILES
    if (model := next(filter(None, map(folder.find, names)), None)) is None:
        raise tokenizer_error(f"{folder.path} holds none of {', '.join(MODEL_FILES)}. Name the file itself.")
    files = _read_model(model, preset)
    # A preset that has a template needs nothing from the model's config.
    return files if files.templates else _with_config(files, folder)


def _read_model(path: Path, preset: Preset | None) -> TokenizerFiles:
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if data.startswith(b"version https://git-lfs"):
        raise tokenizer_error(f"{path} is only a Git LFS pointer. Run `git lfs pull` there.")
    if _RANK_LINE.match(data):
        if preset is None:
            raise tokenizer_error(
                f"{path} is a tiktoken rank file, which names no pattern or special tokens. "
                f"Set tokenizer.pattern and tokenizer.specials, or tokenizer.preset ({', '.join(PRESETS)})."
            )
        return rank_files(data, preset)
    if preset is not None:
        raise tokenizer_error(
            f"{path} is not a tiktoken rank file (a base64 token and its rank on each line).",
            ("Give that file", Setting("tokenizer.preset", ", or remove the preset or pattern"), "."),
        )
    return TokenizerFiles("json" if re.match(rb'\s*\{\s*"', data) else "sentencepiece", data)


def _with_config(files: TokenizerFiles, folder: ModelFolder) -> TokenizerFiles:
    try:
        return _apply_config(files, folder)
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise tokenizer_error(
            f"the files in {folder.path} are not as transformers saves them "
            f"({error!r:.200}). Fetch the model's files again."
        ) from None


def _apply_config(files: TokenizerFiles, folder: ModelFolder) -> TokenizerFiles:
    config = folder.read_json("tokenizer_config.json")
    named, specials = _special_tokens(config)
    # Only in this case does transformers read the older file, whose tokens then override the config's.
    if "added_tokens_decoder" not in config:
        older = folder.read_json("special_tokens_map.json")
        if specials:  # for this one key, the config wins
            older.pop("additional_special_tokens", None)
        older_named, older_specials = _special_tokens(older)
        named, specials = named | older_named, specials + older_specials
    stop_ids = folder.read_json("generation_config.json").get("eos_token_id")
    # A tokenizer.json lists its added tokens itself.
    ids = folder.read_json("added_tokens.json") if files.kind == "sentencepiece" else {}
    added = {str(n): {"content": text, "special": False, "normalized": True} for text, n in ids.items()}
    files = replace(
        files,
        templates=_own_templates(folder, config),
        named={name: text for name, text in sorted(named.items()) if text},
        specials=specials,
        added=files.added or added | config.get("added_tokens_decoder", {}),
        stop_ids=[stop_ids] if isinstance(stop_ids, int) else stop_ids or [],
    )
    if files.kind == "sentencepiece":
        is_llama = str(config.get("tokenizer_class")).startswith("Llama")
        files = replace(files, prefix_once=is_llama and not config.get("legacy"))  # as in transformers
        _require_plain_sentencepiece(config, files, folder)
        if config.get("add_bos_token") is False:  # beside a tokenizer.json, transformers ignores this
            return replace(files, start=[])
    return files


def _special_tokens(config: dict[str, Any]) -> tuple[dict[str, str], list[str]]:
    """Return the named special tokens and the unnamed ones. An empty text unsets a named token."""
    extra = config.get("extra_special_tokens") or []
    if isinstance(extra, dict):
        config, extra = config | extra, []
    named = {
        name: _content(token or "")
        for name, token in config.items()
        if name.endswith("_token") and isinstance(token, str | dict | None)
    }
    return named, [_content(token) for token in [*(config.get("additional_special_tokens") or []), *extra]]


def _require_plain_sentencepiece(config: dict[str, Any], files: TokenizerFiles, folder: ModelFolder) -> None:
    """Refuse a config under which transformers would give other ids than packline can."""
    declared = {*files.declared_specials, *(token["content"] for token in files.added.values())}
    strips = any(token.get("lstrip") or token.get("rstrip") for token in files.added.values())
    changed = strips or not declared <= SentencePieceTokenizer(files.model).added.keys()
    changed |= config.get("legacy") is False and not files.prefix_once
    if changed or config.get("add_prefix_space") is False:
        raise tokenizer_error(
            f"the config in {folder.path} changes how its SentencePiece model splits text, "
            "and there is no tokenizer.json that says how. Make one with transformers' `save_pretrained`."
        )


def _own_templates(folder: ModelFolder, config: dict[str, Any]) -> dict[str, str]:
    paths = {name: folder.find(file) for name, file in TEMPLATE_FILES.items()}
    if saved := {name: read_template(path) for name, path in paths.items() if path}:
        return saved
    template = config.get("chat_template") or folder.read_json("chat_template.json").get("chat_template")
    if isinstance(template, list):
        return {each["name"]: each["template"] for each in template if each["name"] in paths}
    return {"default": template} if template else {}


def read_template(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise RecipeError(f"{path} is not UTF-8 text. Save the template as UTF-8.") from None


def _content(token: str | dict[str, str]) -> str:
    return token if isinstance(token, str) else token["content"]
