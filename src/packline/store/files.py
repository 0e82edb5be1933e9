"""File operations that the store and the output share. A file appears whole, or not at all."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from packline.errors import PacklineError

# The version of every JSON document and Arrow file that packline stores. See docs/output.md.
FORMAT_VERSION = 1

T = TypeVar("T")


def digest(*parts: Any) -> str:
    """A key for these values."""
    return hashlib.sha256(msgspec.msgpack.encode(parts, order="deterministic")).hexdigest()[:32]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def staged(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Gives a scratch path with the same file name. If the block ends well, all written there is moved in.

    With `durable`, the files reach the disk first, so that they survive a power cut too.
    """
    scratch = path.parent / f".partial-{uuid.uuid4().hex}"
    scratch.mkdir(parents=True)
    try:
        yield scratch / path.name
        written = sorted(scratch.iterdir())
        for file in written if durable else []:
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
        for file in written:
            file.replace(path.parent / file.name)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_json(path: Path, document: Any, *, durable: bool = False) -> None:
    fields = {"format_version": FORMAT_VERSION, **msgspec.to_builtins(document)}
    with staged(path, durable=durable) as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(fields), indent=1) + b"\n")


class _Versioned(msgspec.Struct):
    format_version: int


def read_json(path: Path, kind: type[T]) -> T | None:
    """The document, or None if it is absent or damaged."""
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_Versioned).format_version > FORMAT_VERSION:
            raise PacklineError(f"{path} was written by a newer packline. Upgrade to read it.")
        return msgspec.json.decode(data, type=kind)
    except (FileNotFoundError, NotADirectoryError, UnicodeDecodeError, msgspec.DecodeError):
        return None
