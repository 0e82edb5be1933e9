"""Escape what a process prints, so that users' text can't control the terminal."""

import sys
from collections.abc import Iterable
from typing import Any, TextIO

from packline.errors import printable


class _Escaping:
    """A text stream that escapes control characters, and characters that its encoding can't represent."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        encoding = self.stream.encoding or "utf-8"
        self.stream.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def escape_output() -> None:
    """Escape stdout and stderr, so that even a transform or a traceback can't control the terminal."""
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            setattr(sys, name, _Escaping(unescaped(stream)))


def unescaped(stream: TextIO) -> TextIO:
    """Return the stream without its escaping, for packline's own colours and cursor moves.

    Any other text that is written to this stream must go through `printable` first.
    """
    return stream.stream if isinstance(stream, _Escaping) else stream
