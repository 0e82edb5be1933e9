"""JSON Lines. A plain file can be cut among tasks at any byte offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, takewhile
from typing import BinaryIO

import msgspec

from packline.sizes import growing_sizes
from packline.sources.files.base import HOLE, ColumnChoice, FilePart, split_lines
from packline.sources.files.chunks import Chunk, Line, json_chunks
from packline.sources.files.decoding import BLOCK_BYTES, damaged
from packline.sources.limits import MAX_RECORD_BYTES


@dataclass(frozen=True)
class JsonLines(FilePart):
    """The lines that begin at an offset from `start` up to `end`."""

    start: int = 0
    end: int | None = None

    def cut(self, size: int, step: int) -> Sequence[FilePart]:
        if not self.file.is_plain:
            return [self]
        edges = pairwise(accumulate(growing_sizes(step), initial=0))
        return [
            replace(self, start=start, end=end)
            for start, end in takewhile(lambda ends: ends[0] < size, edges)
        ]

    def share_of(self, size: int) -> int:
        return min(size, self.end or size) - self.start

    def chunks(self, size: int, choose_columns: ColumnChoice = set) -> Iterator[Chunk]:
        return json_chunks(self._lines(), size)

    def _lines(self) -> Iterator[Line]:
        blocks = self.file.text_blocks() if self.end is None else self._blocks(self.end)
        number, line = 0, b""
        for number, line in enumerate(split_lines(blocks)):
            if b"\0" in line and HOLE in line:
                raise damaged(self.file.place, "the line has a run of NUL bytes", self._line_in_file(number))
            yield line
        if not line.endswith(b"\n") and _breaks_off(line):
            raise damaged(self.file.place, "the last record breaks off", self._line_in_file(number))

    def _blocks(self, end: int) -> Iterator[bytes]:
        with self.file.place.open() as file:
            if self.start:
                file.seek(self.start - 1)
                for _ in _rest_of_line(file, until=end):
                    pass
            block = b"\n"
            while file.tell() < end and (more := file.read(min(BLOCK_BYTES, end - file.tell()))):
                yield (block := more)
            if not block.endswith(b"\n"):
                yield from _rest_of_line(file, until=end + MAX_RECORD_BYTES)

    def _line_in_file(self, number: int) -> int:
        """Convert a line's index in this part to its line number in the file. Slow, so only for errors."""
        with self.file.place.open() as file:
            left = self.start - 1
            while left > 0 and (block := file.read(min(BLOCK_BYTES, left))):
                number, left = number + block.count(b"\n"), left - len(block)
        return number + bool(self.start) + 1


def _rest_of_line(file: BinaryIO, until: int) -> Iterator[bytes]:
    while file.tell() < until and (piece := file.readline(BLOCK_BYTES)):
        yield piece
        if piece.endswith(b"\n"):
            return


def _breaks_off(line: bytes) -> bool:
    """Whether the line is the start of a record, rather than a whole record or something else."""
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
