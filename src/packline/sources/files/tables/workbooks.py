"""Read one sheet of an Excel workbook as a table. Each cell is read as the text that Excel shows in full."""

import datetime
import logging
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from itertools import islice, repeat
from typing import Any

from packline.errors import PacklineError, Problem, Rejected
from packline.model.reasons import BAD_ROW
from packline.sources.files.base import FileOptions, choice_of_records
from packline.sources.files.chunks import Cells
from packline.sources.files.decoding import BLOCK_BYTES, SourceFile, damaged, seekable
from packline.sources.files.tables.csv_header import ROWS_LOOKED_AT, layout_of_rows, names_columns
from packline.sources.files.tables.csv_rows import Delimited, Row
from packline.sources.schemas.field_names import HARMLESS, meaning_of

log = logging.getLogger("packline")

MAX_UNPACKED_BYTES = 4 << 30  # Excel's own limit on rows keeps real workbooks far below this

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]*?ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")


class _NoValue(str):
    """Stands for a cell that has an error or a formula in place of a value. Its text says which."""


@dataclass(frozen=True)
class Sheet(Delimited):
    name: str = ""

    def _rows(self) -> Iterator[Row]:
        for row in _rows_of(self.file, self.name):
            cells = row.cells or []
            yield row._replace(cells=cells + [""] * (max(self.width, len(self.header)) - len(cells)))

    def _record(self, row: Row) -> Cells:
        cells = list(row.cells or [])
        for key, position in self.keys:
            if isinstance(cell := cells[position], _NoValue):
                if meaning_of(key) not in HARMLESS:
                    remedy = "Fix the cell, or open the workbook in Excel and save it again."
                    return Rejected(BAD_ROW, f"The cell under {key!r:.40} has {cell}.", remedy, field=key)
                cells[position] = ""
        if any(map(str.strip, cells[self.width :])):
            return Rejected(
                BAD_ROW, "The row has a cell to the right of the table.", "Give its column a name."
            )
        return super()._record(row._replace(cells=cells))


def is_workbook(file: SourceFile) -> bool:
    with seekable(file) as data:
        return zipfile.is_zipfile(data) and "xl/workbook.xml" in zipfile.ZipFile(data).namelist()


def find_sheet(file: SourceFile, options: FileOptions) -> Sheet:
    with _opened(file, values=True) as book:
        is_visible = {sheet.title: sheet.sheet_state == "visible" for sheet in book.worksheets}
        wanted = [name for name in is_visible if name.lower() == (options.records or "").lower()]
        if options.records is not None and not wanted:
            problem = f"the workbook has no sheet named {options.records!r:.80}."
            raise PacklineError(Problem(problem, choice_of_records(list(is_visible)), file=str(file.place)))
        tables = {
            name: rows
            for name in wanted or filter(is_visible.get, is_visible)
            if (rows := list(islice((row for row in _rows_in(book[name]) if row.cells), ROWS_LOOKED_AT)))
        }
    # A sheet of notes is no candidate beside one whose header names the columns.
    named = [name for name, rows in tables.items() if names_columns(rows, options)]
    if len(candidates := named or list(tables)) > 1:
        problem = "the workbook has several sheets of records."
        raise PacklineError(Problem(problem, choice_of_records(candidates), file=str(file.place)))
    if not candidates:
        return Sheet(file, name=next(iter(wanted or is_visible), ""), first_line=1 << 30)
    has_others = len(tables) > 1 or not all(is_visible.values())
    if options.records is None and has_others:
        log.warning(
            f"{file.place}: only the sheet {candidates[0]!r} is read. To read another, set `records`."
        )
    layout = layout_of_rows(file, tables[candidates[0]], options)
    return Sheet(*(getattr(layout, field.name) for field in fields(layout)), name=candidates[0])  # type: ignore[misc]


