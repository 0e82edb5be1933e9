"""A model's files: a folder on a disk or in object storage, or one commit of a hub model in its cache."""

import codecs
import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packline.errors import RecipeError, TransientError
from packline.storage import Place, place_of
from packline.storage.disk import DiskPlace
from packline.storage.remote.hub import quiet_downloads
from packline.tokenizers.base import tokenizer_error

# In order of preference.
MODEL_FILES = [
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tiktoken.model",
]
VOCAB_AND_MERGES = ["vocab.json", "merges.txt"]
# Many models have these beside a tokenizer.json. They are fetched only if a model has none of the above.
FALLBACK_FILES = ["tekken.json", *VOCAB_AND_MERGES]
TEMPLATE_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
_FETCHED = [
    *MODEL_FILES,
    *TEMPLATE_FILES.values(),
    *["config.json", "generation_config.json", "chat_template.json"],
    *["tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"],
    *["processor_config.json", "preprocessor_config.json"],
]
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_LARGEST_FILE_MB = 250  # several times the largest tokenizers


@dataclass(frozen=True)
class ModelFolder:
    path: Place  # the folder, or the tokenizer file if the recipe names a file
    name: str  # the model's hub name, or the last part of its path. The name may be published
    commit: str | None = None  # set only for a hub model
    not_cached: Collection[str] = ()  # files that the hub has, or may have, and that could not be fetched

    @cached_property
    def is_file(self) -> bool:
        return self.path.state() is not None

    @property
    def root(self) -> Place:
        """The folder that holds the model's files."""
        return self.path.parent if self.is_file else self.path

    @property
    def is_bare_file(self) -> bool:
        """Whether the path is a tokenizer file that is read alone, without the configs beside it."""
        return self.is_file and self.path.name not in ("tokenizer.json", *VOCAB_AND_MERGES)

    def find(self, name: str) -> Place | None:
        """The path of one of the model's files, or None if the model has no such file.

        Raises `TransientError` if the model may have the file, but it is not in the cache.
        """
        if name in self.not_cached:
            raise TransientError(
                f"tokenizer.path: {name} of {self.name} is not in the Hugging Face cache, and the hub is "
                "out of reach or refuses access. If the model has that file, it can change the tokens, the "
                "masks or the packing. Run once with access to the hub (without HF_HUB_OFFLINE, and with "
                "HF_TOKEN for a gated model), or give a folder with all of the model's files."
            )
        path = self.root / name
        return path if path.state() else None

    def read_json(self, name: str) -> dict[str, Any]:
        """Read one of the model's JSON files. The result is empty if the model has no such file."""
        if (path := self.find(name)) is None:
            return {}
        try:
            return dict(json.loads(read_file(path)))
        except (ValueError, TypeError) as error:
            raise RecipeError(
                f"{path} is not a JSON object ({error}). Fetch the model's files again."
            ) from None


def read_file(path: Place) -> bytes:
    """The content of one of a model's small files, without a byte order mark."""
    if (state := path.state()) and state.size > _LARGEST_FILE_MB * 10**6:
        raise RecipeError(
            f"{path} has over {_LARGEST_FILE_MB} MB, which is too much for a tokenizer or a template. "
            "If it holds the model's weights, give its folder."
        )
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if data.startswith(b"version https://git-lfs"):
        raise RecipeError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in the model's clone.")
    return data


def find_model(name: str, start: Path, revision: str | None = None) -> ModelFolder:
    """Resolve `name` as a URI, as a path relative to `start` if that path exists, or else as a hub model."""
    place = place_of(name, start)
    if isinstance(place, DiskPlace):
        path = (start / os.path.expanduser(name)).absolute()  # unlike `place`, follows a link before a `..`
        if not path.exists():
            if not _HUB_NAME.fullmatch(name) or name.endswith((".json", ".model", ".tiktoken", "merges.txt")):
                raise tokenizer_error(f"{path} does not exist. Give a file, a folder or a hub name.")
            return _from_hub(name, revision, path)
        place = DiskPlace(str(path))
    if revision:
        raise RecipeError(
            f"tokenizer.revision is for a hub name, but {place} is a file or a folder. Remove the revision."
        )
    folder = ModelFolder(place, Path(name).name or ".")  # the rest of the path is private
    if not folder.is_file and place.children() is None:
        raise tokenizer_error(f"{place} does not exist. Give a file, a folder or a hub name.")
    return folder


