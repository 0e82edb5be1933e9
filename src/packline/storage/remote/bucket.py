"""The requests that each service must provide, and the errors that they may end in."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar, NamedTuple

from packline.errors import PacklineError, RecipeError, TransientError
from packline.storage.base import Entry, Upload

REQUESTS_AT_ONCE = 32
PAGE_KEYS = 1000  # in one page of a listing. Amazon and Google give no more.
CHUNK_BYTES = 1 << 18  # the most that is fetched twice when a streamed download is cut off
PIECE_BYTES = 1 << 23  # the same for a library that keeps a reply to itself until the reply is whole
ABSENT = ""  # the tag of an object that does not exist


class Head(NamedTuple):
    size: int
    tag: str  # names this version of the object: an ETag, or a generation
    modified: float
    writer: str = ""  # as it was given to `put`


class Page(NamedTuple):
    files: list[Entry]  # with their whole keys as names
    folders: list[str]  # each ends with a slash
    next: str | None


class Download(NamedTuple):
    tag: str
    first: int  # where in the object the chunks start
    size: int  # of the whole object
    chunks: Iterable[bytes]  # they may end before the range does


class Outdated(Exception):
    """The object has changed, so the condition of a conditional request failed."""


class Interrupted(TransientError):
    """The network or the server failed, so the same request may succeed in a moment."""


class Expired(TransientError):
    """The credentials have expired. Each try of an Airflow task reads them again, so a retry may succeed."""


class Refused(PacklineError):
    """The credentials don't allow this request."""


class NoCredentials(Refused, RecipeError):
    """No credentials were found."""


class Unsupported(PacklineError):
    """The server does not support this request."""


class Bucket(ABC):
    """A connection to one bucket, container or repository. Threads share it."""

    variables: ClassVar[tuple[str, ...]]  # the prefixes of the environment variables that it depends on
    extra: ClassVar[str]  # packline's extra that installs its library

    @abstractmethod
    def __init__(self, root: str, variables: Mapping[str, str], signed: bool) -> None:
        """Connect to the bucket whose URI is `root`. Unless `signed`, use no credentials."""

    @staticmethod
    @abstractmethod
    def explain(place: str, error: Exception) -> Exception | None:
        """Turn an error of the library into one of packline's, or return None if it is another error.

        The server's own message is left out, since it may quote a credential.
        """

    @abstractmethod
    def head(self, key: str) -> Head: ...

    @abstractmethod
    def page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        """One page of the keys that start with `prefix`. A `shallow` listing stops at folders."""

    @abstractmethod
    def get(self, key: str, start: int, stop: int | None, tag: str) -> AbstractContextManager[Download]:
        """Download a range. Any `tag` names the version that is wanted."""


class WritableBucket(Bucket):
    @abstractmethod
    def put(self, key: str, data: bytes, tag: str | None = None, writer: str = "") -> None:
        """Write an object. With a `tag`, raise `Outdated` unless the object has that tag now."""

    @abstractmethod
    def upload(self, key: str, path: Path) -> None: ...

    @abstractmethod
    def copy(self, key: str, target: str) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    def unfinished_uploads(self, prefix: str) -> list[Upload]:
        """The uploads that would stay for ever. Google and Azure drop theirs after a week."""
        return []

    def abort(self, upload: Upload) -> None:
        """End one of the `unfinished_uploads`, and free its parts."""


def range_header(start: int, stop: int | None) -> str:
    return f"bytes={start}-{stop - 1 if stop else ''}" if start or stop else ""


def first_and_size(content_range: str | None, length: int) -> tuple[int, int]:
    """Read a header such as `bytes 5-9/100`. A reply without one has the whole object, of this `length`."""
    if not content_range:
        return 0, length
    return int(content_range.split()[1].partition("-")[0]), int(content_range.rpartition("/")[2])


def error_for(place: str, status: int, code: str, credentials: str, address: str) -> Exception:
    """The error for an HTTP status. `credentials` and `address` name the settings that the user can check."""
    if status in (408, 429) or (status >= 500 and status != 501):
        return Interrupted(f"{place}: the server kept answering {code}. Check its load, and run again.")
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object", place)
    if status == 412:
        return Outdated()
    if status == 416:
        return EOFError()
    if status in (401, 403):
        return Refused(
            f"{place}: access was refused ({code}). Check {credentials}, and that they may list "
            "the bucket, read it and, for a store or an output, write to it."
        )
    return Unsupported(f"{place}: the server refused the request ({code}). Check {address}.")


def no_bucket(place: str, kind: str = "bucket") -> RecipeError:
    return RecipeError(f"{place}: the {kind} does not exist. Check its name, or create it.")


def request_failed(place: str, error: Exception, address: str) -> str:
    return f"{place}: the request failed ({type(error).__name__}). Check the network and {address}."
