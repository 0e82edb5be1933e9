"""Find a delimited file's separator and header from its first rows."""

import io
import logging
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from packline.errors import PacklineError
from packline.sources.content import Content
from packline.sources.formats.base import FileOptions, not_utf8
from packline.sources.formats.delimited import BadQuotes, Delimited, Row, quotes_cells, read_rows
from packline.sources.keys import KNOWN, folded, names_a_schema

log = logging.getLogger("packline")

_SEPARATORS = "\t;|,"  # on a tie, the one that is rarer in prose
_ROWS_LOOKED_AT = 200
_MOST_TITLE_ROWS = 20


class _Table(NamedTuple):
    """The first rows, as one separator cuts them."""

    separator: str
    quotes: bool | None
    rows: list[Row]  # that are not blank
    width: int  # of most of them
    evenness: float  # the share that have that width, or 0 for a single column
    named: int | None  # the row that names the columns which are needed


def find_table(content: Content, head: bytes, options: FileOptions, usual: str | None) -> Delimited | None:
    """`usual` is the separator that the file's name suggests. Without one, prose gives None."""
    text = head.decode(errors="surrogateescape")
    told = re.match(r'"?sep=(.)"?\r?\n', text)  # Excel's
    separators = options.separator or (told[1] if told else _SEPARATORS)

    def merit(table: _Table) -> tuple[bool, float, bool]:
        return table.named is not None, table.evenness, table.width == 1 and table.separator == (usual or ",")

    table = max((_cut(text, separator, options) for separator in separators), key=merit)
    is_table = table.evenness > 0.5 and (
        table.named is not None
        or options.columns
        or (table.evenness == 1 and table.separator == "\t" and _is_wide(table))
    )
    if not (usual or is_table or options.separator or options.header is not None):
        return None
    return _layout(content, table, options) if table.rows else Delimited(content)


def _is_wide(table: _Table) -> bool:
    """Whether its tabs part cells, rather than indent lines."""
    return len(table.rows) > 1 and all(len(_filled(row)) > 1 for row in table.rows)


def _cut(text: str, separator: str, options: FileOptions) -> _Table:
    quotes = options.quotes
    if quotes is None:
        quotes = quotes_cells(io.StringIO(text, newline="")) if separator == "\t" else True

    def rows_if(padded: bool) -> list[Row]:
        rows: list[Row] = []
        found = read_rows(io.StringIO(text, newline=""), separator, quotes=quotes is not False, padded=padded)
        # It may be the wrong separator, the end of the head, or a fault that the run will name.
        with suppress(BadQuotes):
            rows.extend(islice(filter(_filled, found), _ROWS_LOOKED_AT))
        return rows

    rows = max(rows_if(padded=False), rows_if(padded=True), key=_count_even)
    named = _named_row(rows, options)
    widths = Counter(len(row.cells or []) for row in rows)
    width = max(widths, key=lambda each: (widths[each], each), default=1)
    if (
        width == 1
        or 2 * widths[width] < len(rows)
        or (named is not None and len(rows[named].cells or []) == 1)
    ):
        return _Table(separator, quotes, rows, 1, 0, named)
    return _Table(separator, quotes, rows, width, widths[width] / len(rows), named)


def _count_even(rows: list[Row]) -> int:
    return max(Counter(len(row.cells or []) for row in rows).values(), default=0)


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells or [] if cell.strip()]


def _named_row(rows: list[Row], options: FileOptions) -> int | None:
    if options.header is False:
        return None
    wanted = {folded(column) for column in options.columns if isinstance(column, str)}
    named = [{folded(cell) for cell in _filled(row)} for row in rows[: _MOST_TITLE_ROWS + 1]]
    is_sure = [len(names & (wanted | KNOWN)) > 1 for names in named]
    for number, (row, names) in enumerate(zip(rows, named, strict=False)):
        if not ((wanted and wanted <= names) or names_a_schema(names)):
            continue
        # One word, such as "text", may be a title or a record too. It needs the place of a header.
        is_first_full = all(len(_filled(above)) < max(2, len(names)) for above in rows[:number])
        is_full = all(2 * len(names) > len(_filled(below)) for below in rows[number + 1 : number + 3])
        is_only_column = number == 0 and len(row.cells or []) == 1 and not any(is_sure[1:2])
        if is_sure[number] or (is_first_full and (is_full or is_only_column)):
            return number
    return None


