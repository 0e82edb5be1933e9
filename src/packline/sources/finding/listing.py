"""Turn a source's path into a list of files, in the same order on every machine."""

import json
import logging
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from packline.errors import NoFiles, PacklineError, RecipeError
from packline.model.conventions.media_names import IMAGE_ENDING
from packline.model.splits import TRAIN
from packline.sources.files import ENDINGS
from packline.sources.finding.data_files import data_among
from packline.sources.finding.lake_tables import refuse_tables
from packline.sources.split_names import split_of_value
from packline.storage import FileState, Place, place_of

log = logging.getLogger("packline")

_WILDCARD = re.compile(r"[*?[]")
_IMAGE = re.compile(f"{IMAGE_ENDING}$", re.IGNORECASE)  # the records may name it
# The names of files and folders that tools leave beside the data.
_NOT_DATA = re.compile(
    r"(readme|licen[sc]e|notice|copying|changelog)(\.(md|txt))?|dataset_infos?\.json"
    r"|_(success|metadata|common_metadata|temporary|spark_metadata|(started|committed)_\d+)|__macosx|__pycache__"
    r"|node_modules|site-packages|~\$.*",
    re.IGNORECASE,
)


class _Listings(dict[Place, dict[str, bool] | None]):
    """A cache of each folder's children, since every request to object storage takes time."""

    def __missing__(self, folder: Place) -> dict[str, bool] | None:
        self[folder] = folder.children()
        return self[folder]


def list_files(
    pattern: str,
    folder: str | os.PathLike[str],
    skip: str = "(?!)",
    format: str | None = None,
    split: str | None = None,
) -> list[tuple[Place, str]]:
    """List the files that a file name, folder or glob refers to, sorted by name.

    Each file comes with its name relative to the source. Relative paths start at `folder`. A folder or glob
    leaves out paths that match the regex `skip`. `split` picks one split of a saved `DatasetDict`.
    """
    place, listings = place_of(pattern, folder).pinned(), _Listings()
    state = place.state()
    # In object storage, an empty object may mark a folder.
    if state and (state.size or listings[place] is None):
        refuse_tables([place], {})
        return [(place, place.name)]
    if listings[place] is not None:
        root, matches = place, {place: True}
    elif _WILDCARD.search(pattern):
        root, rest = _split_glob(place, listings)
        matches = dict(_glob(root, rest, listings))
    elif os.path.exists(str(place)):
        raise RecipeError(f"{place} is a pipe or a device, which can't be read twice. Save it to a file.")
    else:
        # Check for a table first. Otherwise a table's missing partition would pass for a day with no data.
        refuse_tables([place], {})
        raise NoFiles(f"{place} does not exist. Give a file, a folder or a glob.")

    named = {match for match, is_folder in matches.items() if not is_folder}
    walked = {file for match in matches.keys() - named for file in _walk(match, listings, split)} - named
    # Links to folders can give one file several paths. The file is read once, by the path that `_route_order`
    # prefers.
    worst_first = sorted(named | walked, key=_route_order, reverse=True)
    routes = {file.parent.real() / file.name: file for file in worst_first}
    found = {file for file in routes.values() if not re.search(skip, str(file))}
    files = sorted((found & named) | data_among(found - named, format, root))
    refuse_tables([root, *files], listings)
    if not files:
        endings = ENDINGS[format] if format else [each[0] for each in ENDINGS.values()]
        raise NoFiles(
            f"No file matches {place}. A folder gives the names that end in "
            f"{', '.join(dict.fromkeys(endings))}; a glob such as data/*.dat gives any name."
        )
    _check_series([file for file in files if file not in named])
    if others := sorted(each for each in found.difference(files) if not _IMAGE.search(each.name)):
        log.warning(
            f"Not read, since their names are unlike the data's: {len(others):,} files such as {others[0]}. "
            "To read them, give a glob."
        )
    return [(file, str(file).removeprefix(str(root)).lstrip("/")) for file in files]


def _route_order(file: Place) -> tuple[int, int, Place]:
    """A sort key for the different paths to one file, with the preferred path first.

    A path through a folder that is named for a held-out split, such as test/, is preferred. After that, the
    shortest path is preferred.
    """
    folders = str(file.parent).split("/")
    return -sum(map(bool, map(split_of_value, folders))), len(folders), file


