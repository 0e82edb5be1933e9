"""Decide which of the sources' files are held out, and keep each such file out of every other source."""

import logging
from collections import defaultdict
from itertools import groupby

from msgspec.structs import replace

from packline.errors import Problem, RecipeError, about, of_source
from packline.model.splits import TRAIN
from packline.recipe import Recipe
from packline.recipe.dates import Interval, fill_dates
from packline.recipe.settings import place_in
from packline.runs.manifests import InputFile
from packline.sources.finding.hub_datasets import is_whole_dataset
from packline.sources.split_names import splits_of_files
from packline.storage import place_of

log = logging.getLogger("packline")


def with_splits(recipe: Recipe, inputs: list[InputFile], interval: Interval) -> list[InputFile]:
    """The input files to read. A file that is named after a held-out split is given that split."""
    # By a source's `split`, by an earlier output, or by a data set's card.
    given = {file for file in inputs if file.split}
    by_source = [list(files) for _, files in groupby(inputs, lambda file: file.source)]
    claimed = _held_out_whole(recipe, inputs)  # a source's own `split` takes priority over file names
    by_source = [_split_by_name(recipe, _without(claimed, files), interval) for files in by_source]
    claimed = _held_out_whole(recipe, [file for files in by_source for file in files])
    inputs = [file for files in by_source for file in _without(claimed, files)]

    by_name = defaultdict(list)
    for file in inputs:
        if file.split and (file not in given or _follows_card(recipe, file.source)):
            by_name[file.source, file.split].append(file)
    if by_name and all(file.is_held_out for file in inputs):
        (number, split), files = next(iter(by_name.items()))
        problem = f"{_named(files)} would go to the {split} split by name, which leaves nothing to train on."
        remedy = (
            *("To train on this source, add ", of_source("split", TRAIN, " to it")),
            *(". To write only a held-out split, add ", of_source("split", split), "."),
        )
        raise RecipeError(Problem(problem, remedy, key=f"sources[{number}]"))
    for (number, split), files in by_name.items():
        said = f"sources[{number}]: the {split} split gets {_named(files)}"
        if _follows_card(recipe, number):
            log.info(f"{said}, as in the data set.")
        else:
            log.warning(f"{said}, by name. To train on all of this source, add `split: train` to it.")
    return inputs


def _follows_card(recipe: Recipe, number: int) -> bool:
    source = recipe.sources[number]
    return bool(source.path) and not source.split and is_whole_dataset(place_in(recipe, source.path or ""))


def _split_by_name(recipe: Recipe, files: list[InputFile], interval: Interval) -> list[InputFile]:
    """Give one source's files the splits that their names suggest.

    A path that names a single file is left alone, because the user asked for just that file.
    """
    source = recipe.sources[files[0].source]
    if any(file.split for file in files) or not source.path:
        return files
    given = place_in(recipe, fill_dates(source.path, interval)).pinned()
    if str(given) == files[0].path or is_whole_dataset(given):
        return files
    with about(f"sources[{files[0].source}]"):
        splits = splits_of_files([file.name for file in files])
    return [replace(file, split=split) for file, split in zip(files, splits, strict=True)]


def _held_out_whole(recipe: Recipe, inputs: list[InputFile]) -> dict[str, InputFile]:
    """The files that are held out whole, by real path.

    A source with a `where` or a transform may hold out only part of a file. Curate finds those records.
    """
    whole = [each.path and not (each.where or each.transform) for each in recipe.sources]
    return {_real_path(file): file for file in reversed(inputs) if file.is_held_out and whole[file.source]}


def _without(claimed: dict[str, InputFile], files: list[InputFile]) -> list[InputFile]:
    """One source's files, without those that would be trained on although they are held out elsewhere."""
    if not claimed:
        return files
    taken = {
        file: claimed[real]
        for file in files
        if not file.is_held_out and (real := _real_path(file)) in claimed
    }
    if not taken:
        return files
    number, holder = files[0].source, next(iter(taken.values()))
    if len(taken) == len(files):
        raise RecipeError(
            f"sources[{number}] has only {_named(files)}, which sources[{holder.source}] holds out. To keep "
            f"that out of training, remove sources[{number}]. To train on it, give "
            f"sources[{holder.source}] a path that leaves it out."
        )
    log.warning(
        f"sources[{number}] goes without {_named(list(taken))}, which sources[{holder.source}] holds out."
    )
    return [file for file in files if file not in taken]


def _real_path(file: InputFile) -> str:
    is_query = file.path == file.name
    return "" if is_query else str(place_of(file.path).real())


def _named(files: list[InputFile]) -> str:
    return files[0].name if len(files) == 1 else f"{len(files):,} files such as {files[0].name}"
