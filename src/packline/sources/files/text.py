"""Plain text: a record for each file, paragraph or line. CRLF becomes LF, and nothing else changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, repeat

import msgspec

from packline.sources.files.base import (
    HOLE,
    MAX_RECORD_BYTES,
    FilePart,
    Line,
    not_utf8,
    split_lines,
    too_large,
)
from packline.sources.files.decoding import damaged, head_of


@dataclass(frozen=True)
class WholeText(FilePart):
    def lines(self) -> Iterator[Line]:
        if text := head_of(self.content.text_blocks(), MAX_RECORD_BYTES + 1):
            yield self._record(text, 1, "The file", "Set the source's `format` to paragraphs or lines.")

    def _record(self, text: bytes, line: int, what: str, remedy: str) -> Line:
        if HOLE in text:
            raise damaged(f"{self.content.place}, line {line}", "the text has a run of NUL bytes")
        if len(text) > MAX_RECORD_BYTES:
            return too_large(what, remedy)
        try:
            return msgspec.json.encode({"text": text.replace(b"\r\n", b"\n").decode()})
        except UnicodeDecodeError:
            return not_utf8(what)


@dataclass(frozen=True)
class TextLines(WholeText):
    def lines(self) -> Iterator[Line]:
        for number, line in enumerate(split_lines(self.content.text_blocks()), 1):
            yield b"" if line.isspace() else self._record(_open_ended(line), number, "The line", "Split it.")


@dataclass(frozen=True)
class Paragraphs(WholeText):
    """Blank lines end a paragraph."""

    def lines(self) -> Iterator[Line]:
        number = 1
        for is_blank, lines in groupby(split_lines(self.content.text_blocks()), bytes.isspace):
            text, count = bytearray(), 0
            for line in lines:
                text += line[: MAX_RECORD_BYTES + 3 - len(text)]
                count += 1
            remedy = "Set the source's `format` to lines."
            yield b"" if is_blank else self._record(_open_ended(bytes(text)), number, "The paragraph", remedy)
            yield from repeat(b"", count - 1)
            number += count


def _open_ended(text: bytes) -> bytes:
    return text.removesuffix(b"\n").removesuffix(b"\r")
