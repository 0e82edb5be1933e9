"""Find a delimited file's separator and header from its first rows."""

import io
import logging
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from packline.errors import PacklineError, Problem, is_unicode
from packline.model.conventions.keys import KNOWN, folded, names_a_schema
from packline.sources.files.base import FileOptions
from packline.sources.files.decoding import HEAD_BYTES, SourceFile, head_of
from packline.sources.files.tables.csv_rows import BadQuotes, Delimited, Quotes, Row, quotes_given, read_rows
from packline.sources.limits import MAX_RECORD_BYTES, not_utf8

log = logging.getLogger("packline")

_SEPARATORS = "\t;|,"  # on a tie, the first wins, since it is rarer in prose
ROWS_LOOKED_AT = 200
_MOST_TITLE_ROWS = 20
_NAME = re.compile(r"[^\W\d][\w .:/()#-]{0,39}")


class _Table(NamedTuple):
    """The file's first rows, as split by one candidate separator."""

    separator: str
    rows: list[Row]  # without blank rows
    width: int  # the most common number of cells
    evenness: float  # the share of rows with that width, or 0 for a single column
    named: int | None  # the index of the row that names the needed columns


def find_table(file: SourceFile, head: bytes, options: FileOptions, usual: str | None) -> Delimited | None:
    """Find a table's layout, or return None for prose. `usual` is the separator that the name suggests."""
    is_claimed = usual or options.separator or options.header is not None
    table = _best_cut(head, options, usual)
    if len(table.rows) < 3 and len(head) == HEAD_BYTES and (is_claimed or options.columns):
        table = _best_cut(head_of(file.text_blocks(), MAX_RECORD_BYTES + HEAD_BYTES), options, usual)
    if not (is_claimed or _is_table(table, options)):
        return None
    return _layout(file, table, options, usual) if table.rows else Delimited(file)


def layout_of_rows(file: SourceFile, rows: list[Row], options: FileOptions) -> Delimited:
    """Find the layout of a table whose cells are apart already, as in a sheet."""
    width = max(map(_width, rows))
    rows = [row._replace(cells=[*(row.cells or []), *[""] * (width - _width(row))]) for row in rows]
    return _layout(file, _Table(",", rows, width, 1, _named_row(rows, options)), options, None)


def names_columns(rows: list[Row], options: FileOptions) -> bool:
    return _named_row(rows, options) is not None


def _best_cut(head: bytes, options: FileOptions, usual: str | None) -> _Table:
    def merit(table: _Table) -> tuple[bool, bool, float, bool]:
        is_usual = table.separator == (usual or ("," if table.width == 1 else None))
        return (
            table.named is not None,
            is_usual and usual == "\t" and table.width > 1,
            table.evenness,
            is_usual,
        )

    text = head.decode(errors="surrogateescape")
    told = re.match(r'"?sep=(.)"?\r?\n', text)  # Excel's way to declare the separator
    separators = options.separator or (told[1] if told else _SEPARATORS)
    return max((_cut(text, separator, options) for separator in separators), key=merit)


def _is_table(table: _Table, options: FileOptions) -> bool:
    if table.evenness <= 0.5 or any(row.text.startswith("|") for row in table.rows):  # a Markdown table
        return False
    # Tabs that only indent lines leave each with one cell.
    has_tabs = (
        table.separator == "\t" and table.evenness == 1 and all(len(_filled(row)) > 1 for row in table.rows)
    )
    return table.named is not None or bool(options.columns) or (has_tabs and len(table.rows) > 1)


def _cut(text: str, separator: str, options: FileOptions) -> _Table:
    def rows_if(padded: bool) -> list[Row]:
        quotes = quotes_given(options.quotes, io.StringIO(text, newline=""), separator, padded=padded)
        found = read_rows(io.StringIO(text, newline=""), separator, quotes or Quotes.DOUBLED, padded=padded)
        rows: list[Row] = []
        # Bad quotes may mean a wrong separator, the end of the head, or an error that the run will report.
        with suppress(BadQuotes):
            rows.extend(islice(filter(_filled, found), ROWS_LOOKED_AT))
        return rows

    rows = max(
        rows_if(padded=False), rows_if(padded=True), key=lambda rows: max(_widths(rows).values(), default=0)
    )
    named, widths = _named_row(rows, options), _widths(rows)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    if width == 1 or 2 * widths[width] < len(rows) or (named is not None and _width(rows[named]) == 1):
        return _Table(separator, rows, 1, 0, named)
    return _Table(separator, rows, width, widths[width] / len(rows), named)


def _width(row: Row) -> int:
    return len(row.cells or [])


def _widths(rows: list[Row]) -> Counter[int]:
    return Counter(map(_width, rows))


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells or [] if cell.strip()]


def _last_filled(row: Row) -> int:
    """The number of the row's last non-blank cell, counted from 1. For a title it is 1."""
    return max(number for number, cell in enumerate(row.cells or [], 1) if cell.strip())


