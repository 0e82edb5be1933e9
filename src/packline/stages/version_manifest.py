"""A version's manifest.json. It has its own checksum, so that damage to it is not blamed on other files."""

from typing import Any

import msgspec

from packline.errors import PacklineError, Unreadable
from packline.places import Place
from packline.stages.manifests import Version
from packline.store.files import checksum, read_json, to_json
from packline.store.output import MANIFEST

# The files themselves are compared with their sizes and checksums.
_UNCOVERED = {"format_version", "checksum", "size", "sha256"}


def write_version(folder: Place, version: Version) -> None:
    document = msgspec.json.decode(msgspec.json.encode(version))
    document["checksum"] = _checksum(document)
    (folder / MANIFEST).write_bytes(to_json(document), durable=True, within=folder.parent)


def whole_version(folder: Place) -> Version | None:
    """None if the manifest is absent or damaged."""
    # Checked as it stands, whatever fields a later release adds to `Version`.
    document = read_json(folder / MANIFEST, dict[str, Any])
    if document is None or document.get("checksum") != _checksum(document):
        return None
    try:
        return msgspec.convert(document, Version)
    except msgspec.ValidationError:
        return None


def read_version(folder: Place) -> Version:
    if (version := whole_version(folder)) is None:
        raise Unreadable(f"{folder / MANIFEST} is damaged, or is not packline's")
    if not version.layout.is_known:
        raise PacklineError(f"{folder / MANIFEST} was written by a newer packline. Upgrade to read it.")
    return version


def _checksum(document: dict[str, Any]) -> str:
    return checksum(msgspec.json.encode(_covered(document), order="sorted"))


def _covered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _covered(each) for key, each in value.items() if key not in _UNCOVERED}
    return list(map(_covered, value)) if isinstance(value, list) else value
