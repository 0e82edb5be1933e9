"""`packline verify`: check a finished output, wherever it has been copied to."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

from packline.cli.console import counted
from packline.engines.local import LocalEngine
from packline.engines.process import tune_process
from packline.errors import PacklineError, Unreadable, one_line, version_errors
from packline.output.history.names import find_version
from packline.output.images import check_images
from packline.output.read_back import (
    WrittenFile,
    problem_with,
    problem_with_bytes,
)
from packline.output.version import Version, read_version
from packline.storage import Place


def verify_output(output: str) -> None:
    tune_process()
    with version_errors(on_one_line=False):
        version = read_version(folder := find_version(output))
        tasks = [WrittenFile(folder, file, version.layout) for file in version.row_files]
        scratch = Path(tempfile.gettempdir(), "unused")  # only a shuffle would make it
        with closing(LocalEngine(None, scratch)) as engine:
            problems = engine.map("verify", problem_with, tasks)
            problems += check_images(folder, version.images, engine.map) if version.images else []
        problems += [problem_with_bytes(folder, file) for file in version.other_files]
        strays = list(_strays(folder, version))
        if any(problems):
            raise Unreadable(*strays, *filter(None, problems))
        if strays:
            raise PacklineError(*(f"{stray}." for stray in strays))
    images = f" and {counted(version.images.count, 'image')}" if version.images else ""
    print(one_line(f"{folder} is intact, in all {len(version.stored_files):,} files{images}."))
    for name, split in version.splits.items():
        size = split.tally if version.layout.profile.tokenized else counted(split.tally.rows, "record")
        print(f"{name}: {size}")


def _strays(folder: Place, version: Version) -> Iterator[str]:
    """Describe each file that the version does not list, but that a trainer would mistake for a row file.

    `datasets` reads the card's file patterns, and keeps its own caches here. MindFormers searches subfolders.
    """
    listed, file_format = {file.name for file in version.stored_files}, version.layout.file_format
    patterns = list(map(file_format.split_pattern, version.splits))
    if not file_format.read_by_datasets:
        patterns = [f"*{file_format.suffix}"]
    for name in sorted({entry.name for entry in folder.walk()} - listed):
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            yield f"{folder / name} is not of this version, but a trainer may read it. Move it away"
