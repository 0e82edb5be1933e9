"""The errors that packline reports. All of them survive pickling, since they cross processes.

An error holds its facts as data, so no code needs to parse a message. Messages quote records and file names,
so errors and the `packline` logger escape control characters.
"""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

# Characters that could control a terminal or reorder text: control characters other than the tab and the line
# feed, Unicode's line ends and direction marks, and the surrogates that stand for a file name's bytes.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


@dataclass(frozen=True)
class Setting:
    """A recipe key that a message names. A command that has no recipe can show its own flag instead."""

    key: str
    words: str = ""  # the wording for a user who has a recipe, if it is more than just the key
    value: Any = None  # the value that the message suggests

    def __str__(self) -> str:
        return self.words or self.key


# Follows a suggested line. A command that has no recipe can word this differently.
TO_THE_SOURCE = Setting("source", " to the source")

Words = str | tuple[str | Setting, ...]
Spelling = Callable[[Setting], str]


@dataclass(frozen=True)
class Problem:
    """One line of an error's message, shown as `key: file, line 3: text remedy`."""

    text: Words
    remedy: Words = ""
    key: str = ""  # the recipe key whose value led to the problem
    file: str = ""
    line: int = 0
    field: str = ""  # the record's field that the text is about

    @property
    def settings(self) -> list[Setting]:
        return [word for word in (*words_in(self.text), *words_in(self.remedy)) if isinstance(word, Setting)]

    def sentence(self, spell: Spelling = str) -> str:
        text, remedy = (
            "".join(spell(word) if isinstance(word, Setting) else word for word in words_in(words))
            for words in (self.text, self.remedy)
        )
        place = f"{self.file}, line {self.line}" if self.line else self.file
        said = " ".join(filter(None, [text, remedy]))
        return ": ".join(filter(None, [self.key and spell(Setting(self.key)), place, said]))


def words_in(words: Words) -> tuple[str | Setting, ...]:
    return (words,) if isinstance(words, str) else words


def of_source(key: str, value: str, then: str = "") -> Setting:
    """A suggested line for one of the recipe's sources, as in "`split: train` to it"."""
    return Setting(key, f"`{key}: {value}`{then}", value)


class PacklineError(Exception):
    """The run failed. The message says where, why and what to do, so it needs no traceback.

    Each argument is one line of the message. `str()` escapes their control characters and line breaks.
    """

    report: str | None = None  # the failed run's report, if the run got far enough to have a folder

    def __init__(self, *lines: Problem | Words) -> None:
        self.problems: list[Problem] = []
        self.add(*lines)

    def add(self, *lines: Problem | Words) -> Self:
        self.problems += [line if isinstance(line, Problem) else Problem(line) for line in lines]
        self.args = self.lines()
        return self

    def lines(self, spell: Spelling = str) -> tuple[str, ...]:
        return tuple(problem.sentence(spell) for problem in self.problems)

    def __str__(self) -> str:
        return "\n".join(map(one_line, self.args))


class RecipeError(PacklineError):
    """The call or the recipe is wrong. Raised before any work, or as soon as the records show it."""


class ArgumentError(RecipeError, ValueError):
    """A function was given a value that it can't take."""


class NoFiles(RecipeError):
    """A source's path leads to no file."""


class TransientError(PacklineError):
    """The machine failed, not the data: a full disk, a lost worker, the network. A retry may succeed."""


class Damaged(TransientError):
    """A stored shard is gone, or is not what was written. The pipeline builds it again."""


class Unreadable(PacklineError):
    """A version's file is not what was written. The message leaves the remedy to the caller."""


class Rejected(Exception):
    """One record can't be used. The record is listed under `reason`, and the run goes on."""

    def __init__(self, reason: str, text: Words, remedy: Words = "", field: str = "") -> None:
        super().__init__(reason, text, remedy, field)
        self.reason, self.problem = reason, Problem(text, remedy, field=field)

    @property
    def message(self) -> str:
        return escaped(self.problem.sentence())

    def at(self, file: object, line: int = 0) -> Problem:
        return replace(self.problem, file=str(file), line=line)


@contextmanager
def about(key: str) -> Iterator[None]:
    """Attribute each `RecipeError` in this block to a recipe key."""
    try:
        yield
    except RecipeError as error:
        raise type(error)(*(replace(problem, key=key) for problem in error.problems)) from None


@contextmanager
def spelled(spell: Spelling) -> Iterator[None]:
    """Reword the settings that this block's errors name, for example as a command's flags."""
    try:
        yield
    except PacklineError as error:
        raise type(error)(*error.lines(spell)) from None


def whole_number(name: str, value: object, least: int | None = None, most: int | None = None) -> int:
    """Check an argument. NumPy's integers count as whole numbers, and booleans don't."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if (least is None or least <= number) and (most is None or number <= most):
            return number
    bounds = (
        "" if least is None else f" of {least:,} or more" if most is None else f" from {least} to {most:,}"
    )
    raise ArgumentError(f"{name} is {value!r:.40}. Give a whole number{bounds}.")


def escaped(text: str) -> str:
    """Make text safe to store as UTF-8.

    A Python string may hold half of a surrogate pair: from a JSON escape, or for a byte that is not UTF-8.
    This spells each such half as `\\ud83d`.
    """
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def is_unicode(text: str) -> bool:
    return escaped(text) == text


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Add the file's name to an `OSError`. A failed write, as to a full disk, names no file."""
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
    """Add a remedy to the error if damage is found while a finished version is read."""
    try:
        with disk_errors():
            yield
    except Unreadable as error:
        lines = [f"{line}." for line in error.lines()]
        lines.append("Copy the version again, or run its recipe again, which rewrites what is damaged.")
        raise PacklineError(*([" ".join(lines)] if on_one_line else lines)) from None


def printable(text: str) -> str:
    """Escape each unsafe character as Python would, such as `\\x1b`. Tabs and line feeds stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """Like `printable`, but also escapes line feeds, so that a name in the text can't forge a line."""
    return printable(text).replace("\n", "\\n")


def _escape_message(record: logging.LogRecord) -> bool:
    record.msg, record.args = one_line(record.getMessage()), ()
    return True


logging.getLogger("packline").addFilter(_escape_message)  # runs before any handler, even a caller's
