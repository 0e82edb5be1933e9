"""Find a tokenizer by file, folder or hub name, and read it into memory. Runs once, on the driver."""

import codecs
import json
import os
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from packline.errors import RecipeError, TransientError
from packline.tokenizers.base import TokenizerFiles
from packline.tokenizers.ranks import PRESETS, Preset, rank_files
from packline.tokenizers.sentencepiece import SentencePieceTokenizer

_MODELS = ["tokenizer.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "tiktoken.model"]
_CONFIGS = [
    *["tokenizer_config.json", "special_tokens_map.json", "generation_config.json"],
    *["chat_template.jinja", "chat_template.json", "additional_chat_templates/*.jinja", "added_tokens.json"],
]
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_RANK_LINE = re.compile(rb"\s*[A-Za-z0-9+/]+=* \d+\r?\n")


def read_tokenizer(name: str, folder: Path, preset: Preset | None) -> TokenizerFiles:
    """Read the tokenizer that `name` means: a path from `folder` if there is one, else a hub model.

    `preset` goes with a tiktoken rank file.
    """
    path = folder / os.path.expanduser(name)
    if not path.exists():
        if not _HUB_NAME.fullmatch(name) or name.endswith((".json", ".model", ".tiktoken")):
            raise RecipeError(f"tokenizer.path: {path} does not exist. Give a file, a folder or a hub name.")
        path = _download(name, path)
    if path.is_file():
        files = _read_model(path, preset)
        return _with_config(files, path.parent) if path.name == "tokenizer.json" else files
    model = next((path / each for each in _MODELS if (path / each).is_file()), None)
    if model is None:
        raise RecipeError(f"tokenizer.path: {path} holds none of {', '.join(_MODELS)}. Name the file itself.")
    if preset and (path / "tokenizer.model").is_file():
        model = path / "tokenizer.model"
    files = _read_model(model, preset)
    return files if files.templates else _with_config(files, path)  # a preset with a template says it all


def _download(name: str, not_found: Path) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    was_quiet = are_progress_bars_disabled()
    disable_progress_bars()
    try:
        return Path(snapshot_download(name, allow_patterns=_MODELS + _CONFIGS))
    except Exception as error:
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        refused = (errors.RepositoryNotFoundError, errors.HFValidationError)
        if status in (401, 403, 404) or isinstance(error, refused):
            raise RecipeError(
                f"tokenizer.path: {not_found} does not exist, and the Hugging Face hub has no model {name!r} "
                "that you may read. Check the spelling; for a gated or private model, set HF_TOKEN."
            ) from None
        raise TransientError(
            f"tokenizer.path: {not_found} does not exist, and {name!r} could not be fetched from the Hugging "
            f"Face hub ({type(error).__name__}). Check the network, or give a local folder."
        ) from None
    finally:
        if not was_quiet:
            enable_progress_bars()


def _read_model(path: Path, preset: Preset | None) -> TokenizerFiles:
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if data.startswith(b"version https://git-lfs"):
        raise RecipeError(f"tokenizer.path: {path} is only a Git LFS pointer. Run `git lfs pull` there.")
    if _RANK_LINE.match(data):
        if preset is None:
            raise RecipeError(
                f"tokenizer.path: {path} is a tiktoken rank file, which names no pattern or special tokens. "
                f"Set tokenizer.pattern and tokenizer.specials, or tokenizer.preset ({', '.join(PRESETS)})."
            )
        return rank_files(data, preset)
    if preset is not None:
        raise RecipeError(
            f"tokenizer.path: {path} is not a tiktoken rank file (a base64 token and its rank on each line). "
            "Give that file, or remove the preset or pattern."
        )
    return TokenizerFiles("json" if re.match(rb'\s*\{\s*"', data) else "sentencepiece", data)


def _with_config(files: TokenizerFiles, folder: Path) -> TokenizerFiles:
    try:
        return _apply_config(files, folder)
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise RecipeError(
            f"tokenizer.path: the files in {folder} are not as transformers saves them ({error!r:.200}). "
            "Fetch the model's files again."
        ) from None


def _apply_config(files: TokenizerFiles, folder: Path) -> TokenizerFiles:
    config = _read_json(folder / "tokenizer_config.json")
    tokens = _read_json(folder / "special_tokens_map.json") | {k: v for k, v in config.items() if v}
    extra = tokens.get("extra_special_tokens") or []
    if isinstance(extra, dict):
        tokens, extra = tokens | extra, []
    stop_ids = _read_json(folder / "generation_config.json").get("eos_token_id")
    added = {
        str(token_id): {"content": text, "special": False, "normalized": True}
        for text, token_id in _read_json(folder / "added_tokens.json").items()
        if files.kind == "sentencepiece"  # a tokenizer.json lists them itself
    }
    files = replace(
        files,
        templates=_own_templates(folder, config),
        named={
            name: _content(token)
            for name, token in sorted(tokens.items())
            if name.endswith("_token") and isinstance(token, str | dict)
        },
        specials=[_content(token) for token in [*(tokens.get("additional_special_tokens") or []), *extra]],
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


def _require_plain_sentencepiece(config: dict[str, Any], files: TokenizerFiles, folder: Path) -> None:
    """Refuse a config under which transformers would give other ids than packline can."""
    declared = {*files.declared_specials, *(token["content"] for token in files.added.values())}
    strips = any(token.get("lstrip") or token.get("rstrip") for token in files.added.values())
    changed = strips or not declared <= SentencePieceTokenizer(files.model).added.keys()
    changed |= config.get("legacy") is False and not files.prefix_once
    if changed or config.get("add_prefix_space") is False:
        raise RecipeError(
            f"tokenizer.path: the config in {folder} changes how its SentencePiece model splits text, and "
            "there is no tokenizer.json that says how. Make one with transformers' `save_pretrained`."
        )


def _own_templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    paths = {
        "default": folder / "chat_template.jinja",
        "tool_use": folder / "additional_chat_templates" / "tool_use.jinja",
    }
    if saved := {name: read_template(path) for name, path in paths.items() if path.is_file()}:
        return saved
    template = config.get("chat_template") or _read_json(folder / "chat_template.json").get("chat_template")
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


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise RecipeError(f"{path} is not a JSON object ({error}). Fetch the model's files again.") from None
