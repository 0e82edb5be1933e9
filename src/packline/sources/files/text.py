"""Plain text: a record for each file, paragraph or line. CRLF becomes LF, and nothing else changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, repeat

from packline.sources.files.base import HOLE, ColumnChoice, FilePart, split_lines
from packline.sources.files.chunks import Cells, Chunk, string_chunks
from packline.sources.files.decoding import damaged
from packline.sources.limits import MAX_RECORD_BYTES, not_utf8, too_large

_PIECE_BYTES = 4 << 20  # a text takes some sixty times its size in memory while it is tokenized


@dataclass(frozen=True)
class WholeText(FilePart):
    def chunks(self, size: int, choose_columns: ColumnChoice = set) -> Iterator[Chunk]:
        return string_chunks(["text"], self._lines(), size)

    def _lines(self) -> Iterator[Cells]:
        """Yield the text. A text that is too large for one record is split, at paragraphs where it can be."""
        text, limit, line = b"", MAX_RECORD_BYTES, 1
        for block in self.file.text_blocks():
            text += block
            while len(text) > limit:
                end, limit = _end_of_piece(text), 2 * _PIECE_BYTES
                yield self._record(text[:end], line, "The text", "")
                text, line = text[end:], line + text.count(b"\n", 0, end)
        if text:
            yield self._record(text, line, "The file", "")

    def _record(self, text: bytes, line: int, what: str, remedy: str) -> Cells:
        if HOLE in text:
            raise damaged(self.file.place, "the text has a run of NUL bytes", line)
        if len(text) > MAX_RECORD_BYTES:
            return too_large(what, remedy)
        try:
            return [text.replace(b"\r\n", b"\n").decode()]
        except UnicodeDecodeError:
            return not_utf8(what)


@dataclass(frozen=True)
class TextLines(WholeText):
    def _lines(self) -> Iterator[Cells]:
        for number, line in enumerate(split_lines(self.file.text_blocks()), 1):
            yield None if line.isspace() else self._record(_open_ended(line), number, "The line", "Split it.")


@dataclass(frozen=True)
class Paragraphs(WholeText):
    """Blank lines end a paragraph."""

    def _lines(self) -> Iterator[Cells]:
        number = 1
        for is_blank, lines in groupby(split_lines(self.file.text_blocks()), bytes.isspace):
            text, count = bytearray(), 0
            for line in lines:
                text += line[: MAX_RECORD_BYTES + 3 - len(text)]
                count += 1
            remedy = "Set the source's `format` to lines."
            yield (
                None if is_blank else self._record(_open_ended(bytes(text)), number, "The paragraph", remedy)
            )
            yield from repeat(None, count - 1)
            number += count


def _open_ended(text: bytes) -> bytes:
    return text.removesuffix(b"\n").removesuffix(b"\r")


def _end_of_piece(text: bytes) -> int:
    for mark in (b"\n\n", b"\n\r\n", b"\n", b" "):
        if (at := text.rfind(mark, _PIECE_BYTES // 2, _PIECE_BYTES)) >= 0:
            return at + len(mark) * (mark != b" ")  # a space belongs to the word after it
    # Don't cut a character, whose later bytes start with the bits 10.
    return next((at for at in range(_PIECE_BYTES, _PIECE_BYTES - 4, -1) if text[at] >> 6 != 2), _PIECE_BYTES)
