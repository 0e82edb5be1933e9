"""JSON Lines. A plain file can be cut among tasks at any byte offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO

import msgspec

from packline.sources.files.base import HOLE, MAX_RECORD_BYTES, FilePart, Line, split_lines
from packline.sources.files.decoding import BLOCK_BYTES, damaged


@dataclass(frozen=True)
class JsonLines(FilePart):
    """The lines that begin at an offset from `start` up to `end`."""

    start: int = 0
    end: int | None = None

    def cut(self, size: int, step: int) -> Sequence[FilePart]:
        if not self.content.is_plain:
            return [self]
        return [replace(self, start=start, end=start + step) for start in range(0, size, step)]

    def lines(self) -> Iterator[Line]:
        blocks = self.content.text_blocks() if self.end is None else self._blocks(self.end)
        number, line = 0, b""
        for number, line in enumerate(split_lines(blocks)):
            if b"\0" in line and HOLE in line:
                raise damaged(self._where(number), "the line has a run of NUL bytes")
            yield line
        if not line.endswith(b"\n") and _breaks_off(line):
            raise damaged(self._where(number), "the last record breaks off")

    def _blocks(self, end: int) -> Iterator[bytes]:
        with self.content.place.open() as file:
            if self.start:
                file.seek(self.start - 1)
                for _ in _rest_of_line(file, until=end):
                    pass
            block = b"\n"
            while file.tell() < end and (more := file.read(min(BLOCK_BYTES, end - file.tell()))):
                yield (block := more)
            if not block.endswith(b"\n"):
                yield from _rest_of_line(file, until=end + MAX_RECORD_BYTES)

    def _where(self, number: int) -> str:
        """Only a failing task counts the lines before its own."""
        with self.content.place.open() as file:
            left = self.start - 1
            while left > 0 and (block := file.read(min(BLOCK_BYTES, left))):
                number, left = number + block.count(b"\n"), left - len(block)
        return f"{self.content.place}, line {number + bool(self.start) + 1}"


def _rest_of_line(file: BinaryIO, until: int) -> Iterator[bytes]:
    while file.tell() < until and (piece := file.readline(BLOCK_BYTES)):
        yield piece
        if piece.endswith(b"\n"):
            return


def _breaks_off(line: bytes) -> bool:
    """Whether it is the start of a record, rather than a whole one or something else."""
    line = line.decode("utf-8-sig", "replace").strip().encode()
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        return (
            line.startswith(b"{")
            and len(line) <= MAX_RECORD_BYTES - 4
            and ("truncated" in str(error) or not line.rstrip(b",").endswith(b"}"))
        )
    return False
