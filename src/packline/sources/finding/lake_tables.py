"""Refuse to read a Delta, Hudi or Iceberg table as plain files.

Such a table keeps its old files, which still hold records that were deleted.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from packline.errors import PacklineError, RecipeError, TransientError
from packline.storage import Place

Listings = Mapping[Place, dict[str, bool] | None]  # the children of the folders that were listed already

# The folder that marks each kind of table, and the files in it that have fixed names.
_MARKERS = {
    "Delta": ("_delta_log", ["00000000000000000000.json", "_last_checkpoint"]),
    "Hudi": (".hoodie", ["hoodie.properties"]),
    "Iceberg": ("metadata", ["version-hint.text"]),
}
_ICEBERG_METADATA = re.compile(r"(v\d+|\d{5,}-[0-9a-f]{8}-[0-9a-f-]{27})(\.gz)?\.metadata\.json(\.gz)?")


def refuse_tables(places: Iterable[Place], listings: Listings) -> None:
    """Raises `RecipeError` if one of these places is in a table, or links into one."""
    starts = {each.parent if each not in listings else each for place in places for each in _routes(place)}
    folders = sorted({folder for start in starts for folder in _upwards(start)})
    # A folder that is already listed needs no further request, unless it contains a marker folder.
    suspects = [
        (folder, kind)
        for folder in folders
        for kind, (marker, _) in _MARKERS.items()
        if folder not in listings or (listings[folder] or {}).get(marker)
    ]
    found = folders[0].each(lambda suspect: _is_table(*suspect), suspects) if suspects else []
    for (folder, kind), is_table in zip(suspects, found, strict=True):
        if is_table:
            raise _refusal(folder, kind)


def _routes(place: Place) -> set[Place]:
    return {place, place.real()}


def _upwards(folder: Place) -> Iterator[Place]:
    """Yield the folder and each of its parents, up to the disk's root or the bucket."""
    yield folder
    while folder.parent != folder and "/" in str(folder.parent):
        yield (folder := folder.parent)


def _is_table(folder: Place, kind: str) -> bool:
    """Whether the folder is a table of this kind.

    Only the marker folder is listed, since the folder itself may be huge, or listing it may be forbidden.
    """
    marker, fixed_names = _MARKERS[kind]
    try:
        names = (folder / marker).children()
    except TransientError:
        raise
    except (PacklineError, PermissionError):  # a user who may not list the marker may still read its files
        return any(_can_see(folder / marker / name) for name in fixed_names)
    if names is None or kind != "Iceberg":
        return names is not None
    if any(map(_ICEBERG_METADATA.fullmatch, names)):
        return True
    name = min((name for name in names if name.endswith(".metadata.json") and not names[name]), default=None)
    return bool(name and b'"format-version"' in bytes((folder / marker / name).read_range(0, 4096)))


def _can_see(file: Place) -> bool:
    with suppress(PacklineError, PermissionError):
        return file.state() is not None
    return False


def _refusal(table: Place, kind: str) -> RecipeError:
    return RecipeError(
        f"{table} is {'an' if kind == 'Iceberg' else 'a'} {kind} table, whose files still hold rows that "
        f"were deleted or replaced. Read it with `table:` and its name in a Spark catalog that is set up for "
        f"{kind}, or with `sql:` for a part of it, such as one day. Without Spark, have {kind}'s own library "
        "write the current rows to Parquet outside the table."
    )
