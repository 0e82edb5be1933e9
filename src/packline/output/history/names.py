"""The names of an output's versions: `latest`, tags and fingerprints, as in `OUTPUT@NAME`."""

import os
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial

from packline.errors import ArgumentError, PacklineError
from packline.output.history.folder import LATEST, TAGS, Output, Tags
from packline.output.history.lease import LeaseInfo
from packline.output.history.publishing import set_latest
from packline.output.version import MANIFEST, read_version, require_size
from packline.storage import Place, place_of
from packline.storage.documents import to_json

FINGERPRINT = re.compile(r"[0-9a-f]{16}")

_TAG = re.compile(r"\w[\w.+-]{0,99}")
_SHORTEST_PREFIX = 4
_MAX_TAGS_LISTED = 20


def split_name(location: str | os.PathLike[str]) -> tuple[Output, str]:
    """Split a location into an output and a version name: `out@v1` gives v1, and `out` alone gives latest."""
    place = place_of(location).pinned()
    if _is_version(place):
        return Output(place.parent), place.name
    folder, _, name = str(place).rpartition("@")
    # A folder may have an @ in its own name.
    if folder and "/" not in name and not Output(place).exists and Output(place_of(folder)).exists:
        return Output(place_of(folder)), name
    return Output(place), "latest"


def _is_version(place: Place) -> bool:
    return not (place / LATEST).state() and bool((place / MANIFEST).state())


def find_version(location: str | os.PathLike[str]) -> Place:
    """Return a version's folder, given that folder, OUTPUT@NAME, or an output (for its latest version)."""
    if _is_version(place := place_of(location).pinned()):  # it may be a copy of a version, under any name
        return place
    output, name = split_name(str(place))
    return output.version(fingerprint_of(output, name))


def require_output(output: Output) -> None:
    if not output.exists:
        raise _no_output(output)


def _no_output(output: Output) -> PacklineError:
    what = ""
    if output.root.state():
        what = "is a file, and "
    elif not output.root.children():
        what = "is absent or empty, and "
    return PacklineError(
        f"{output.root} {what}holds no finished output. Give a recipe's output.path once a run has "
        "passed, or OUTPUT@NAME for a tagged version."
    )


def fingerprint_of(output: Output, name: str) -> str:
    """Return the fingerprint that `name` means: `latest`, a tag, a fingerprint or its first digits."""
    if name == "latest":
        return _latest_of(output)
    require_output(output)
    tags = output.tags()
    if name in tags and not output.has(tags[name]):
        raise PacklineError(f"The tag {name} names {output.version(tags[name])}, which is gone. Tag another.")
    if name in tags:
        return tags[name]
    found = [each for each in fingerprints_in(output) if each.startswith(name)]
    if len(found) == 1 and len(name) >= _SHORTEST_PREFIX:
        return found[0]
    known = f"Its tags are: {', '.join(sorted(tags)[:_MAX_TAGS_LISTED])}. " if tags else ""
    raise ArgumentError(
        f"{output.root} has no tag {name!r:.110}, and no one version of that name. {known}"
        f"`packline versions` lists the fingerprints. Give at least {_SHORTEST_PREFIX} digits of one."
    )


def _latest_of(output: Output) -> str:
    latest = output.latest_or_raise()
    if latest and output.has(latest.fingerprint):
        return latest.fingerprint
    if latest:
        gone = output.version(latest.fingerprint)
        raise PacklineError(f"{output.root / LATEST} names {gone}, which is gone. Run the recipe again.")
    if output.exists and fingerprints_in(output):
        raise PacklineError(
            f"{output.root} has no latest version, since no run has published one. `packline versions` lists "
            "the versions. Give one as OUTPUT@VERSION, or publish one with `packline tag`."
        )
    raise _no_output(output)


def fingerprints_in(output: Output) -> list[str]:
    names = sorted(filter(FINGERPRINT.fullmatch, output.root.children() or {}))
    return [
        name for name, is_whole in zip(names, output.root.each(output.has, names), strict=True) if is_whole
    ]


def newest_first(output: Output, fingerprints: Iterable[str], leases: Iterable[LeaseInfo]) -> list[str]:
    """Sort versions newest first, as `latest` ranks them: by the last run that made each version."""
    orders = {each.version: each.order for each in sorted(leases, key=lambda each: each.order) if each.ended}

    def order(fingerprint: str) -> tuple[datetime, datetime]:
        return orders.get(fingerprint) or (written_at(output, fingerprint),) * 2

    return sorted(fingerprints, key=order, reverse=True)


def written_at(output: Output, fingerprint: str) -> datetime:
    state = (output.version(fingerprint) / MANIFEST).state()
    return datetime.fromtimestamp(state.modified if state else 0, UTC)


def tag(output: Output, name: str, fingerprint: str) -> str | None:
    """Give a version a name. Returns the version that had the name before."""
    if not _TAG.fullmatch(name) or FINGERPRINT.fullmatch(name):
        raise ArgumentError(
            f"{name!r:.110} can't be a tag. Give up to 100 letters, digits, dots, dashes and underscores "
            "that start with a letter or a digit, and are not a fingerprint."
        )
    if name != "latest" and name.lower() == "latest":
        raise ArgumentError(f"{name!r} can't be a tag. To publish the version, write latest.")
    if len(name) >= _SHORTEST_PREFIX and any(each.startswith(name) for each in fingerprints_in(output)):
        raise ArgumentError(
            f"{name!r} can't be a tag, since it means a version already. Give the name before the "
            f"version, as in `packline tag OUTPUT latest {name}`."
        )
    folder = output.version(fingerprint)
    for file in read_version(folder).stored_files:
        require_size(folder, file)
    _require_kept(output, fingerprint)
    point_at = partial(set_latest, output) if name == "latest" else partial(_set_tag, output, name)
    before = point_at(fingerprint)
    # Check again. gc marks a version and then reads the tags, so either gc sees the tag or we see the mark.
    try:
        _require_kept(output, fingerprint)
    except PacklineError:
        point_at(before)
        raise
    return before


def untag(output: Output, name: str) -> str:
    """Delete a tag, and return the version that it named."""
    if name == "latest":
        raise ArgumentError("latest can't be deleted. Give it to another version instead.")
    if (before := _set_tag(output, name, None)) is None:
        raise ArgumentError(f"{output.root} has no tag {name!r:.110}. `packline versions` lists the tags.")
    return before


def _require_kept(output: Output, fingerprint: str) -> None:
    if output.is_marked(fingerprint) or not output.has(fingerprint):
        raise PacklineError(
            f"`packline gc` has begun to delete {output.version(fingerprint)}. Run its recipe again."
        )


def _set_tag(output: Output, name: str, fingerprint: str | None) -> str | None:
    """Point a tag at a version, or delete it if `fingerprint` is None. Returns the tag's previous version."""
    before = None

    def change(data: bytes | None) -> bytes | None:
        nonlocal before
        tags = output.tags_in(data)
        before = tags.pop(name, None)
        named = {name: fingerprint} if fingerprint else {}
        return None if before == fingerprint else to_json(Tags(dict(sorted((tags | named).items()))))

    (output.root / TAGS).swap(change)
    return before
