"""Detect a file's format from its content. The name is used only if the content is ambiguous."""

import re
from dataclasses import replace

import msgspec

from packline.errors import PacklineError, Problem, of_source
from packline.model.reasons import BROKEN_JSON
from packline.sources.files import COMPRESSED_ENDINGS, format_named, is_document
from packline.sources.files.base import HOLE, FileOptions, FilePart
from packline.sources.files.decoding import SourceFile, damaged, head_of
from packline.sources.files.json_files.json_arrays import JsonArray
from packline.sources.files.json_files.json_documents import JsonDocument, find_document, not_a_document
from packline.sources.files.json_files.jsonl import JsonLines
from packline.sources.files.tables.columnar import ArrowFile, ParquetPart
from packline.sources.files.tables.csv_header import find_table
from packline.sources.files.tables.workbooks import Sheet, find_sheet, is_workbook
from packline.sources.files.text import Paragraphs, TextLines, WholeText
from packline.sources.json_parsing import fault_of
from packline.storage import Place

_TEXTS = {"text": WholeText, "paragraphs": Paragraphs, "lines": TextLines}
_SEPARATORS = {"csv": ",", "tsv": "\t"}
_OTHER_KINDS = [
    (rb"PK\x03\x04", "a zip archive, or a damaged workbook", "Unpack it, or copy it again."),
    (rb"(?s:.){257}ustar *\0|7z\xbc\xaf|Rar!\x1a", "an archive", "Unpack it."),
    (rb"\x1f\x8b|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18", "compressed twice, or with LZ4", "Unpack it."),
    (rb"ORC(?s:.){0,200}\0|Obj\x01", "ORC or Avro", "Read it through Spark, with `sql:`."),
    (
        rb"%PDF-|\xd0\xcf\x11\xe0",
        "a PDF, or an old or locked Office document",
        "Save it as text, CSV or .xlsx.",
    ),
    (rb"version https://git-lfs", "a Git LFS pointer, not the data", "Run `git lfs pull`."),
]
_LINES_LOOKED_AT = 50


def detect(place: Place, options: FileOptions) -> FilePart:
    """Detect the file's format, and return the whole file as one part."""
    part = _detect(place, options)
    if options.records is not None and not isinstance(part, Sheet | JsonDocument):
        raise not_a_document(part.file, "this file is neither")
    return part


def _detect(place: Place, options: FileOptions) -> FilePart:
    file = SourceFile.of(place)
    head = head_of(file.blocks())
    claimed = options.format or format_named(place.name)
    if re.match(rb"PAR1\x15", head):
        return ParquetPart(file)
    if head.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return ArrowFile(file, is_stream=head[0] == 0xFF)
    if head.startswith(b"PK\x03\x04") and is_workbook(file):
        return find_sheet(file, options)
    for start, kind, remedy in _OTHER_KINDS:
        if re.match(start, head):
            raise PacklineError(Problem(f"the file is {kind}.", remedy, file=str(place)))
    is_binary_name = claimed in ("parquet", "arrow", "xlsx") or place.name.lower().endswith(
        COMPRESSED_ENDINGS
    )
    if is_binary_name and not file.compression and len(head) < 4:
        raise damaged(place, f"it has only {len(head)} bytes")

    file = file.as_text(head, options.encoding)
    head = head_of(file.text_blocks())
    # Text has no NUL bytes, or a stray one. Reading UTF-16 as UTF-8 would train a NUL after every letter.
    if head.count(0) >= max(4, len(head) // 200) and HOLE not in head:
        order = "le" if head[1::2].count(0) >= head[::2].count(0) else "be"
        advice = (
            "If it is UTF-16 without a byte-order mark, add ",
            of_source("encoding", f"utf-16-{order}", " to the source"),
            ".",
        )
        problem = f"the file is not text in {file.encoding}, nor another format that packline knows."
        raise PacklineError(Problem(problem, advice, file=str(place), line=1))
    lined = replace(file, returns_end_lines=b"\r" in head and b"\n" not in head)
    if options.format in _TEXTS:
        return _TEXTS[options.format](lined)
    if claimed is None and is_document(place.name) and not (options.separator or options.columns):
        return WholeText(lined)  # code can look like JSON, or like a table's rows
    if options.format not in _SEPARATORS and (json := _json(lined, head, claimed in ("json", "jsonl"))):
        return _document(json, head, options) or json
    if options.format in (None, *_SEPARATORS):
        if options.format == "tsv":
            options = msgspec.structs.replace(options, separator=options.separator or "\t")
        if table := find_table(file, head, options, _SEPARATORS.get(claimed or "")):
            return table
    # Any file could be read as text, so text is the last resort.
    if claimed == "text" or (claimed is None and b"\0" not in head):
        return WholeText(lined)
    problem = (
        f"the file is not {claimed or 'text'}, nor another format that packline knows. It starts with "
        f"{head.lstrip()[:40].decode(errors='replace')!r}."
    )
    raise PacklineError(
        Problem(problem, "Remove that, or set the source's `format`.", file=str(place), line=1)
    )


def _document(part: FilePart, head: bytes, options: FileOptions) -> JsonDocument | None:
    """The records inside the file's object, if the file may be one JSON document that wraps its records."""
    if not head.lstrip().startswith(b"{"):
        return None
    is_one_line = isinstance(part, JsonLines) and b"\n" not in head.strip()
    is_lined = (options.format or format_named(part.file.place.name)) == "jsonl"
    may_wrap = (isinstance(part, JsonArray) or is_one_line) and not (is_lined or options.has_transform)
    return find_document(part.file, options) if may_wrap or options.records is not None else None


def _json(file: SourceFile, head: bytes, is_claimed: bool) -> FilePart | None:
    lines = [line for line in head.splitlines() if line.strip()][:_LINES_LOOKED_AT]
    if not lines:
        return JsonLines(file) if is_claimed or not head else None
    start, whole = head.lstrip(), [fault_of(line) != BROKEN_JSON for line in lines]
    objects = [
        is_whole and line.lstrip().startswith(b"{") for line, is_whole in zip(lines, whole, strict=True)
    ]
    if start.startswith(b"[") and (is_claimed or re.match(rb'\[\s*(\{\s*"|\]\s*$)', start)):
        # A list on the first line is a JSON Lines record if it is a chat, or if lines of objects follow it.
        is_record = whole[0] and (any(objects) or fault_of(lines[0]) is None)
        return JsonLines(file) if is_record else JsonArray(file, in_array=True)
    is_open = bool(re.match(rb'\{\s*"', start)) and not whole[0]
    # JSON Lines records are not indented. In a multi-line object, line 2 is indented or starts with a key.
    if is_open and len(lines) > 1 and re.match(rb'\s+\S|"', lines[1]) and not objects[1]:
        return JsonArray(file, in_array=False)
    # A script may write {"data": [ and then a record on each line.
    if (
        is_open
        and re.match(rb"[^{]*\{[^{]*[\[{]\s*$", lines[0])
        and any(line.rstrip().endswith(b",") or line.startswith(b"]") for line in lines[1:3])
    ):
        return JsonArray(file, in_array=False)
    if objects[0] or is_open or 2 * sum(objects) > len(lines):
        return JsonLines(file)
    has_records = start.startswith(b"{") or any(objects[:-1] or objects)
    return JsonLines(file) if is_claimed and has_records else None
