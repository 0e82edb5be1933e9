"""Read an untokenized output as a source: one version's records, each in the split that it was in."""

from collections.abc import Iterable

from packline.errors import PacklineError, RecipeError
from packline.model.splits import TRAIN
from packline.output.history.names import FINGERPRINT, find_version, split_name
from packline.output.version import Version, read_version, require_size, whole_version
from packline.storage import Place

_OF_ANY_RECORD = ("id", "tools", "chat_template_kwargs")
_FORMS = {
    "sft": ("messages", "text", "segments"),
    "preference": ("prompt", "chosen", "rejected"),
    "reward": ("prompt", "chosen", "rejected"),
    "kto": ("messages", "label"),
    "rl": ("prompt", "ground_truth"),
}


def output_files(place: Place, own_output: Place, split: str | None) -> list[tuple[Place, str | None]] | None:
    """Each file with its held-out split, or None if `place` is no output, version or OUTPUT@NAME.

    `split` picks one of the version's splits. If the version has only one, `split` renames it.
    """
    is_file = (state := place.state()) and state.size
    if is_file or place == own_output or not (whole_version(place) or _has_versions(place)):
        return None
    try:
        version = read_version(folder := find_version(str(place)))
        for each in version.row_files:
            require_size(folder, each.file)
    except PacklineError as error:
        raise RecipeError(*error.problems) from None
    if version.layout.profile.tokenized:
        raise RecipeError(
            f"{place} holds tokens, and a source holds text. Give that output's own sources, or an output "
            "that was written with `trainer: messages`."
        )
    if split and len(version.splits) > 1 and split not in version.splits:
        raise RecipeError(f"{place} holds the splits {list(version.splits)}. Set `split` to one of them.")
    wanted = [split] if split in version.splits else list(version.splits)
    return [
        (folder / each.file.name, split or (None if name == TRAIN else name))
        for name in wanted
        for each in version.splits[name].files
    ]


def _has_versions(place: Place) -> bool:
    output, _ = split_name(str(place))
    return output.exists and any(map(FINGERPRINT.fullmatch, output.root.children() or {}))


def versions_holding(files: Iterable[Place]) -> list[Version]:
    """The versions that these files belong to. Two of one output would repeat their records."""
    found: dict[Place, Version] = {}
    for folder in dict.fromkeys(file.parent for file in files if FINGERPRINT.fullmatch(file.parent.name)):
        if (version := whole_version(folder)) and found.setdefault(folder.parent, version) is not version:
            raise RecipeError(
                f"it covers several versions of the output {folder.parent}. Give that folder to read the "
                "latest, or OUTPUT@NAME."
            )
    return list(found.values())


def fields_beside(version: Version) -> list[str]:
    """The kept fields. They were no part of the samples then, so they must not become one now."""
    form = _FORMS[version.layout.task or "sft"]
    return [name for name in version.layout.kept if name not in (*form, *_OF_ANY_RECORD)]
