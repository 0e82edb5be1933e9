"""What every kind of storage provides. None of it needs a folder to be renamed."""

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
    settled: bool  # false so soon after a write that another might get the same identity


class Entry(NamedTuple):
    """A file that a walk found, or an empty folder, whose name then ends with a slash."""

    name: str  # its path below the folder that was walked
    size: int
    modified: float


@dataclass(frozen=True, order=True)
class Place(ABC):
    """A file or a folder. It is only a name, so it can be pickled and logged."""

    location: str  # an absolute path, or a URI
    readers: ClassVar[int] = 2  # how many threads it takes to keep a training loop fed from here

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
        """The same place, without links."""
        return self

    def settled_state(self) -> FileState | None:
        """The state, once any later write is sure to change it."""
        return self.state()

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Each item's result, for a function that mostly waits for this storage."""
        return list(map(function, items))

    def locked(self) -> AbstractContextManager[None]:
        """Waits for this folder's lock, if its storage has locks."""
        return nullcontext()

    def sync(self) -> None:  # noqa: B027 (an object store needs nothing)
        """Make a file that has been written survive a power cut."""

    def require_swap(self) -> None:  # noqa: B027 (a disk has locks)
        """Raise `RecipeError` unless `swap` is safe here. The test may write and delete this file."""

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write_bytes(self, data: bytes, *, durable: bool = False, within: "Place | None" = None) -> None:
        with self.staged(durable=durable, within=within) as scratch:
            scratch.write_bytes(data)

    def changed(self) -> TransientError:
        return TransientError(f"{self} changed while the run was using it. Run again once it is complete.")

    @abstractmethod
    def state(self) -> FileState | None:
        """None if no plain file is here."""

    @abstractmethod
    def children(self) -> dict[str, bool] | None:
        """The names in this folder, and whether each is a folder too. None if no folder is here."""

    @abstractmethod
    def walk(self) -> Iterator[Entry]:
        """All that is below this folder, except links. If it is empty, one entry with no name."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """For reading, with seeks. Raises `FileNotFoundError` if the file is absent."""

    @abstractmethod
    def read_range(self, start: int, stop: int) -> memoryview:
        """Fewer bytes if the file ends sooner."""

    @abstractmethod
    def mapped(self) -> "pa.NativeFile":
        """The whole file, mapped into memory rather than copied."""

    @abstractmethod
    def on_disk(self, companions: Sequence[str] = ()) -> AbstractContextManager[Path]:
        """A path to the file or a copy of it, beside these other files of its folder."""

    @abstractmethod
    def staged(self, *, durable: bool = False, within: "Place | None" = None) -> AbstractContextManager[Path]:
        """Gives a scratch path with this name. If the block ends well, all written beside it is put here.

        Each file appears whole or not at all. With `durable`, it survives a power cut too. A crash may
        leave a scratch folder beside the file, or in `within`, which must be on the same disk.
        """

    @abstractmethod
    def swap(self, change: Callable[[bytes | None], bytes | None]) -> None:
        """Replace the content with what `change` makes of it, unless that is None, with no write between.

        `change` must be safe to apply twice: after a lost reply, another's write can hide that ours landed.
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
