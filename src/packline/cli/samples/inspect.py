"""`packline inspect`: show a recipe's first samples, or a row of a finished output."""

import os
from itertools import pairwise
from pathlib import Path

from packline.chat.vocabulary import Vocabulary
from packline.cli.commands import OUTPUT_FORMS
from packline.cli.samples.show_samples import show
from packline.errors import RecipeError, disk_errors, version_errors
from packline.model.samples import Samples
from packline.output.history import names
from packline.output.images import ImageList
from packline.output.read_back import WrittenFile, checked_rows, places_of, reaching_the_model
from packline.output.version import read_version
from packline.output.vocabulary_file import VOCABULARY, read_vocabulary
from packline.preview.records import Previewed, first_records
from packline.preview.sampler import Sampler
from packline.recipe import Recipe
from packline.recipe.dates import interval_of


def inspect(
    target: str,
    overrides: list[tuple[str, str]],
    date: str | None,
    records: int | None,
    row: int | None,
    split: str | None,
    full: bool,
) -> None:
    if not _is_output(target, wants_a_row=row is not None or bool(split)):
        recipe = Recipe.load(target, dict(overrides))
        with disk_errors():
            sampler = Sampler(recipe, interval_of(date))
            sampler.warn()
            found = first_records(sampler, records or 3)
        show(found, Vocabulary.of(sampler.encoder), shorten=not full)
    elif overrides or date or records:
        raise RecipeError("--set, --date and -n are for a recipe. For an output, choose a row with --row.")
    else:
        _inspect_row(target, split, row or 0, shorten=not full)


def _is_output(target: str, *, wants_a_row: bool) -> bool:
    path = Path(os.path.expanduser(target))
    if os.path.isfile(path):
        is_in_version = path.suffix not in (".yaml", ".yml") and os.path.exists(path.parent / VOCABULARY)
        if is_in_version or wants_a_row:
            raise RecipeError(f"{path} is a file. To see a written row, give {OUTPUT_FORMS}.")
        return False
    if "://" in target or os.path.isdir(path) or wants_a_row:
        return True
    with disk_errors():
        return "@" in path.name and names.split_name(path)[0].exists


def _inspect_row(output: str, name: str | None, row: int, *, shorten: bool) -> None:
    with version_errors(on_one_line=False):
        version = read_version(folder := names.find_version(output))
        if name and name not in version.splits:
            raise RecipeError(f"--split: {name!r:.40} is not one of: {', '.join(version.splits)}.")
        split = version.splits[name or next(iter(version.splits))]
        if row >= split.tally.rows:
            raise RecipeError(f"--row: {folder} has the rows 0 to {split.tally.rows - 1}. Give one of those.")
        file, in_file = split.locate(row)
        samples = _samples_in(WrittenFile(folder, file, version.layout), in_file)
        samples = ImageList(folder, version.images).labelled(samples) if version.images else samples
        vocabulary = read_vocabulary(folder, version)
    print(f"Row {row} of {split.tally.rows:,}, which is row {in_file} of {file.file.name}.")
    places, records = places_of(samples, version), pairwise(samples.record_offsets.tolist())
    show(
        [Previewed(places[first], samples.slice(first, end), []) for first, end in records],
        vocabulary,
        shorten=shorten,
    )


def _samples_in(written: WrittenFile, row: int) -> Samples:
    for rows in checked_rows(written):
        if row < len(rows):
            break
        row -= len(rows)
    return reaching_the_model(rows.slice(row, row + 1).samples, written.layout)
