"""Keys, checksums and the JSON documents that the store and the output share."""

import hashlib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import xxhash

from packline.errors import PacklineError
from packline.storage import Place

# The version of every JSON document and Arrow file that packline stores. See docs/output.md.
FORMAT_VERSION = 1

T = TypeVar("T")


def digest(*parts: Any) -> str:
    """Hash these values into a key of 32 hex digits."""
    return hashlib.sha256(msgspec.msgpack.encode(parts, order="deterministic")).hexdigest()[:32]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(data: Any) -> str:
    """Hash any buffer, ten times as fast as SHA-256. The checksum detects damage, but not forgery."""
    return xxhash.xxh3_64_hexdigest(data)


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def to_json(document: Any) -> bytes:
    fields = {"format_version": FORMAT_VERSION, **msgspec.to_builtins(document)}
    return msgspec.json.format(msgspec.json.encode(fields), indent=1) + b"\n"


def write_json(place: Place, document: Any) -> None:
    place.write_bytes(to_json(document))


class _Sealed(msgspec.Struct):
    format_version: int
    checksum: str
    content: msgspec.Raw


def write_sealed(place: Place, document: Any) -> None:
    place.write_bytes(seal(document))


def seal(document: Any) -> bytes:
    """Encode a document as JSON with a checksum, for documents in which one wrong digit would do harm."""
    content = msgspec.json.encode(document)
    return msgspec.json.encode(_Sealed(FORMAT_VERSION, checksum(content), msgspec.Raw(content)))


def read_sealed(place: Place, kind: type[T]) -> T | None:
    """Read a document that `seal` encoded. Returns None if it is absent or damaged."""
    sealed = read_json(place, _Sealed)
    if sealed is None or checksum(bytes(sealed.content)) != sealed.checksum:
        return None
    return msgspec.json.decode(sealed.content, type=kind)


class _Versioned(msgspec.Struct):
    format_version: int


def read_json(place: Place, kind: type[T]) -> T | None:
    """Read a JSON document. Returns None if it is absent or damaged."""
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
