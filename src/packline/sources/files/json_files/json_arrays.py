"""Read a JSON array, or consecutive JSON objects, record by record without loading the whole file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from packline.errors import PacklineError, Problem
from packline.model.reasons import BROKEN_JSON
from packline.sources.files.base import ColumnChoice, FilePart
from packline.sources.files.chunks import Chunk, Line, json_chunks
from packline.sources.files.decoding import damaged
from packline.sources.files.json_files.json_members import Scanner
from packline.sources.json_parsing import fault_of
from packline.sources.limits import MAX_RECORD_BYTES, too_large

_check = msgspec.json.Decoder(msgspec.Raw).decode


@dataclass(frozen=True)
class JsonArray(FilePart):
    in_array: bool = True  # if not, the records follow each other with no brackets around them

    def chunks(self, size: int, choose_columns: ColumnChoice = set) -> Iterator[Chunk]:
        return json_chunks(self._lines(), size)

    def _lines(self) -> Iterator[Line]:
        return self._split(self.file.text_blocks(), 1)

    def _split(self, blocks: Iterator[bytes], line: int) -> Iterator[Line]:
        scanner, record = Scanner(), 1  # `line` and `record` are where the current piece starts
        piece, breaks, is_outside = b"", 0, self.in_array
        for block in filter(None, blocks):
            start = 0
            for end, skip, leaves in self._cuts(scanner, block):
                more, start = block[start:end], end + skip
                piece, breaks = piece + more[: MAX_RECORD_BYTES + 1 - len(piece)], breaks + more.count(b"\n")
                if piece and not piece.isspace():
                    yield self._checked(piece, line, record, is_outside)
                    record += 1
                piece, line, breaks, is_outside = b"", line + breaks, 0, leaves
            piece += block[start : start + MAX_RECORD_BYTES + 1 - len(piece)]
            breaks += block.count(b"\n", start)
        if scanner.depth > 0 or scanner.in_string:
            problem = f"the JSON ends before it is closed, in record {record:,}"
            raise damaged(self.file.place, problem, _first_line(piece, line))
        if piece.strip():
            self._checked(piece, line, record, is_outside=True)

    def _cuts(self, scanner: Scanner, block: bytes) -> Iterator[tuple[int, int, bool]]:
        """For each piece: its end, the bytes to skip after it, and whether the next is outside the array."""
        places, marks, depths = scanner.marks(block)
        is_comma = marks == ord(",")
        if self.in_array:
            leaves = (depths == 0) & (marks == ord("]"))
            cuts = leaves | ((depths == 1) & (is_comma | (marks == ord("["))))
            return (
                (end, 1, left) for end, left in zip(places[cuts].tolist(), leaves[cuts].tolist(), strict=True)
            )
        cuts = depths == 0
        commas = zip(places[cuts].tolist(), is_comma[cuts].tolist(), strict=True)
        return ((end, 1, False) if comma else (end + 1, 0, False) for end, comma in commas)

    def _checked(self, piece: bytes, line: int, record: int, is_outside: bool) -> Line:
        """Validate one piece. Broken JSON fails the whole file, since the next record's start is unknown."""
        if is_outside:
            problem = f"{piece.strip()[:40].decode(errors='replace')!r} stands outside the JSON"
        elif len(piece) > MAX_RECORD_BYTES:
            return too_large("The record", "Split it. If it holds the records, set the source's `records`.")
        elif _is_broken(piece):
            problem = f"record {record:,} is not valid JSON"
        else:
            return piece.strip()
        remedy = "Fix the file, or copy it again."
        raise PacklineError(
            Problem(f"{problem}.", remedy, file=str(self.file.place), line=_first_line(piece, line))
        )


def _first_line(piece: bytes, line: int) -> int:
    """The line on which a piece's text starts, given the line on which its leading whitespace starts."""
    return line + piece.removesuffix(piece.lstrip()).count(b"\n")


def _is_broken(piece: bytes) -> bool:
    with suppress(ValueError, RecursionError, msgspec.MsgspecError):
        _check(piece)  # ten times as fast as parsing it, but it refuses NaN
        return False
    return fault_of(piece) == BROKEN_JSON  # any other fault concerns this record alone
