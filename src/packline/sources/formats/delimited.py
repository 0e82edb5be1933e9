"""CSV and TSV. Every cell stays the text that it is."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple, TextIO

import msgspec

from packline.errors import PacklineError
from packline.sources.content import Content, as_file, damaged
from packline.sources.formats.base import MAX_RECORD_BYTES, Line, Part, Unreadable, not_utf8, too_large


class Row(NamedTuple):
    line: int  # its first
    cells: list[str] | None  # None if it is too large
    text: str  # as it stands in the file
    lines: int


class BadQuotes(Exception):
    """Where this row ends can't be known."""

    def __init__(self, line: int, is_unclosed: bool) -> None:
        self.line, self.is_unclosed = line, is_unclosed


class _TooLarge(Exception):
    pass


class _Feed:
    """Gives the csv module its lines, and keeps those of the open row."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.row: list[str] = []
        self.size = 0

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> str:
        if not (line := self._file.readline(MAX_RECORD_BYTES + 1)):
            raise StopIteration
        self.row.append(line)
        self.size += len(line)
        if self.size > MAX_RECORD_BYTES:
            raise _TooLarge
        return line

    def skip_row(self, quotes: bool) -> int | None:
        """Read on to a line's end after an even number of quotes. Gives the row's lines, if it ends."""
        count, lines, piece = sum(line.count('"') for line in self.row), len(self.row), self.row[-1]
        while not piece.endswith(("\n", "\r")) or (quotes and count % 2):
            before, piece = piece, self._file.readline(1 << 20)
            if not piece:
                return None if quotes and count % 2 else lines
            count += piece.count('"')
            lines += before.endswith("\n") or (before.endswith("\r") and piece != "\n")
        return lines


def read_rows(file: TextIO, separator: str, *, quotes: bool, padded: bool = False) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    feed, line = _Feed(file), 1
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(feed, delimiter=separator, quoting=quoting, skipinitialspace=padded, strict=True)
    while True:
        feed.row, feed.size = [], 0
        try:
            row = Row(line, next(reader), "".join(feed.row), len(feed.row))
        except StopIteration:
            return
        except csv.Error as error:
            raise BadQuotes(line, "end of data" in str(error)) from None
        except _TooLarge:
            if (lines := feed.skip_row(quotes)) is None:
                raise BadQuotes(line, is_unclosed=True) from None
            row = Row(line, None, "\n", lines)
        yield row
        line += row.lines


def quotes_cells(file: TextIO) -> bool | None:
    """Whether a TSV file was written with CSV's quoting, which many are not. None if nothing shows it.

    The first cell that only one of the two ways explains decides.
    """
    try:
        for row in read_rows(file, "\t", quotes=True):
            for cell in row.cells or [] if '"' in row.text else []:
                if '"' in cell:
                    return '"' + cell.replace('"', '""') + '"' in row.text
    except BadQuotes as error:
        return None if error.is_unclosed else False
    return None


def text_of(content: Content) -> TextIO:
    return io.TextIOWrapper(as_file(content.text_blocks()), "utf-8", "surrogateescape", newline="")


@dataclass(frozen=True)
class Delimited(Part):
    separator: str = ","
    quotes: bool | None = True  # None if only the whole file can tell
    padded: bool = False  # a space follows each separator
    first_line: int = 1  # of the records
    header: tuple[str, ...] = ()  # as it is written, if there is one
    keys: tuple[tuple[str, int], ...] = ()  # each with the position of its cell
    width: int = 1

    def lines(self) -> Iterator[Line]:
        quotes = self.quotes if self.quotes is not None else quotes_cells(text_of(self.content)) is not False
        try:
            for row in read_rows(text_of(self.content), self.separator, quotes=quotes, padded=self.padded):
                yield b"" if row.line < self.first_line else self._record(row)
                yield from repeat(b"", row.lines - 1)
        except BadQuotes as error:
            problem = (
                "never closes, so the file may be cut short"
                if error.is_unclosed
                else "goes on after it closes"
            )
            raise PacklineError(
                f"{self.content.place}, line {error.line}: a quoted cell {problem}. Copy the file again, or "
                'write each " inside a cell as "". If quotes are just text here, set the source\'s '
                "`quotes` to false."
            ) from None

    def _record(self, row: Row) -> Line:
        cells, where = row.cells, f"{self.content.place}, line {row.line}"
        if cells is None:
            return too_large(f"The row, of {row.lines:,} lines,", "Split it, or check its quotes.")
        if "\0" * 16 in row.text:
            raise damaged(where, "the row has a run of NUL bytes")
        # Files that were joined end to end repeat their header.
        if (
            not any(map(str.strip, cells))
            or (cells[0].lstrip('\ufeff"').rstrip('"'), *cells[1:]) == self.header
        ):
            return b""
        if len(cells) < self.width and not row.text.endswith(("\n", "\r")):
            raise damaged(where, f"the last row breaks off after {len(cells)} of {self.width} cells")
        if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
            return Unreadable(
                "bad_row",
                f"The row has {len(cells)} cells, and the table {self.width}. Put quotes around each cell "
                f"that holds a line break or {self.separator!r}.",
            )
        try:
            return msgspec.json.encode({key: cells[position] for key, position in self.keys})
        except UnicodeEncodeError:
            return not_utf8("The row")
