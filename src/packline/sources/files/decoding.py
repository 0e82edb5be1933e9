"""A file's bytes, unpacked and as UTF-8. One that is cut short or damaged raises; it never just ends."""

import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import pyarrow as pa

from packline.errors import PacklineError
from packline.storage import Place

BLOCK_BYTES = 1 << 20
HEAD_BYTES = 1 << 18  # that tell what a file is

_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\0",
}
_MARKED_ENCODINGS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}


@dataclass(frozen=True)
class Content:
    place: Place
    compression: str | None = None
    encoding: str = "utf-8"
    returns_end_lines: bool = False  # as on old Macs

    @classmethod
    def of(cls, place: Place) -> "Content":
        with place.open() as file:
            start = file.read(16)
        return cls(
            place, next((name for name, magic in _COMPRESSIONS.items() if re.match(magic, start)), None)
        )

    def as_text(self, head: bytes, encoding: str | None) -> "Content":
        """`head` is its first unpacked bytes. A byte-order mark outweighs the setting."""
        marked = next((name for name, mark in _MARKED_ENCODINGS.items() if head.startswith(mark)), None)
        return replace(self, encoding=marked or encoding or _unmarked_encoding(head))

    @property
    def is_plain(self) -> bool:
        """Whether an offset in the file is an offset in its text."""
        return self == Content(self.place)

    def blocks(self) -> Iterator[bytes]:
        with self.place.open() as file, reading(self.place, self.compression or "text"):
            if self.compression == "xz":
                yield from _xz_blocks(file)
                return
            stream: Any = file
            if self.compression == "gzip":
                stream = gzip.GzipFile(fileobj=file)
            elif self.compression:  # Python's own bz2 takes a damaged stream for the end of the file
                stream = pa.CompressedInputStream(file, self.compression)
            while block := stream.read(BLOCK_BYTES):
                yield block

    def text_blocks(self) -> Iterator[bytes]:
        """UTF-8 with no byte-order mark. A file that was to be UTF-8 already is not checked."""
        blocks = self.blocks() if self.encoding == "utf-8" else self._recoded()
        for number, block in enumerate(blocks):
            block = block if number else block.removeprefix(codecs.BOM_UTF8)
            yield block.replace(b"\r", b"\n") if self.returns_end_lines else block

    def _recoded(self) -> Iterator[bytes]:
        # Half of a surrogate pair passes here, so that only its own record is rejected.
        decoder = codecs.getincrementaldecoder(self.encoding)("surrogatepass")
        line = 1
        try:
            for block in self.blocks():
                text = decoder.decode(block)
                line += text.count("\n")
                yield text.encode(errors="surrogatepass")
            yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(self.encoding, "replace").count("\n")
            raise PacklineError(
                f"{self.place}, line {line}: the text is not {self.encoding}, or is cut short. "
                "Set the source's `encoding` to the file's own, or copy the file again."
            ) from None


def _unmarked_encoding(head: bytes) -> str:
    """Text has no NUL bytes, except in UTF-16, where they are the high halves of spaces, digits and so on."""
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) >= max(4, len(head) // 200) and max(even, odd) > 8 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def _xz_blocks(file: BinaryIO) -> Iterator[bytes]:
    """`lzma.open` takes a damaged stream after the first for the end of the file."""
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
    head = b""
    with closing(blocks):  # type: ignore[type-var]
        while len(head) < size and (block := next(blocks, None)) is not None:
            head += block
    return head[:size]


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
    """Turn a library's complaint about the bytes into ours. A fault of the disk has an errno, and passes."""
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeDecodeError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise damaged(place, f"it is not a whole {kind} file ({str(error).strip()!r:.200})") from None
    except (MemoryError, OverflowError):
        raise damaged(place, "a size in it is beyond this machine's memory") from None


def damaged(where: object, why: str) -> PacklineError:
    return PacklineError(f"{where}: {why}. The file is cut short or damaged, so copy or export it again.")
