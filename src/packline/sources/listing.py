"""Turn a source's path into a list of files, in the same order on every machine."""

import glob
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from packline.errors import RecipeError

log = logging.getLogger("packline")

_WILDCARD = re.compile(r"[*?[]")


def list_files(pattern: str, folder: Path, skip: str = "(?!)") -> list[tuple[Path, str]]:
    """Each file that a file name, folder or glob means, with its name below the source, in name order.

    Relative paths start at `folder`. A folder or glob finds no path that matches the regex `skip`.
    """
    pattern = os.path.expanduser(pattern)
    path = Path(os.path.abspath(folder / pattern))
    if path.is_file():
        return [(path, path.name)]
    if path.is_dir():
        root, matches = path, [path]
    elif _WILDCARD.search(pattern):
        root, rest = _split_glob(pattern, folder)
        matches = [root / name for name in glob.glob(rest, root_dir=root, recursive=True)]
    elif path.exists():
        raise RecipeError(f"{path} is a pipe or a device, which can't be read twice. Save it to a file.")
    else:
        raise RecipeError(f"{path} does not exist. Give a file, a folder or a glob.")

    named = {match for match in matches if not match.is_dir()}
    walked = {file for match in matches if match.is_dir() for file in _walk(match)} - named
    # Links to folders can lead to one file by many routes. It is read once, by the shortest.
    routes = {
        file.parent.resolve() / file.name: file for file in sorted(named | walked, key=_depth, reverse=True)
    }
    found = {
        file: file in named or file.name.lower().endswith("jsonl")
        for file in routes.values()
        if not re.search(skip, str(file))
    }
    names = sorted(file.relative_to(root).as_posix() for file, wanted in found.items() if wanted)
    if not names:
        raise RecipeError(
            f"No file matches {path}. In a folder, only names that end in jsonl are read; "
            "a glob such as data/*.json reads any name."
        )
    if others := sorted(str(file) for file, wanted in found.items() if not wanted):
        log.warning(
            f"Not read, since their names don't end in jsonl: {len(others):,} files such as {others[0]}"
        )
    return [(root / name, name) for name in names]


def _depth(path: Path) -> tuple[int, Path]:
    return len(path.parts), path


def _split_glob(pattern: str, folder: Path) -> tuple[Path, str]:
    """The folder that a glob starts in, and the rest. A real folder named `a[1]` is not a wildcard."""
    root, parts = folder, list(Path(pattern).parts)
    while len(parts) > 1 and (not _WILDCARD.search(parts[0]) or (root / parts[0]).is_dir()):
        root /= parts.pop(0)
    return Path(os.path.abspath(root)), "/".join(parts)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below a folder. Hidden names are editors' and tools' leftovers, not data."""
    real = folder.resolve()
    if real in above:  # a link back up
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, (*above, real))
        else:
            yield path
