"""What every input format provides: a file's records as lines of JSON, in parts that tasks read alone."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from packline.sources.files.decoding import Content

MAX_RECORD_BYTES = 16 << 20
HOLE = bytes(16)  # what a crash or a broken download leaves in place of data


class FileOptions(Struct, frozen=True, omit_defaults=True):
    """What a recipe says about a source's files."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    columns: tuple[str | int, ...] = ()  # those that it names, which help to find a header


class BadRecord(NamedTuple):
    """Stands for a record that can't be given as JSON."""

    reason: str
    message: str


# A part gives one for each of its line numbers. It is blank where no record starts.
Line = bytes | BadRecord


@dataclass(frozen=True)
class FilePart:
    """All of a file, or a stretch of it."""

    content: Content

    def cut(self, size: int, step: int) -> Sequence["FilePart"]:
        """Parts of about `step` bytes, where the format allows. `size` is the file's."""
        return [self]

    def lines(self) -> Iterator[Line]:
        raise NotImplementedError


def too_large(what: str, remedy: str) -> BadRecord:
    return BadRecord("too_large", f"{what} is over {MAX_RECORD_BYTES >> 20} MiB. {remedy}")


def not_utf8(what: str) -> BadRecord:
    return BadRecord(
        "bad_encoding",
        f"{what} is not UTF-8. If the file has another encoding, set the source's `encoding`, as in "
        "`encoding: cp1252`.",
    )


def split_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Each line with its line feed. One over the limit is cut short: it stays over, and memory is bounded."""
    rest = b""
    for block in filter(None, blocks):
        lines = io.BytesIO(block).readlines()
        is_open = not lines[-1].endswith(b"\n")
        lines[0] = rest + lines[0][: MAX_RECORD_BYTES + 1 - len(rest)]
        rest = lines.pop() if is_open else b""
        yield from lines
    if rest:
        yield rest