def _from_hub(name: str, revision: str | None, not_found: Path) -> ModelFolder:
    folder = _download(name, revision, _FETCHED, not_found)
    if any(file in folder.not_cached or folder.find(file) for file in MODEL_FILES):
        return folder
    return _download(name, folder.commit or revision, [*_FETCHED, *FALLBACK_FILES], not_found)


def _download(name: str, revision: str | None, files: list[str], not_found: Path) -> ModelFolder:
    from huggingface_hub import errors, snapshot_download

    try:
        with quiet_downloads():
            path = Path(snapshot_download(name, revision=revision, allow_patterns=files))
    except errors.RevisionNotFoundError:
        raise RecipeError(
            f"tokenizer.revision: {name} has no commit, branch or tag {revision!r:.80} on the Hugging Face "
            "hub. Correct it, or remove it to get the newest."
        ) from None
    except Exception as error:
        # Newer releases of the library refuse a cache that they know to be partial.
        if not (partial := getattr(error, "snapshot_path", None)):
            raise _explained(error, name, revision, not_found) from None
        path = Path(partial)
    if path.parent.name != "snapshots":
        return ModelFolder(place_of(path), name)
    return ModelFolder(place_of(path), name, path.name, _not_cached(name, path, files))


def _explained(error: Exception, name: str, revision: str | None, not_found: Path) -> Exception:
    from huggingface_hub import errors

    model = f"{name!r} at revision {revision!r:.80}" if revision else repr(name)
    status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
    if status in (401, 403, 404) or isinstance(
        error, errors.RepositoryNotFoundError | errors.HFValidationError
    ):
        return tokenizer_error(
            f"{not_found} does not exist, and the Hugging Face hub has no model {model} "
            "that you may read. Check the spelling; for a gated or private model, set HF_TOKEN."
        )
    return TransientError(
        f"tokenizer.path: {not_found} does not exist, and {model} could not be fetched from the Hugging "
        f"Face hub ({type(error).__name__}). Check the network and HF_HUB_OFFLINE, give a local folder, "
        "or set tokenizer.revision to a commit that is in the cache."
    )


def _not_cached(name: str, snapshot: Path, files: list[str]) -> set[str]:
    """The files that the model has or may have on the hub, but that the cached snapshot lacks.

    When the hub is unreachable, `snapshot_download` returns whichever files an earlier program happened to
    fetch. So a file that is missing from the snapshot may still exist.
    """
    # In this folder, the cache notes the files that the hub does not have.
    absent = snapshot.parent.parent / ".no_exist" / snapshot.name
    unknown = {file for file in files if not (snapshot / file).exists() and not (absent / file).exists()}
    if unknown and (listed := _files_on_hub(name, snapshot.name)) is not None:
        with suppress(OSError):  # a cache may be read-only
            for file in unknown - listed:
                (absent / file).parent.mkdir(parents=True, exist_ok=True)
                (absent / file).touch()
        return unknown & listed
    # If the folder exists, transformers filled the cache. It fetches every extra template that the model has,
    # but never notes one as absent. So a missing tool_use template does not exist.
    return unknown - {TEMPLATE_FILES["tool_use"]} if absent.is_dir() else unknown


def _files_on_hub(name: str, commit: str) -> set[str] | None:
    """The names of the model's files at this commit, or None if neither the cache nor the hub can tell."""
    import huggingface_hub

    with suppress(Exception):  # older releases of huggingface_hub cache no listing
        return {file.path for file in huggingface_hub.get_cached_repo_tree(name, revision=commit)}
    with suppress(Exception):  # the error types depend on which HTTP library huggingface_hub uses
        return set(huggingface_hub.list_repo_files(name, revision=commit))
    return None
