"""Read the lines of a byte range, so that one file can be cut among tasks at any offsets."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from packline.errors import PacklineError

MAX_LINE_BYTES = 16 << 20
_BLOCK_BYTES = 2 << 20

_UNPACK = "Unpack it first."
_CONVERT = "Convert it to JSON Lines, with one record on each line."
_OTHER_KINDS = [
    (rb"\x1f\x8b", "compressed with gzip", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _UNPACK),
    (rb"BZh\d1AY", "compressed with bzip2", _UNPACK),
    (rb"\xfd7zXZ", "compressed with xz", _UNPACK),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"PAR1", "Parquet", _CONVERT),
    (
        rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0[^\0]",
        "UTF-16 or UTF-32",
        "Save it as UTF-8.",
    ),
    (
        rb"\s*\[(?![^\n]*\]\s*\n\s*\S)\s*\{",
        "a JSON array",
        "Convert it to JSON Lines, as `jq -c '.[]'` does.",
    ),
    (rb'\s*\{\r?\n\s*"', "indented JSON", "Put each record on one line, as `jq -c .` does."),
    (rb"[^\n]*\}\r\{", "saved with carriage returns alone as line ends", "Save it with LF or CRLF."),
]


def require_json_lines(path: Path) -> None:
    """Refuse a file of another kind as a whole, rather than line by line."""
    with path.open("rb") as file:
        head = file.read(1 << 16).removeprefix(codecs.BOM_UTF8)
    for start, kind, remedy in _OTHER_KINDS:
        if re.match(start, head):
            raise PacklineError(f"{path}, line 1: the file is {kind}, not plain JSON Lines. {remedy}")


def read_blocks(path: Path, start: int, end: int) -> Iterator[bytes]:
    """The lines that begin at an offset from `start` up to `end`, in blocks of whole lines.

    A line far over `MAX_LINE_BYTES` is cut short. It stays over the limit, and memory stays bounded.
    """
    with path.open("rb") as file:

        def skip_line(until: float) -> None:
            while file.tell() < until and (rest := file.readline(_BLOCK_BYTES)) and not rest.endswith(b"\n"):
                pass

        if start:
            file.seek(start - 1)
            skip_line(until=end)
        while file.tell() < end and (block := file.read(min(_BLOCK_BYTES, end - file.tell()))):
            if not block.endswith(b"\n"):
                block += file.readline(MAX_LINE_BYTES + 1)
            if not block.endswith(b"\n"):
                skip_line(until=end)
                block += b"\n"
            yield block
