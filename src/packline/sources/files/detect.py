"""Find out what a file is. Its content decides, and its name only where the content can't."""

import re
from dataclasses import replace

import msgspec

from packline.errors import PacklineError, Rejected
from packline.sources.files import COMPRESSED_ENDINGS, format_named
from packline.sources.files.base import FileOptions, FilePart
from packline.sources.files.columnar import Arrow, Parquet
from packline.sources.files.csv_header import find_table
from packline.sources.files.decoding import Content, damaged, head_of
from packline.sources.files.json_arrays import JsonValues
from packline.sources.files.jsonl import JsonLines
from packline.sources.files.text import Paragraphs, TextLines, WholeText
from packline.sources.json_parsing import parse_line
from packline.storage import Place

_TEXTS = {"text": WholeText, "paragraphs": Paragraphs, "lines": TextLines}
_SEPARATORS = {"csv": ",", "tsv": "\t"}
_OTHER_KINDS = [
    (rb"PK\x03\x04", "a zip archive or an Excel workbook", "Unpack it, or save it as CSV."),
    (rb"(?s:.){257}ustar *\0|7z\xbc\xaf|Rar!\x1a", "an archive", "Unpack it."),
    (rb"\x1f\x8b|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18", "compressed twice, or with LZ4", "Unpack it."),
    (rb"ORC(?s:.){0,200}\0|Obj\x01", "ORC or Avro", "Read it through Spark, with `sql:`."),
    (rb"%PDF-|\xd0\xcf\x11\xe0", "a PDF or Office document", "Save it as text or CSV."),
    (rb"version https://git-lfs", "a Git LFS pointer, not the data", "Run `git lfs pull`."),
]
_LINES_LOOKED_AT = 50


def detect(place: Place, options: FileOptions) -> FilePart:
    """All of the file, as one part."""
    content = Content.of(place)
    head = head_of(content.blocks())
    claimed = options.format or format_named(place.name)
    if re.match(rb"PAR1\x15", head):
        return Parquet(content)
    if head.startswith((b"ARROW1\0", b"\xff\xff\xff\xff")):
        return Arrow(content, is_stream=head[0] == 0xFF)
    for start, kind, remedy in _OTHER_KINDS:
        if re.match(start, head):
            raise PacklineError(f"{place}: the file is {kind}. {remedy}")
    is_binary_name = claimed in ("parquet", "arrow") or place.name.lower().endswith(COMPRESSED_ENDINGS)
    if is_binary_name and not content.compression and len(head) < 4:
        raise damaged(place, f"it has only {len(head)} bytes")

    content = content.as_text(head, options.encoding)
    head = head_of(content.text_blocks())
    lined = replace(content, returns_end_lines=b"\r" in head and b"\n" not in head)
    if options.format in _TEXTS:
        return _TEXTS[options.format](lined)
    if options.format not in _SEPARATORS and (json := _json(lined, head, claimed in ("json", "jsonl"))):
        return json
    if options.format in (None, *_SEPARATORS):
        if options.format == "tsv":
            options = msgspec.structs.replace(options, separator=options.separator or "\t")
        if table := find_table(content, head, options, _SEPARATORS.get(claimed or "")):
            return table
    # Anything could be read as text, so that is only done where nothing says otherwise.
    if claimed == "text" or (claimed is None and b"\0" not in head):
        return WholeText(lined)
    raise PacklineError(
        f"{place}, line 1: the file is not {claimed or 'text'}, nor another format that packline knows. It "
        f"starts with {head.lstrip()[:40].decode(errors='replace')!r}. Remove that, or set the "
        "source's `format`."
    )


def _json(content: Content, head: bytes, is_claimed: bool) -> FilePart | None:
    lines = [line for line in head.splitlines() if line.strip()][:_LINES_LOOKED_AT]
    if not lines:
        return JsonLines(content) if is_claimed or not head else None
    start, whole = head.lstrip(), [_fault_of(line) != "broken_json" for line in lines]
    objects = [
        is_whole and line.lstrip().startswith(b"{") for line, is_whole in zip(lines, whole, strict=True)
    ]
    if start.startswith(b"[") and (is_claimed or re.match(rb'\[\s*(\{\s*"|\]\s*$)', start)):
        # A first line that is a list is one record if it is a chat, and a bad one above lines of objects.
        is_record = whole[0] and (any(objects) or _fault_of(lines[0]) is None)
        return JsonLines(content) if is_record else JsonValues(content, in_array=True)
    is_open = bool(re.match(rb'\{\s*"', start)) and not whole[0]
    # Records of JSON Lines start at the margin. A record that is spread over lines has its keys there.
    if is_open and len(lines) > 1 and re.match(rb'\s+\S|"', lines[1]) and not objects[1]:
        return JsonValues(content, in_array=False)
    if objects[0] or is_open or 2 * sum(objects) > len(lines):
        return JsonLines(content)
    has_records = start.startswith(b"{") or any(objects[:-1] or objects)
    return JsonLines(content) if is_claimed and has_records else None


def _fault_of(line: bytes) -> str | None:
    try:
        parse_line(line.decode(errors="replace").encode())
    except Rejected as error:
        return error.reason
    return None