def _is_set_apart(above: Row, row: Row) -> bool:
    return above.line + above.lines < row.line


def _numbers(options: FileOptions) -> list[int]:
    return [column for column in options.columns if isinstance(column, int)]


def _named_row(rows: list[Row], options: FileOptions) -> int | None:
    if options.header is False:
        return None
    wanted = {folded(column) for column in options.columns if isinstance(column, str)}
    named = [{folded(cell) for cell in _filled(row)} for row in rows[: _MOST_TITLE_ROWS + 1]]
    is_sure = [len(names & (wanted | KNOWN)) > 1 for names in named]
    for number, (row, names) in enumerate(zip(rows, named, strict=False)):
        if not ((wanted and wanted <= names) or names_a_schema(names)):
            continue
        # In a header of two rows, the upper one names groups of columns.
        if any(names_a_schema(lower) and len(lower) > len(names) for lower in named[number + 1 : number + 2]):
            continue
        is_first_full = all(_last_filled(above) < max(2, _last_filled(row)) for above in rows[:number])
        # If columns are given by number, the rows above this one could be records.
        if _numbers(options) and not (is_first_full or _is_set_apart(rows[number - 1], row)):
            return None
        # One known word, such as "text", may be a title or a record, so check the row's position too.
        is_full = all(2 * _last_filled(row) > _last_filled(below) for below in rows[number + 1 : number + 3])
        is_only_column = number == 0 and _width(row) == 1 and not any(is_sure[1:2])
        if is_sure[number] or (is_first_full and (is_full or is_only_column)):
            return number
    return None


def _layout(file: SourceFile, table: _Table, options: FileOptions, usual: str | None) -> Delimited:
    start = table.named if table.named is not None else _first_row(table, options)
    first, separator = table.rows[start], table.separator
    if start:
        log.info(f"{file.place}: the table starts on line {first.line}, so the lines above that are skipped.")
    if not _is_header(file, table, first, options):
        if separator not in (usual or separator, options.separator):
            log.warning(f"{file.place} is cut at each {separator!r}. If that is wrong, set `separator`.")
        numbered = tuple((str(number + 1), number) for number in range(table.width))
        return Delimited(file, separator, options.quotes, False, first.line, (), numbered, table.width)

    padded = 0 < first.text.count(separator) == first.text.count(f"{separator} ")
    names = first.cells or []
    if padded:
        names = (
            next(read_rows(io.StringIO(first.text, newline=""), separator, Quotes.DOUBLED, padded=True)).cells
            or []
        )
    # Many exports end each row with a separator.
    width = min(len(names), max(map(_last_filled, table.rows[start:])))
    keys = _keys(file, first.line, names[:width], options)
    keys |= {str(number): number - 1 for number in _numbers(options) if number <= width}
    line = first.line + first.lines
    return Delimited(file, separator, options.quotes, padded, line, tuple(names), tuple(keys.items()), width)


def _first_row(table: _Table, options: FileOptions) -> int:
    """The index of the first row after any title. With no header, a title must be one cell or set apart."""
    rows = table.rows[: _MOST_TITLE_ROWS + 1]
    first = next((n for n, row in enumerate(rows) if _last_filled(row) > 1 and _width(row) >= table.width), 0)
    if options.header is False or (options.header is None and _numbers(options)):
        while first and _width(rows[first - 1]) > 1 and not _is_set_apart(rows[first - 1], rows[first]):
            first -= 1
    return first if table.width > 1 else 0


def _is_header(file: SourceFile, table: _Table, row: Row, options: FileOptions) -> bool:
    if options.header is not None:
        return options.header
    cells = [cell.strip() for cell in _filled(row)]
    # pandas names its columns 0, 1, 2… by default.
    is_sure = table.named is not None or cells == list(map(str, range(len(cells))))
    could_be = is_sure or all(map(_NAME.fullmatch, cells))
    if not _numbers(options):
        return could_be or bool(options.columns)
    if could_be:
        log.warning(
            f"{file.place}, line {row.line} is read as {'a header' if is_sure else 'a record'}. Set the "
            "source's `header` to true if it names the columns, or to false."
        )
    return is_sure


def _keys(file: SourceFile, line: int, names: list[str], options: FileOptions) -> dict[str, int]:
    """Map each column's name to its position. A blank or repeated name is replaced by the column's number."""
    if not all(map(is_unicode, names)):
        raise PacklineError(not_utf8("the header").at(file.place, line))
    used = KNOWN | {folded(str(column)) for column in options.columns}
    keys: dict[str, int] = {}
    for position, name in enumerate(map(str.strip, names)):
        if name in keys and folded(name) in used and not _numbers(options):
            remedy = "Rename one, or set `columns` by number."
            raise PacklineError(
                Problem(
                    f"two columns are named {name!r}.", remedy, file=str(file.place), line=line, field=name
                )
            )
        keys.setdefault(name if name and name not in keys else str(position + 1), position)
    return keys