def _check_series(files: list[Place]) -> None:
    """Raise `RecipeError` if a numbered series of files, such as x-00001-of-00004, is incomplete.

    That can happen when a folder is copied from a hub.
    """
    series: dict[tuple[str, int], set[Place]] = {}
    for file in files:
        if shard := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\b[^/]*", str(file)):
            series.setdefault((shard[1], int(shard[2])), set()).add(file)
    for (start, count), found in series.items():
        if len(found) < count:
            raise RecipeError(
                f"{start}-…-of-{count:05d} has only {len(found):,} of its {count:,} files. Copy the "
                "rest, or give a glob to read just these."
            )


def _split_glob(pattern: Place, listings: _Listings) -> tuple[Place, list[str]]:
    """Split a glob into the folder that it starts in and the remaining parts of the path.

    The name of an existing folder, such as `a[1]`, is not treated as a wildcard.
    """
    root, rest = pattern.parent, [pattern.name]
    while _WILDCARD.search(str(root)) and listings[root] is None:
        root, rest = root.parent, [root.name, *rest]
    return root, rest


def _glob(
    folder: Place, parts: list[str], listings: _Listings, above: tuple[Place, ...] = ()
) -> Iterator[tuple[Place, bool]]:
    """Yield each path that matches the glob's `parts`, and whether it is a folder."""
    part, *rest = parts
    if part == "**" and folder.real() in above:  # a link to a parent folder would loop forever
        return
    if part == "**":
        yield from _glob(folder, rest, listings) if rest else [(folder, True)]
    for name, is_folder in (listings[folder] or {}).items() if rest or part != "**" else []:
        if not fnmatchcase(name, part) or (_is_hidden(name) and part[0] in "*?["):
            continue
        if not rest:
            yield folder / name, is_folder
        elif is_folder:
            yield from _glob(
                folder / name, parts if part == "**" else rest, listings, (*above, folder.real())
            )


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or bool(_NOT_DATA.fullmatch(name))


def _walk(
    folder: Place, listings: _Listings, split: str | None, above: tuple[Place, ...] = ()
) -> Iterator[Place]:
    """Every file below a folder that may be data."""
    if folder.real() in above:  # a link to a parent folder would loop forever
        return
    children = listings[folder] or {}
    if "_delta_log" in children or ".hoodie" in children:
        refuse_tables([folder], listings)  # refuse early, before listing all the table's partitions
    if "dataset_dict.json" in children:
        children = dict.fromkeys(_saved_splits(folder, split), True)
    elif "state.json" in children and (saved := _saved(folder / "state.json", "_data_files")) is not None:
        children = {each["filename"]: False for each in saved}  # leaves out the cache files of `Dataset.map`
    elif "state.json" in children and "dataset_info.json" in children:
        raise PacklineError(f"{folder}/state.json is damaged. Save the dataset again.")
    for name, is_folder in children.items():
        if not _is_hidden(name):
            yield from (
                _walk(folder / name, listings, split, (*above, folder.real()))
                if is_folder
                else [folder / name]
            )


def _saved_splits(folder: Place, wanted: str | None) -> list[str]:
    """The names of the splits to read from a saved `DatasetDict`.

    A split such as `unsupervised`, which is neither for training nor held out, is skipped by default.
    """
    splits = list(map(str, _saved(folder / "dataset_dict.json", "splits") or []))
    if len(splits) == 1:
        return splits
    if wanted in splits:
        return [wanted]
    if wanted or TRAIN not in splits:
        raise RecipeError(f"{folder} holds the splits {splits}. Give the folder of one of them.")
    read = [name for name in splits if name == TRAIN or split_of_value(name)]
    if others := ", ".join(name for name in splits if name not in read):
        log.warning(f"These splits of {folder} are not read: {others}. To read one, give its folder.")
    return read


def _saved(place: Place, key: str) -> list[Any] | None:
    """The list under `key` in a JSON file that `datasets` saved, or None if the file has no such list."""
    try:
        return list(json.loads(place.read_bytes())[key])
    except (ValueError, LookupError, TypeError):
        return None


def state_of(place: Place) -> FileState:
    if (state := place.settled_state()) is None:
        raise PacklineError(f"{place} is gone, a broken link, or not a plain file. Restore it or remove it.")
    return state
