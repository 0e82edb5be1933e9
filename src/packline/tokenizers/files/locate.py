"""Read a tokenizer and its config into memory. Runs once, on the driver."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from packline.errors import RecipeError, Setting, about
from packline.storage import Place
from packline.tokenizers.base import TokenizerFiles, tokenizer_error
from packline.tokenizers.files.folder import (
    FALLBACK_FILES,
    MODEL_FILES,
    TEMPLATE_FILES,
    VOCAB_AND_MERGES,
    ModelFolder,
    find_model,
    read_file,
)
from packline.tokenizers.files.special_tokens import special_tokens_in
from packline.tokenizers.files.tekken import is_tekken, tekken_files
from packline.tokenizers.files.vocab_merges import vocab_merges_files
from packline.tokenizers.sentencepiece import SentencePieceTokenizer
from packline.tokenizers.tiktoken_ranks import PRESETS, Preset, rank_files

_RANK_LINE = re.compile(rb"\s*[A-Za-z0-9+/]+=* \d+\r?\n")
_VOCAB_OR_MERGES = re.compile(rb'#version|\s*\{(\s*"([^"\\]|\\.)+"\s*:\s*\d+\s*,){3}')


def read_tokenizer(name: str, start: Path, preset: Preset | None) -> TokenizerFiles:
    """Read the tokenizer `name`: a URI, a path from `start` or a hub model. `preset` is for a rank file."""
    return tokenizer_in(find_model(name, start), preset)


def tokenizer_in(folder: ModelFolder, preset: Preset | None) -> TokenizerFiles:
    model = _model_file(folder, preset)
    with _config_errors(folder):
        if model.name in VOCAB_AND_MERGES and not preset:
            files = vocab_merges_files(folder)
        else:
            files = _read_model(model, preset)
            # A preset that has a template needs nothing from the model's config.
            if folder.is_bare_file or files.templates:
                return files
            is_tekken_file = files.kind == "ranks" and not preset
            files = _with_tekken_config(files, folder) if is_tekken_file else _with_config(files, folder)
        stop_ids = folder.read_json("generation_config.json").get("eos_token_id")
        stop_ids = [stop_ids] if isinstance(stop_ids, int) else stop_ids or []
        return replace(files, templates=templates_in(folder), stop_ids=stop_ids)


def _model_file(folder: ModelFolder, preset: Preset | None) -> Place:
    if folder.is_bare_file:
        return folder.path
    if folder.is_file:  # as in transformers, a tokenizer.json comes before the vocab.json and merges.txt
        return folder.find("tokenizer.json") or folder.path
    names = [*MODEL_FILES, *FALLBACK_FILES]
    if model := next(filter(None, map(folder.find, ["tokenizer.model", *names] if preset else names)), None):
        return model
    raise tokenizer_error(f"{folder.path} holds none of {', '.join(names)}. Name the file itself.")


def _read_model(path: Place, preset: Preset | None) -> TokenizerFiles:
    with about("tokenizer.path"):
        data = read_file(path)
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
    is_json = re.match(rb'\s*\{\s*"', data)
    if path.name == "tekken.json" or (is_json and is_tekken(data)):
        return tekken_files(data, str(path))
    if _VOCAB_OR_MERGES.match(data):
        raise tokenizer_error(
            f"{path} is only the vocabulary or the merges of a tokenizer. Put both files in a folder with "
            "the model's configs, as vocab.json and merges.txt, and give that folder."
        )
    return TokenizerFiles("json" if is_json else "sentencepiece", data)


@contextmanager
def _config_errors(folder: ModelFolder) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise tokenizer_error(
            f"the files in {folder.root} are not as transformers saves them "
            f"({error!r:.200}). Fetch the model's files again."
        ) from None


def _with_config(files: TokenizerFiles, folder: ModelFolder) -> TokenizerFiles:
    config, specials = folder.read_json("tokenizer_config.json"), special_tokens_in(folder)
    # A tokenizer.json lists its added tokens itself.
    ids = folder.read_json("added_tokens.json") if files.kind == "sentencepiece" else {}
    added = {str(n): {"content": text, "special": False, "normalized": True} for text, n in ids.items()}
    files = replace(
        files,
        named={name: text for name, text in sorted(specials.named.items()) if text},
        specials=specials.unnamed,
        added=files.added or added | config.get("added_tokens_decoder", {}),
    )
    if files.kind == "sentencepiece":
        is_llama = str(config.get("tokenizer_class")).startswith("Llama")
        files = replace(files, prefix_once=is_llama and not config.get("legacy"))  # as in transformers
        _require_plain_sentencepiece(config, files, folder)
        if config.get("add_bos_token") is False:  # beside a tokenizer.json, transformers ignores this
            return replace(files, start=[])
    return files


def _with_tekken_config(files: TokenizerFiles, folder: ModelFolder) -> TokenizerFiles:
    """A config may choose other named tokens among a tekken file's special tokens, but may not add any."""
    ids = {token["content"]: int(n) for n, token in files.added.items()}
    decoder = folder.read_json("tokenizer_config.json").get("added_tokens_decoder", {})
    listed = folder.read_json("added_tokens.json") | {each["content"]: int(n) for n, each in decoder.items()}
    specials = special_tokens_in(folder)
    named = {name: text for name, text in specials.named.items() if text}
    for text in [*listed, *named.values(), *specials.unnamed]:
        if text not in ids or listed.get(text, ids[text]) != ids[text]:
            raise tokenizer_error(
                f"the config in {folder.root} has the token {text!r:.60}, which tekken.json lacks or gives "
                "another id. Add the model's tokenizer.json. Or name tekken.json itself, to read it alone."
            )
    return replace(files, named=files.named | named)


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


def templates_in(folder: ModelFolder) -> dict[str, str]:
    """The model's own chat templates, by name."""
    paths = {name: folder.find(file) for name, file in TEMPLATE_FILES.items()}
    if saved := {name: read_template(path) for name, path in paths.items() if path}:
        return saved
    template = folder.read_json("tokenizer_config.json").get("chat_template")
    template = template or folder.read_json("chat_template.json").get("chat_template")
    if isinstance(template, list):
        with _config_errors(folder):
            return {each["name"]: each["template"] for each in template if each["name"] in paths}
    return {"default": template} if template else {}


def processors_template(folder: ModelFolder) -> str | None:
    """The template that transformers' processor has in place of the tokenizer's, if any."""
    template = folder.read_json("chat_template.json").get("chat_template")
    return template if type(template) is str else None


def read_template(path: Place) -> str:
    try:
        return re.sub(r"\r\n?", "\n", read_file(path).decode())
    except UnicodeDecodeError:
        raise RecipeError(f"{path} is not UTF-8 text. Save the template as UTF-8.") from None
