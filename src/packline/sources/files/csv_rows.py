"""CSV and TSV. Every cell stays the text that it is."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import repeat
from typing import Any, NamedTuple, TextIO

import msgspec

from packline.errors import PacklineError
from packline.sources.files.base import HOLE, MAX_RECORD_BYTES, BadRecord, FilePart, Line, not_utf8, too_large
from packline.sources.files.decoding import Content, as_file, damaged

_HOLE = HOLE.decode()


class Quotes(Enum):
    TEXT = auto()  # they mean nothing
    DOUBLED = auto()  # "say ""hi"""
    BACKSLASHED = auto()  # "say \"hi\"", as Spark writes


class Row(NamedTuple):
    line: int  # its first
    cells: list[str] | None  # None if it is too large
    text: str  # as it stands in the file
    lines: int


class BadQuotes(Exception):
    """Where this row ends can't be known."""

    def __init__(self, line: int, text: str, is_unclosed: bool) -> None:
        self.line, self.text, self.is_unclosed = line, text, is_unclosed


class _TooLarge(Exception):
    pass


class _Feed:
    """Gives the csv module its lines, and keeps those of the open row."""

    def __init__(self, file: TextIO, separator: str, quotes: Quotes) -> None:
        self._file, self._quotes = file, quotes
        self._backslashed_cell = re.compile(rf'(?s)(?<![^{re.escape(separator)}])"(?:[^"\\]++|\\.)*+"?')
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
        return self._doubled(line) if self._quotes is Quotes.BACKSLASHED else line

    def _doubled(self, line: str) -> str:
        """The csv module's own `escapechar` would also drop the backslashes of cells with no quotes."""
        opening = '"' * (len(self.row) > 1)  # a row only goes on inside a quoted cell
        return self._backslashed_cell.sub(
            lambda cell: "\\".join(part.replace('\\"', '""') for part in cell[0].split("\\\\")),
            opening + line,
        ).removeprefix(opening)

    def _count_quotes(self, text: str) -> int:
        if self._quotes is Quotes.BACKSLASHED:
            text = text.replace("\\\\", "").replace('\\"', "")
        return 0 if self._quotes is Quotes.TEXT else text.count('"')

    def skip_row(self) -> int | None:
        """Read on to a line's end after an even number of quotes. Gives the row's lines, if it ends."""
        count, lines, piece = sum(map(self._count_quotes, self.row)), len(self.row), self.row[-1]
        while not piece.endswith(("\n", "\r")) or count % 2:
            before, piece = piece, self._file.readline(1 << 20)
            if not piece:
                return None if count % 2 else lines
            count += self._count_quotes(piece)
            lines += before.endswith("\n") or (before.endswith("\r") and piece != "\n")
        return lines


def read_rows(file: TextIO, separator: str, quotes: Quotes, *, padded: bool = False) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    feed, line = _Feed(file, separator, quotes), 1
    quoting: Any = csv.QUOTE_NONE if quotes is Quotes.TEXT else csv.QUOTE_MINIMAL
    reader = csv.reader(feed, delimiter=separator, quoting=quoting, skipinitialspace=padded, strict=True)
    while True:
        feed.row, feed.size = [], 0
        try:
            row = Row(line, next(reader), "".join(feed.row), len(feed.row))
        except StopIteration:
            return
        except csv.Error as error:
            raise BadQuotes(line, "".join(feed.row), "end of data" in str(error)) from None
        except _TooLarge:
            if (lines := feed.skip_row()) is None:
                raise BadQuotes(line, feed.row[0], is_unclosed=True) from None
            row = Row(line, None, "\n", lines)
        yield row
        line += row.lines


