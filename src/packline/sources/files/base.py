"""The base class of input formats: a part of a file that one task can read by itself."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from packline.errors import TO_THE_SOURCE, Rejected, Setting
from packline.model.conventions.keys import Record
from packline.model.values.yaml_text import as_yaml
from packline.sources.files.chunks import CHUNK_BYTES, Chunk
from packline.sources.files.decoding import SourceFile
from packline.sources.limits import MAX_RECORD_BYTES

# Given the names of a table's columns, returns the names of the columns to read.
ColumnChoice = Callable[[Sequence[str]], set[str]]

HOLE = bytes(16)  # what a crash or a broken download leaves in place of data


class FileOptions(Struct, frozen=True, omit_defaults=True):
    """What a recipe says about a source's files."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    columns: tuple[str | int, ...] = ()  # the columns that the recipe names, which help to find a header
    records: str | None = None
    has_transform: bool = False  # a transform gets a JSON document whole, unless `records` is set


@dataclass(frozen=True)
class FilePart:
    """A whole file, or a range of it."""

    file: SourceFile

    def cut(self, size: int, step: int) -> Sequence["FilePart"]:
        """Split a file of `size` bytes into parts of at most about `step` bytes, if the format allows."""
        return [self]

    def share_of(self, size: int) -> int:
        """At most how many bytes the part has of a file of `size` bytes."""
        return size

    def chunks(self, size: int, choose_columns: ColumnChoice = set) -> Iterator[Chunk]:
        """Yield chunks of about `size` bytes. A columnar file decodes only the chosen columns."""
        raise NotImplementedError

    def records(self) -> Iterator[tuple[int, Record | Rejected]]:
        """Each record with its line, counted from 1."""
        first = 1
        for chunk in self.chunks(CHUNK_BYTES):
            yield from ((first + line, record) for line, record in chunk.records())
            first += len(chunk)


def split_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield each line with its line feed. To bound memory, a line is cut just past the size limit."""
    rest = b""
    for block in filter(None, blocks):
        lines = io.BytesIO(block).readlines()
        is_open = not lines[-1].endswith(b"\n")
        lines[0] = rest + lines[0][: MAX_RECORD_BYTES + 1 - len(rest)]
        rest = lines.pop() if is_open else b""
        yield from lines
    if rest:
        yield rest


def choice_of_records(names: list[str]) -> tuple[str | Setting, ...]:
    words: list[str | Setting] = []
    for name in names[:12]:
        words += [" or " if words else "Add ", Setting("records", f"`records: {as_yaml(name)}`", name)]
    return (*words, TO_THE_SOURCE, ".")
