"""Read the rows of CSV and TSV files. Every cell is read as text."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple, TextIO

from packline.errors import PacklineError, Problem, Rejected, is_unicode
from packline.model.reasons import BAD_ROW
from packline.sources.files.base import HOLE, ColumnChoice, FilePart
from packline.sources.files.chunks import Cells, Chunk, string_chunks
from packline.sources.files.decoding import as_file, damaged
from packline.sources.limits import MAX_RECORD_BYTES, not_utf8, too_large

_HOLE = HOLE.decode()


class Quotes(Enum):
    TEXT = auto()  # quotes are ordinary characters
    DOUBLED = auto()  # "say ""hi"""
    BACKSLASHED = auto()  # "say \"hi\"", as Spark writes


class Row(NamedTuple):
    line: int  # the row's first line
    cells: list[str] | None  # None if the row is too large
    text: str  # the row as written in the file
    lines: int


class BadQuotes(Exception):
    """A row's quoting is broken, so the end of the row can't be found."""

    def __init__(self, line: int, text: str, is_unclosed: bool) -> None:
        self.line, self.text, self.is_unclosed = line, text, is_unclosed


class _TooLarge(Exception):
    pass


class _Feed:
    """Feeds lines to the csv module, and keeps the lines of the current row."""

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
        """Rewrite backslashed quotes as doubled. csv's `escapechar` would also alter unquoted cells."""
        opening = '"' * (len(self.row) > 1)  # a row spans lines only inside a quoted cell
        return self._backslashed_cell.sub(
            lambda cell: "\\".join(part.replace('\\"', '""') for part in cell[0].split("\\\\")),
            opening + line,
        ).removeprefix(opening)

    def _count_quotes(self, text: str) -> int:
        if self._quotes is Quotes.BACKSLASHED:
            text = text.replace("\\\\", "").replace('\\"', "")
        return 0 if self._quotes is Quotes.TEXT else text.count('"')

    def skip_row(self) -> int | None:
        """Skip the rest of the row. Returns its number of lines, or None if a quote never closes."""
        count, lines, piece = sum(map(self._count_quotes, self.row)), len(self.row), self.row[-1]
        while not piece.endswith(("\n", "\r")) or count % 2:
            before, piece = piece, self._file.readline(1 << 20)
            if not piece:
                return None if count % 2 else lines
            count += self._count_quotes(piece)
            lines += before.endswith("\n") or (before.endswith("\r") and piece != "\n")
        return lines


def read_rows(
    file: TextIO, separator: str, quotes: Quotes, *, padded: bool = False, line: int = 1
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    feed = _Feed(file, separator, quotes)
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
    """Detect the quoting style from the first row with a quote inside a cell. None if no row has one."""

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
    """The file's quoting style: detected from its text, within what the recipe's `quotes` allows."""
    if setting is False:
        return Quotes.TEXT
    found = quotes_in(file, separator, padded=padded)
    return Quotes.DOUBLED if setting and found is not Quotes.BACKSLASHED else found


@dataclass(frozen=True)
class Delimited(FilePart):
    separator: str = ","
    quotes: bool | None = None  # whether quotes enclose cells, or None if the recipe doesn't say
    padded: bool = False  # a space follows each separator
    first_line: int = 1  # the line on which the records start
    header: tuple[str, ...] = ()  # the header's cells as written, if there is a header
    keys: tuple[tuple[str, int], ...] = (("1", 0),)  # each key with the position of its cell
    width: int = 1

    def chunks(self, size: int, choose_columns: ColumnChoice = set) -> Iterator[Chunk]:
        return string_chunks([key for key, _ in self.keys], self._lines(), size)

    def _lines(self) -> Iterator[Cells]:
        try:
            for row in self._rows():
                yield None if row.line < self.first_line else self._record(row)
                yield from repeat(None, row.lines - 1)
        except BadQuotes as error:
            problem = "never closes, as if cut short" if error.is_unclosed else "goes on after it closes"
            remedy = (
                'Copy the file again, or write each " inside a cell as "". If quotes are just text here, set '
                "the source's `quotes` to false."
            )
            raise self._error(error.line, f"a quoted cell {problem}.", remedy) from None

    def _rows(self) -> Iterator[Row]:
        """Yield the rows. Quoting is detected only once a row needs it, so most files are parsed once."""
        read = partial(read_rows, separator=self.separator, padded=self.padded)
        line = 1
        with suppress(BadQuotes):
            for row in read(self._text_from(line), quotes=Quotes.DOUBLED):
                if self._depends_on_quoting(row):
                    break
                yield row
                line += row.lines
            else:
                return
        quotes = quotes_given(self.quotes, self._text_from(line), self.separator, padded=self.padded)
        for row in read(self._text_from(line), quotes=quotes or Quotes.DOUBLED, line=line):
            if quotes is None and self.separator == "\t" and row.lines > 1:
                self._require_one_row(row)
            yield row

    def _depends_on_quoting(self, row: Row) -> bool:
        if row.cells is None or '"' not in row.text:
            return row.cells is None
        may_be_text = self.quotes is False or self.separator == "\t"
        return (
            may_be_text or "\\\\" in row.text or '\\"' in row.text or any('"' in cell for cell in row.cells)
        )

    def _text_from(self, line: int) -> TextIO:
        text = io.TextIOWrapper(as_file(self.file.text_blocks()), "utf-8", "surrogateescape", newline="")
        for _ in range(line - 1):
            text.readline()
        return text

    def _error(self, line: int, text: str, remedy: str) -> PacklineError:
        return PacklineError(Problem(text, remedy, file=str(self.file.place), line=line))

    def _require_one_row(self, row: Row) -> None:
        lines = re.split(r"\r?\n|\r", row.text.rstrip("\r\n"))
        if self.width > 1 and all(line.count("\t") == self.width - 1 and line[0] != "\t" for line in lines):
            problem = f"these {row.lines:,} lines may be one row with a quoted cell, or a row each."
            raise self._error(
                row.line, problem, "Set the source's `quotes` to true for the first, or to false."
            )

    def _record(self, row: Row) -> Cells:
        cells = row.cells
        if cells is None:
            return too_large(f"The row, of {row.lines:,} lines,", "Split it, or check its quotes.")
        if _HOLE in row.text:
            raise damaged(self.file.place, "the row has a run of NUL bytes", row.line)
        # Skip blank rows, and the repeated headers of concatenated files.
        if (
            not any(map(str.strip, cells))
            or (cells[0].lstrip('\ufeff"').rstrip('"'), *cells[1:]) == self.header
        ):
            return None
        if len(cells) < self.width and not row.text.endswith(("\n", "\r")):
            problem = f"the last row breaks off after {len(cells)} of {self.width} cells"
            raise damaged(self.file.place, problem, row.line)
        if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
            return Rejected(
                BAD_ROW,
                f"The row has {len(cells)} cells, and the table {self.width}.",
                f"Put quotes around each cell that holds a line break or {self.separator!r}.",
            )
        chosen = [cells[position] for _, position in self.keys]
        return chosen if all(map(is_unicode, chosen)) else not_utf8("The row")