def _layout(content: Content, table: _Table, options: FileOptions) -> Delimited:
    numbers = [column for column in options.columns if isinstance(column, int)]
    start = table.named if table.named is not None else _first_full_row(table, has_header=not numbers)
    first = table.rows[start]
    cells = first.cells or []
    has_header = options.header
    if has_header is None:
        has_header = table.named is not None or _is_header(content, first, options)
    if start:
        skipped = table.rows[0].text.strip()
        log.info(f"{content.place}: the table starts on line {first.line}, below {skipped!r:.60}")

    padded = has_header and 0 < first.text.count(table.separator) == first.text.count(f"{table.separator} ")
    if padded:
        again = read_rows(io.StringIO(first.text, newline=""), table.separator, quotes=True, padded=True)
        cells = next(again).cells or []
    width = table.width
    keys = {str(number + 1): number for number in range(width)}
    if has_header:
        # Many exports end each row with a separator.
        under_header = ((row.cells or [])[: len(cells)] for row in table.rows[start:])
        width = max(number for row in under_header for number, cell in enumerate(row, 1) if cell.strip())
        keys = _keys(content, first.line, cells[:width], options)
        keys |= {str(number): number - 1 for number in numbers if number <= width}
    header = tuple(cells) if has_header else ()
    first_line = first.line + first.lines * has_header
    return Delimited(
        content, table.separator, table.quotes, padded, first_line, header, tuple(keys.items()), width
    )


def _first_full_row(table: _Table, *, has_header: bool) -> int:
    """The row after any title. Without a header, a row with empty cells is a record unless set apart."""
    rows = table.rows[: _MOST_TITLE_ROWS + 1]
    full = next(
        (n for n, row in enumerate(rows) if len(_filled(row)) > 1 and len(row.cells or []) >= table.width), 0
    )
    while full and not has_header:
        above = rows[full - 1]
        if len(above.cells or []) < table.width or above.line + above.lines < rows[full].line:
            break
        full -= 1
    return full if table.width > 1 else 0


def _is_header(content: Content, row: Row, options: FileOptions) -> bool:
    """For a row that doesn't name all the columns which are needed."""
    cells = [cell.strip() for cell in _filled(row)]
    if cells == [str(number) for number in range(len(cells))]:  # as pandas names them
        return True
    could_be = all(re.fullmatch(r"[^\W\d][\w .:/()#-]{0,39}", cell) for cell in cells)
    if not any(isinstance(column, int) for column in options.columns):
        return could_be or bool(options.columns)
    if could_be and all(" " not in cell for cell in cells):
        if any(folded(cell) in KNOWN for cell in cells):
            return True
        log.warning(
            f"{content.place}, line {row.line} is read as a record, since `columns` goes by number. "
            "Set the source's `header` to true if it names the columns, or to false."
        )
    return False


def _keys(content: Content, line: int, names: list[str], options: FileOptions) -> dict[str, int]:
    """A column with no name of its own goes by its number."""
    if re.search("[\ud800-\udfff]", "".join(names)):
        raise PacklineError(f"{content.place}, line {line}: {not_utf8('the header').message}")
    used = KNOWN | {folded(str(column)) for column in options.columns}
    by_number = any(isinstance(column, int) for column in options.columns)
    keys: dict[str, int] = {}
    for position, name in enumerate(map(str.strip, names)):
        if name in keys and folded(name) in used and not by_number:
            raise PacklineError(
                f"{content.place}, line {line}: two columns are named {name!r}. Rename one, or set `columns` "
                "by number."
            )
        keys.setdefault(name if name and name not in keys else str(position + 1), position)
    return keys
