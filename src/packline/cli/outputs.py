"""`packline verify` and `packline inspect` on a finished output, wherever it has been copied to."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from packline.cli.inspect import show
from packline.engines.local import LocalEngine
from packline.errors import PacklineError, RecipeError, Unreadable, one_line, version_errors
from packline.model.samples import Samples
from packline.output.names import find_version
from packline.output.read_back import (
    Written,
    checked_rows,
    places_of,
    problem_with,
    problem_with_bytes,
    reaching_the_model,
)
from packline.output.version import Version, read_version
from packline.output.vocabulary_file import read_vocabulary
from packline.preview.records import Previewed
from packline.storage import Place


@contextmanager
def _opened(output: str) -> Iterator[tuple[Place, Version]]:
    with version_errors(on_one_line=False):
        folder = find_version(output)
        yield folder, read_version(folder)


def verify_output(output: str) -> None:
    with _opened(output) as (folder, version):
        tasks = [Written(folder, file, version.layout) for file in version.row_files]
        scratch = Path(tempfile.gettempdir(), "unused")  # only a shuffle would make it
        with closing(LocalEngine(None, scratch)) as engine:
            problems = engine.map("verify", problem_with, tasks)
        problems += [problem_with_bytes(folder, file) for file in version.other_files]
        strays = list(_strays(folder, version))
        if any(problems):
            raise Unreadable(*strays, *filter(None, problems))
        if strays:
            raise PacklineError(*(f"{stray}." for stray in strays))
    print(one_line(f"{folder} is intact, in all {len(version.stored_files):,} files."))
    for name, split in version.splits.items():
        print(f"{name}: {split.tally}")


def _strays(folder: Place, version: Version) -> Iterator[str]:
    """Files that the version does not list, but that a trainer would take for records.

    `datasets` goes by the card's patterns, and keeps its own caches here. MindFormers searches below.
    """
    listed, file_format = {file.name for file in version.stored_files}, version.layout.file_format
    starts = tuple(f"{split}-" for split in version.splits) if file_format.read_by_datasets else ""
    for name in sorted({entry.name for entry in folder.walk()} - listed):
        if name.startswith(starts) and name.endswith(file_format.suffix):
            yield f"{folder / name} is not of this version, but a trainer may read it. Move it away"


def inspect_row(output: str, name: str | None, row: int, *, shorten: bool) -> None:
    with _opened(output) as (folder, version):
        if name and name not in version.splits:
            raise RecipeError(f"--split: {name!r:.40} is not one of: {', '.join(version.splits)}.")
        split = version.splits[name or next(iter(version.splits))]
        if row >= split.tally.rows:
            raise RecipeError(f"--row: {folder} has the rows 0 to {split.tally.rows - 1}. Give one of those.")
        file, in_file = split.locate(row)
        samples = _samples_in(Written(folder, file, version.layout), in_file)
        vocabulary = read_vocabulary(folder, version)
    print(f"Row {row} of {split.tally.rows:,}, which is row {in_file} of {file.file.name}.")
    places = places_of(samples, version)
    show(
        [Previewed(place, samples.slice(n, n + 1), []) for n, place in enumerate(places)],
        vocabulary,
        shorten=shorten,
    )


def _samples_in(written: Written, row: int) -> Samples:
    for rows in checked_rows(written):
        if row < len(rows):
            break
        row -= len(rows)
    return reaching_the_model(rows.slice(row, row + 1).samples, written.layout)