def quotes_in(file: TextIO, separator: str, *, padded: bool = False) -> Quotes | None:
    """How a file was quoted. The first row with a quote inside a cell decides. None if there is none."""

    def other_than_doubled(row: str) -> Quotes:
        if re.search(rf'(?<![^{re.escape(separator)}])"[^"]*\\"', row):
            return Quotes.BACKSLASHED
        return Quotes.TEXT if separator == "\t" else Quotes.DOUBLED  # many TSV files have no quoting

    try:
        for row in read_rows(file, separator, Quotes.DOUBLED, padded=padded):
            for cell in row.cells or [] if '"' in row.text else []:
                if '"' in cell:
                    is_doubled = '"' + cell.replace('"', '""') + '"' in row.text
                    return Quotes.DOUBLED if is_doubled else other_than_doubled(row.text)
    except BadQuotes as error:
        quotes = other_than_doubled(error.text)
        return None if error.is_unclosed and quotes is not Quotes.BACKSLASHED else quotes
    return None


def quotes_given(
    setting: bool | None, file: TextIO, separator: str, *, padded: bool = False
) -> Quotes | None:
    """What the file shows, as far as the recipe's `quotes` allows."""
    if setting is False:
        return Quotes.TEXT
    found = quotes_in(file, separator, padded=padded)
    return Quotes.DOUBLED if setting and found is not Quotes.BACKSLASHED else found


def text_of(content: Content) -> TextIO:
    return io.TextIOWrapper(as_file(content.text_blocks()), "utf-8", "surrogateescape", newline="")


@dataclass(frozen=True)
class Delimited(FilePart):
    separator: str = ","
    quotes: bool | None = None  # whether they mark cells, if the recipe says
    padded: bool = False  # a space follows each separator
    first_line: int = 1  # of the records
    header: tuple[str, ...] = ()  # as it is written, if there is one
    keys: tuple[tuple[str, int], ...] = ()  # each with the position of its cell
    width: int = 1

    def lines(self) -> Iterator[Line]:
        quotes = quotes_given(self.quotes, text_of(self.content), self.separator, padded=self.padded)
        may_be_text = quotes is None and self.separator == "\t"
        try:
            for row in read_rows(
                text_of(self.content), self.separator, quotes or Quotes.DOUBLED, padded=self.padded
            ):
                if may_be_text and row.lines > 1:
                    self._require_one_row(row)
                yield b"" if row.line < self.first_line else self._record(row)
                yield from repeat(b"", row.lines - 1)
        except BadQuotes as error:
            problem = "never closes, as if cut short" if error.is_unclosed else "goes on after it closes"
            raise PacklineError(
                f"{self._where(error.line)}: a quoted cell {problem}. Copy the file again, or "
                'write each " inside a cell as "". If quotes are just text here, set the source\'s '
                "`quotes` to false."
            ) from None

    def _where(self, line: int) -> str:
        return f"{self.content.place}, line {line}"

    def _require_one_row(self, row: Row) -> None:
        lines = re.split(r"\r?\n|\r", row.text.rstrip("\r\n"))
        if self.width > 1 and all(line.count("\t") == self.width - 1 and line[0] != "\t" for line in lines):
            raise PacklineError(
                f"{self._where(row.line)}: these {row.lines:,} lines may be one row with a "
                "quoted cell, or a row each. Set the source's `quotes` to true for the first, or to false."
            )

    def _record(self, row: Row) -> Line:
        cells = row.cells
        if cells is None:
            return too_large(f"The row, of {row.lines:,} lines,", "Split it, or check its quotes.")
        if _HOLE in row.text:
            raise damaged(self._where(row.line), "the row has a run of NUL bytes")
        # Files that were joined end to end repeat their header.
        if (
            not any(map(str.strip, cells))
            or (cells[0].lstrip('\ufeff"').rstrip('"'), *cells[1:]) == self.header
        ):
            return b""
        if len(cells) < self.width and not row.text.endswith(("\n", "\r")):
            raise damaged(
                self._where(row.line), f"the last row breaks off after {len(cells)} of {self.width} cells"
            )
        if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
            return BadRecord(
                "bad_row",
                f"The row has {len(cells)} cells, and the table {self.width}. Put quotes around each cell "
                f"that holds a line break or {self.separator!r}.",
            )
        try:
            return msgspec.json.encode({key: cells[position] for key, position in self.keys})
        except UnicodeEncodeError:
            return not_utf8("The row")
