"""The interface that every kind of storage provides. No operation depends on renaming a folder."""

import posixpath
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, ClassVar, NamedTuple, Self, TypeVar

from packline.errors import TransientError

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
R = TypeVar("R")

SCRATCH = re.compile(r"\.partial-[0-9a-f]{32}")  # the name of a folder that files are staged in


def scratch_name() -> str:
    return f".partial-{uuid.uuid4().hex}"


class FileState(NamedTuple):
    size: int
    identity: str  # changes with any write, even one that restores the modification time
    modified: float  # in seconds since 1970
    settled: bool  # false if the last write is so recent that another write might keep the same identity


class Entry(NamedTuple):
    """A file or an empty folder that `Place.walk` found. A folder's name ends with a slash."""

    name: str  # its path below the folder that was walked
    size: int
    modified: float


class Upload(NamedTuple):
    """An upload in parts that was started and never finished."""

    file: Entry  # with the size of its parts so far, and the time of the last
    id: str

    def named(self, name: str) -> "Upload":
        return Upload(self.file._replace(name=name), self.id)


@dataclass(frozen=True, order=True)
class Place(ABC):
    """The location of a file or a folder. It holds nothing open, so it can be pickled and logged."""

    location: str  # an absolute path, or a URI
    readers: ClassVar[int] = 2  # how many threads must read from this storage to keep up with training

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.location.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return posixpath.basename(self.location)

    @property
    def parent(self) -> Self:
        return type(self)(posixpath.dirname(self.location))

    def real(self) -> Self:
        """Return this place with its symbolic links resolved."""
        return self

    def pinned(self) -> Self:
        """Return this place at one commit, if it is in a repository whose branches move."""
        return self

    def cache(self) -> None:  # noqa: B027
        """Fetch the file into this machine's cache, if this storage has one. Later reads use that copy."""

    def size(self) -> int | None:
        state = self.state()
        return state and state.size

    def settled_state(self) -> FileState | None:
        """Return the file's size and timestamps.

        If the file was just written, first wait for the clock to tick, so that a later write shows.
        """
        return self.state()

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Map `function`, which mostly waits for this storage, over `items`. Uses threads if they help."""
        return list(map(function, items))

    def locked(self) -> AbstractContextManager[None]:
        """Wait for this folder's lock and hold it inside the block, if this storage has locks."""
        return nullcontext()

    def sync(self) -> None:  # noqa: B027 (an object store needs nothing)
        """Make a file that has been written survive a power cut."""

    def require_swap(self) -> None:  # noqa: B027 (a disk has locks)
        """Raise `RecipeError` unless `swap` is safe here. The check may write and delete this file."""

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write_bytes(self, data: bytes, *, durable: bool = False, within: "Place | None" = None) -> None:
        with self.staged(durable=durable, within=within) as scratch:
            scratch.write_bytes(data)

    def write_files(
        self, names: Sequence[str], content_of: Callable[[str], bytes], *, within: "Place"
    ) -> None:
        """Write many small files below this folder, as a durable `write_bytes` would, but side by side."""
        self.each(
            lambda name: (self / name).write_bytes(content_of(name), durable=True, within=within), names
        )

    def unfinished_uploads(self) -> list[Upload]:
        """The unfinished uploads below this folder that take room until they are aborted."""
        return []

    def abort(self, upload: Upload) -> None:  # noqa: B027
        """End one of this folder's `unfinished_uploads`."""

    def changed(self) -> TransientError:
        return TransientError(f"{self} changed while the run was using it. Run again once it is complete.")

    @abstractmethod
    def state(self) -> FileState | None:
        """Return the file's state, or None if this is not a regular file."""

    @abstractmethod
    def children(self) -> dict[str, bool] | None:
        """Map each name in this folder to whether it is a folder too. Returns None if there is no folder."""

    @abstractmethod
    def walk(self) -> Iterator[Entry]:
        """Yield every file and empty folder below this folder, skipping symbolic links.

        If this folder is itself empty, there is one entry, whose name is "".
        """

    @abstractmethod
    def open(self) -> BinaryIO:
        """Open the file for reading and seeking. Raises `FileNotFoundError` if the file is absent."""

    @abstractmethod
    def read_range(self, start: int, stop: int) -> memoryview:
        """Return the bytes from `start` to `stop`, or fewer if the file ends before `stop`."""

    @abstractmethod
    def mapped(self) -> "pa.NativeFile":
        """Return the whole file, mapped into memory rather than copied."""

    @abstractmethod
    def on_disk(self, companions: Sequence[str] = ()) -> AbstractContextManager[Path]:
        """Give a local path to this file, downloading it if need be.

        `companions` names other files of the same folder that must be beside that path.
        """

    @abstractmethod
    def staged(self, *, durable: bool = False, within: "Place | None" = None) -> AbstractContextManager[Path]:
        """Give a temporary path with this file's name, and move what is written there into place afterwards.

        If the block succeeds, every file in the temporary folder moves to this file's folder. Each file
        appears whole or not at all. With `durable`, it survives a power cut too. A crash may leave the
        temporary folder beside the file, or in `within`, which must be on the same disk.
        """

    @abstractmethod
    def swap(self, change: Callable[[bytes | None], bytes | None]) -> None:
        """Atomically replace the file's content with `change(content)`, unless that returns None.

        `change` gets None if the file is absent. It must be safe to apply twice: if the server's reply is
        lost, another process's write can hide that our write succeeded.
        """

    @abstractmethod
    def move_to(self, target: Self) -> None: ...

    @abstractmethod
    def delete(self) -> None:
        """Delete this file, if it is there."""

    @abstractmethod
    def delete_if_empty(self) -> None:
        """Delete this folder, if it is there and holds nothing."""

    @abstractmethod
    def delete_folder(self) -> None: ...
