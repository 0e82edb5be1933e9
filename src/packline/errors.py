"""The errors that packline reports. All of them survive pickling, since they cross processes.

Messages quote records and file names, so errors and the `packline` logger escape control characters.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

# What could steer a terminal or reorder the text around it: control characters other than the tab and the
# line feed, Unicode's line ends and direction marks, and the surrogates that stand for a file name's bytes.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


class PacklineError(Exception):
    """The run failed. The message says where, why and what to do, so it needs no traceback.

    Each argument is one line of the message. `str()` escapes their control characters and line breaks.
    """

    report: str | None = None  # of the failed run, if it got far enough to have a folder

    def __str__(self) -> str:
        return "\n".join(one_line(str(line)) for line in self.args)


class RecipeError(PacklineError):
    """The call or the recipe is wrong. Raised before any work, or as soon as the records show it."""


class ArgumentError(RecipeError, ValueError):
    """A function was given a value that it can't take."""


class NoFiles(RecipeError):
    """A source's path leads to no file."""


class TransientError(PacklineError):
    """The machine failed, not the data: a full disk, a lost worker, the network. A retry may pass."""


class Damaged(TransientError):
    """A stored shard is gone, or is not what was written. The pipeline builds it again."""


class Unreadable(PacklineError):
    """A version's file is not what was written. The message names it, and leaves the remedy to the caller."""


class Rejected(Exception):
    """One record can't be used. It is listed under `reason`, and the run goes on."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message


def whole_number(name: str, value: object, least: int | None = None, most: int | None = None) -> int:
    """NumPy's integers count, and booleans don't."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if (least is None or least <= number) and (most is None or number <= most):
            return number
    bounds = (
        "" if least is None else f" of {least:,} or more" if most is None else f" from {least} to {most:,}"
    )
    raise ArgumentError(f"{name} is {value!r:.40}. Give a whole number{bounds}.")


def require_unicode(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise Rejected(
            "bad_encoding", f"{what} has half of a surrogate pair, {text[error.start]!r}. Remove it."
        ) from None


@contextmanager
def naming(path: object) -> Iterator[None]:
    """A failed write, as to a full disk, doesn't say which file it was to."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise TransientError(
            f"{where}{error.strerror or error}. Check the path, its permissions and the free space."
        ) from None


@contextmanager
def version_errors(*, on_one_line: bool = True) -> Iterator[None]:
    """While a finished version is read."""
    try:
        with disk_errors():
            yield
    except Unreadable as error:
        lines = [f"{line}." for line in error.args]
        lines.append("Copy the version again, or run its recipe again, which rewrites what is damaged.")
        raise PacklineError(*([" ".join(lines)] if on_one_line else lines)) from None


def printable(text: str) -> str:
    """With each unsafe character spelled as in Python, such as `\\x1b`. Tabs and line feeds stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """As `printable`, with line feeds escaped too, so that a name in the text can't forge a line."""
    return printable(text).replace("\n", "\\n")


def _escape_message(record: logging.LogRecord) -> bool:
    record.msg, record.args = one_line(record.getMessage()), ()
    return True


logging.getLogger("packline").addFilter(_escape_message)  # before any handler, a caller's too
