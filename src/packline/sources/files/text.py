"""Plain text: a record for each file, paragraph or line. CRLF becomes LF, and nothing else changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, repeat

from packline.sources.files.base import HOLE, ColumnChoice, FilePart, split_lines
from packline.sources.files.chunks import Cells, Chunk, string_chunks
from packline.sources.files.decoding import damaged, head_of
from packline.sources.limits import MAX_RECORD_BYTES, not_utf8, too_large


@dataclass(frozen=True)
class WholeText(FilePart):
    def chunks(self, size: int, choose_columns: ColumnChoice = set) -> Iterator[Chunk]:
        return string_chunks(["text"], self._lines(), size)

    def _lines(self) -> Iterator[Cells]:
        if text := head_of(self.file.text_blocks(), MAX_RECORD_BYTES + 1):
            yield self._record(text, 1, "The file", "Set the source's `format` to paragraphs or lines.")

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
