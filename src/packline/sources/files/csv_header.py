"""Find a delimited file's separator and header from its first rows."""

import io
import logging
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from packline.errors import PacklineError
from packline.model.keys import KNOWN, folded, names_a_schema
from packline.sources.files.base import MAX_RECORD_BYTES, FileOptions, not_utf8
from packline.sources.files.csv_rows import BadQuotes, Delimited, Quotes, Row, quotes_given, read_rows
from packline.sources.files.decoding import HEAD_BYTES, Content, head_of

log = logging.getLogger("packline")

_SEPARATORS = "\t;|,"  # on a tie, the one that is rarer in prose
_ROWS_LOOKED_AT = 200
_MOST_TITLE_ROWS = 20
_NAME = re.compile(r"[^\W\d][\w .:/()#-]{0,39}")


class _Table(NamedTuple):
    """The first rows, as one separator cuts them."""

    separator: str
    rows: list[Row]  # that are not blank
    width: int  # of most of them
    evenness: float  # the share that have that width, or 0 for a single column
    named: int | None  # the row that names the columns which are needed


def find_table(content: Content, head: bytes, options: FileOptions, usual: str | None) -> Delimited | None:
    """`usual` is the separator that the file's name suggests. Without one, prose gives None."""
    is_claimed = usual or options.separator or options.header is not None
    table = _best_cut(head, options, usual)
    if len(table.rows) < 3 and len(head) == HEAD_BYTES and (is_claimed or options.columns):
        table = _best_cut(head_of(content.text_blocks(), MAX_RECORD_BYTES + HEAD_BYTES), options, usual)
    if not (is_claimed or _is_table(table, options)):
        return None
    return _layout(content, table, options, usual) if table.rows else Delimited(content)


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
    told = re.match(r'"?sep=(.)"?\r?\n', text)  # Excel's
    separators = options.separator or (told[1] if told else _SEPARATORS)
    return max((_cut(text, separator, options) for separator in separators), key=merit)


def _is_table(table: _Table, options: FileOptions) -> bool:
    if table.evenness <= 0.5 or any(row.text.startswith("|") for row in table.rows):  # that is Markdown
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
        # It may be the wrong separator, the end of the head, or a fault that the run will name.
        with suppress(BadQuotes):
            rows.extend(islice(filter(_filled, found), _ROWS_LOOKED_AT))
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


def _reach(row: Row) -> int:
    """The number of its last cell that is not blank. A title's is 1."""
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
        is_first_full = all(_reach(above) < max(2, _reach(row)) for above in rows[:number])
        # Where columns go by number, the rows above it would be records.
        if _numbers(options) and not (is_first_full or _is_set_apart(rows[number - 1], row)):
            return None
        # One word, such as "text", may be a title or a record too. It needs the place of a header.
        is_full = all(2 * _reach(row) > _reach(below) for below in rows[number + 1 : number + 3])
        is_only_column = number == 0 and _width(row) == 1 and not any(is_sure[1:2])
        if is_sure[number] or (is_first_full and (is_full or is_only_column)):
            return number
    return None


def _layout(content: Content, table: _Table, options: FileOptions, usual: str | None) -> Delimited:
    start = table.named if table.named is not None else _first_row(table, options)
    first, separator = table.rows[start], table.separator
    if start:
        skipped = table.rows[0].text.strip()
        log.info(f"{content.place}: the table starts on line {first.line}, below {skipped!r:.60}")
    if not _is_header(content, table, first, options):
        if separator not in (usual or separator, options.separator):
            log.warning(f"{content.place} is cut at each {separator!r}. If that is wrong, set `separator`.")
        numbered = tuple((str(number + 1), number) for number in range(table.width))
        return Delimited(content, separator, options.quotes, False, first.line, (), numbered, table.width)

    padded = 0 < first.text.count(separator) == first.text.count(f"{separator} ")
    names = first.cells or []
    if padded:
        names = (
            next(read_rows(io.StringIO(first.text, newline=""), separator, Quotes.DOUBLED, padded=True)).cells
            or []
        )
    # Many exports end each row with a separator.
    width = min(len(names), max(map(_reach, table.rows[start:])))
    keys = _keys(content, first.line, names[:width], options)
    keys |= {str(number): number - 1 for number in _numbers(options) if number <= width}
    line = first.line + first.lines
    return Delimited(
        content, separator, options.quotes, padded, line, tuple(names), tuple(keys.items()), width
    )


def _first_row(table: _Table, options: FileOptions) -> int:
    """The row after any title. With no header, a title has one cell or is set apart: the rest are records."""
    rows = table.rows[: _MOST_TITLE_ROWS + 1]
    first = next((n for n, row in enumerate(rows) if _reach(row) > 1 and _width(row) >= table.width), 0)
    if options.header is False or (options.header is None and _numbers(options)):
        while first and _width(rows[first - 1]) > 1 and not _is_set_apart(rows[first - 1], rows[first]):
            first -= 1
    return first if table.width > 1 else 0


def _is_header(content: Content, table: _Table, row: Row, options: FileOptions) -> bool:
    if options.header is not None:
        return options.header
    cells = [cell.strip() for cell in _filled(row)]
    is_sure = table.named is not None or cells == list(map(str, range(len(cells))))  # as pandas names them
    could_be = is_sure or all(map(_NAME.fullmatch, cells))
    if not _numbers(options):
        return could_be or bool(options.columns)
    if could_be:
        log.warning(
            f"{content.place}, line {row.line} is read as {'a header' if is_sure else 'a record'}. Set the "
            "source's `header` to true if it names the columns, or to false."
        )
    return is_sure


def _keys(content: Content, line: int, names: list[str], options: FileOptions) -> dict[str, int]:
    """A column with no name of its own goes by its number."""
    if re.search("[\ud800-\udfff]", "".join(names)):
        raise PacklineError(f"{content.place}, line {line}: {not_utf8('the header').message}")
    used = KNOWN | {folded(str(column)) for column in options.columns}
    keys: dict[str, int] = {}
    for position, name in enumerate(map(str.strip, names)):
        if name in keys and folded(name) in used and not _numbers(options):
            raise PacklineError(
                f"{content.place}, line {line}: two columns are named {name!r}. Rename one, or set `columns` "
                "by number."
            )
        keys.setdefault(name if name and name not in keys else str(position + 1), position)
    return keys
