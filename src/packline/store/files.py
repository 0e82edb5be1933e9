"""Keys, checksums and the JSON documents that the store and the output share."""

import hashlib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from packline.errors import PacklineError
from packline.places import Place

# The version of every JSON document and Arrow file that packline stores. See docs/output.md.
FORMAT_VERSION = 1

T = TypeVar("T")


def digest(*parts: Any) -> str:
    """A key for these values."""
    return hashlib.sha256(msgspec.msgpack.encode(parts, order="deterministic")).hexdigest()[:32]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_json(document: Any) -> bytes:
    fields = {"format_version": FORMAT_VERSION, **msgspec.to_builtins(document)}
    return msgspec.json.format(msgspec.json.encode(fields), indent=1) + b"\n"


def write_json(place: Place, document: Any, *, durable: bool = False) -> None:
    place.write_bytes(to_json(document), durable=durable)


class _Versioned(msgspec.Struct):
    format_version: int


def read_json(place: Place, kind: type[T]) -> T | None:
    """The document, or None if it is absent or damaged."""
    try:
        return from_json(place, place.read_bytes(), kind)
    except (FileNotFoundError, NotADirectoryError):
        return None


def from_json(place: Place, data: bytes, kind: type[T]) -> T | None:
    try:
        if msgspec.json.decode(data, type=_Versioned).format_version > FORMAT_VERSION:
            raise PacklineError(f"{place} was written by a newer packline. Upgrade to read it.")
        return msgspec.json.decode(data, type=kind)
    except (UnicodeDecodeError, msgspec.DecodeError):
        return None
