"""Decompress a source file and decode its text. A truncated or damaged file always raises an error."""

import codecs
import gzip
import io
import json
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any, BinaryIO

import pyarrow as pa

from packline.errors import PacklineError, Problem
from packline.sources.files import COMPRESSIONS
from packline.storage import Place

BLOCK_BYTES = 1 << 20
HEAD_BYTES = 1 << 18  # this much of a file is read to detect its format


@dataclass(frozen=True)
class SourceFile:
    place: Place
    compression: str | None = None
    encoding: str = "utf-8"
    returns_end_lines: bool = False  # lines end with a carriage return alone, as on old Macs

    @classmethod
    def of(cls, place: Place) -> "SourceFile":
        with place.open() as file:
            start = file.read(16)
        found = (name for name, (magic, _) in COMPRESSIONS.items() if re.match(magic, start))
        return cls(place, next(found, None))

    def as_text(self, head: bytes, encoding: str | None) -> "SourceFile":
        """Set the encoding. A byte-order mark in `head` overrides the recipe's setting."""
        marked = json.detect_encoding(head)
        return replace(
            self, encoding=marked if marked in ("utf-8-sig", "utf-16", "utf-32") else encoding or "utf-8"
        )

    @property
    def is_plain(self) -> bool:
        """Whether an offset in the file is an offset in its text."""
        return self.encoding.startswith("utf-8") and not (self.compression or self.returns_end_lines)

    def blocks(self) -> Iterator[bytes]:
        with self.place.open() as file, reading(self.place, self.compression or "text"):
            if self.compression == "xz":
                yield from _xz_blocks(file)
                return
            stream: Any = file
            if self.compression == "gzip":
                stream = gzip.GzipFile(fileobj=file)
            elif self.compression:  # Python's own bz2 mistakes a damaged stream for the end of the file
                stream = pa.CompressedInputStream(file, self.compression)
            while block := stream.read(BLOCK_BYTES):
                yield block

    def text_blocks(self) -> Iterator[bytes]:
        """Yield the text as UTF-8, without a byte-order mark. Invalid UTF-8 spoils only its own record."""
        blocks, line = self.blocks(), 1
        if self.encoding != "utf-8":
            errors = "surrogateescape" if self.encoding == "utf-8-sig" else "surrogatepass"
            blocks = codecs.iterencode(codecs.iterdecode(blocks, self.encoding, errors), "utf-8", errors)
        try:
            for block in blocks:
                line += block.count(b"\n") if self.encoding != "utf-8" else 0
                yield block.replace(b"\r", b"\n") if self.returns_end_lines else block
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(self.encoding, "replace").count("\n")
            remedy = "Set the source's `encoding` to the file's own, or copy the file again."
            problem = f"the text is not {self.encoding}, or is cut short."
            raise PacklineError(Problem(problem, remedy, file=str(self.place), line=line)) from None


def _xz_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Decompress an xz file. `lzma.open` would mistake a damaged later stream for the end of the file."""
    data = b""
    while data or (data := file.read(BLOCK_BYTES)):
        if not (data := data.lstrip(b"\0")):  # padding between streams
            continue
        stream = lzma.LZMADecompressor()
        while not stream.eof:
            if stream.needs_input and not (data := data or file.read(BLOCK_BYTES)):
                raise EOFError("it ends inside a stream")
            if block := stream.decompress(data, BLOCK_BYTES):
                yield block
            data = b""
        data = stream.unused_data


def head_of(blocks: Iterator[bytes], size: int = HEAD_BYTES) -> bytes:
    with closing(blocks):  # type: ignore[type-var]
        return first_bytes(blocks, size)[:size]


def first_bytes(blocks: Iterator[bytes], size: int) -> bytes:
    """Join whole blocks until there are at least `size` bytes, or no more blocks."""
    head = b""
    while len(head) < size and (block := next(blocks, None)) is not None:
        head += block
    return head


def as_file(blocks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Joined(blocks), BLOCK_BYTES)


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


@contextmanager
def reading(place: Place, kind: str) -> Iterator[None]:
    """Report a library's decoding error as a damaged file. A disk error has an errno, and is re-raised."""
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeDecodeError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise damaged(place, f"it is not a whole {kind} file ({str(error).strip()!r:.200})") from None
    except (MemoryError, OverflowError):
        raise damaged(place, "a size in it is beyond this machine's memory") from None


def damaged(place: Place, why: str, line: int = 0) -> PacklineError:
    remedy = "The file is cut short or damaged, so copy or export it again."
    return PacklineError(Problem(f"{why}.", remedy, file=str(place), line=line))


@contextmanager
def seekable(source: SourceFile) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() if source.compression else source.place.open() as file:
        if source.compression:
            shutil.copyfileobj(as_file(source.blocks()), file)
            file.seek(0)
        yield file