@contextmanager
def _opened(file: SourceFile, *, values: bool) -> Iterator[Any]:
    """Open a workbook to read its cells' last values, or else their formulas."""
    import openpyxl  # slow to import

    with seekable(file) as data:
        try:
            if sum(each.file_size for each in zipfile.ZipFile(data).infolist()) > MAX_UNPACKED_BYTES:
                problem = f"the workbook unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB."
                raise PacklineError(Problem(problem, "Save it as CSV.", file=str(file.place)))
            with warnings.catch_warnings(action="ignore"):  # they are about styles
                book = openpyxl.load_workbook(data, read_only=True, data_only=values, keep_links=False)
            with closing(book):
                yield book
        except PacklineError:
            raise
        except Exception as error:  # openpyxl passes on whatever a bad file makes its parsers raise
            if isinstance(error, OSError) and error.errno:
                raise
            raise damaged(file.place, f"it is not a whole workbook ({str(error).strip()!r:.200})") from None


def _rows_of(file: SourceFile, name: str) -> Iterator[Row]:
    from openpyxl.utils import range_boundaries

    with _opened(file, values=True) as book:
        ranges, has_formulas = _scan(book[name])
        # A cell that is merged down over several rows belongs to each of them. Only the first stores it.
        spans = {(top, left - 1): bottom for left, top, _, bottom in map(range_boundaries, ranges)}
        formulas = _formula_columns(file, name) if has_formulas else repeat(())
        carried: dict[int, tuple[int, str]] = {}
        for row in _rows_in(book[name], formulas):
            cells = row.cells or []
            carried = {column: each for column, each in carried.items() if each[0] >= row.line}
            for column, (_, text) in carried.items() if cells else ():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
            for column, text in enumerate(cells) if spans else ():
                if bottom := spans.get((row.line, column)):
                    carried[column] = bottom, text
            yield row._replace(cells=cells)


def _scan(sheet: Any) -> tuple[set[str], bool]:
    """A sheet's merged ranges, and whether it has formulas. openpyxl tells neither while it streams."""
    ranges, has_formulas, tail = set(), False, b""
    with sheet._get_source() as xml:
        while block := xml.read(BLOCK_BYTES):
            ranges |= {each.decode() for each in _MERGED.findall(tail + block)}
            has_formulas, tail = has_formulas or bool(_FORMULA.search(tail + block)), block[-100:]
    return ranges, has_formulas


def _formula_columns(file: SourceFile, name: str) -> Iterator[Any]:
    with _opened(file, values=False) as book:
        book[name].reset_dimensions()
        for cells in book[name].iter_rows(min_row=1, min_col=1):
            yield [column for column, cell in enumerate(cells) if cell.data_type == "f"]


def _rows_in(sheet: Any, formulas: Iterator[Any] = repeat(())) -> Iterator[Row]:  # noqa: B008
    sheet.reset_dimensions()  # some programs state too small a range, which would hide the other rows
    rows = sheet.iter_rows(min_row=1, min_col=1)
    for number, (cells, with_formulas) in enumerate(zip(rows, formulas, strict=False), 1):
        texts = list(map(_text, cells))
        for column in with_formulas:
            if cells[column].value is None and cells[column].data_type not in ("s", "str"):
                texts[column] = _NoValue("a formula that was never calculated")
        while texts and not texts[-1].strip():
            texts.pop()
        yield Row(number, texts, "\n", 1)


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return _NoValue(f"the error {value}")
    if type(value) is str:  # Excel escapes control characters, and writes a carriage return as _x000D_
        return re.sub("_x00([01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    if type(value) is bool:
        return str(value).upper()
    if type(value) is datetime.datetime:
        return str(value).removesuffix(" 00:00:00")
    if type(value) not in (int, float):
        return str(value)
    if cell.number_format.endswith("%"):
        return f"{value * 100:.15g}%"
    digits = str(value) if type(value) is int else f"{value:.15g}"  # Excel keeps 15 digits
    return digits.zfill(len(cell.number_format)) if re.fullmatch("0+", cell.number_format) else digits
