"""Which split a file's name or a record's `split` column stands for. The words are those of `datasets`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from packline.errors import Problem, RecipeError, of_source
from packline.model.splits import TRAIN
from packline.sources.files import is_document

# `datasets` knows all these words but holdout and heldout. A name with both held-out splits counts as test.
_WORDS = {
    "test": ("test", "testing", "eval", "evaluation", "holdout", "heldout"),
    "validation": ("validation", "valid", "dev", "val"),
    TRAIN: ("train", "training"),
}
HELD_OUT_SPLITS = tuple(split for split in _WORDS if split != TRAIN)
_SPLIT_OF_WORD = {
    word + ending: split
    for split, words in _WORDS.items()
    for word in words
    for ending in ("", "set", "data")
}


TO_TRAIN_ON_ALL = ("To train on all of this source, add ", of_source("split", TRAIN, " to it"), ".")


def splits_in(name: str) -> list[str]:
    """The splits that the words of a name stand for. `gsm_test2.jsonl` has one, and `latest.jsonl` none."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()  # as in gsmTest
    words = re.split(r"[-._ 0-9]+", re.sub("held[-_ ]out", "heldout", spaced))
    found = set(map(_SPLIT_OF_WORD.get, words))
    return [split for split in _WORDS if split in found]


def split_of_value(value: Any) -> str | None:
    """The held-out split that a value in the `split` column stands for."""
    return _held_out(value) if type(value) is str and len(value) <= 100 else None


@lru_cache(maxsize=256)
def _held_out(value: str) -> str | None:
    splits = splits_in(value.strip())
    return splits[0] if splits and TRAIN not in splits else None


def splits_of_files(names: list[str]) -> list[str | None]:
    """The held-out split, if any, for each of a source's files. `names` are paths below its folder."""
    top_folders = {name.partition("/")[0].lower() for name in names if "/" in name}
    has_training_folder = TRAIN in map(_SPLIT_OF_WORD.get, top_folders)
    splits = []
    for name in names:
        *folders, file = name.split("/")
        if not is_document(file):  # a document's name is a title: test_io.py and dev-guide.md name no split
            split = _split_of_file(name, folders, file)
        else:  # a project's test/ folder is part of its code, unless there is a train/ folder beside it
            split = _SPLIT_OF_WORD.get(folders[0].lower()) if folders and has_training_folder else None
        splits.append(None if split == TRAIN else split)
    return splits


def _split_of_file(name: str, folders: list[str], file: str) -> str | None:
    folders = [folder for folder in reversed(folders) if "=" not in folder]  # `env=dev` is a column
    for folder in folders:
        if split := _SPLIT_OF_WORD.get(folder.lower()):
            return split
    named = [splits for splits in map(splits_in, [*folders, file]) if splits]
    if held_out := next((splits[0] for splits in named if TRAIN not in splits), None):
        return held_out
    if named and [TRAIN] not in named:
        remedy = (
            *TO_TRAIN_ON_ALL,
            " To hold this file out, give it a source with ",
            of_source("split", named[0][0]),
            ", or rename it.",
        )
        raise RecipeError(Problem(f"{name} is named for both train and {named[0][0]}.", remedy))
    return None


def are_split_names(values: Iterable[Any]) -> bool:
    """Whether each of these values names a split, and there are both a training and a held-out split."""
    named = [type(value) is str and splits_in(value) for value in values]
    return all(named) and [TRAIN] in named and any(each != [TRAIN] for each in named)
