"""What every kind of storage provides. None of it needs a folder to be renamed."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Self

from packline.errors import TransientError

if TYPE_CHECKING:
    import pyarrow as pa


class FileState(NamedTuple):
    size: int
    identity: str  # changes with any write, even one that restores the modification time
    settled: bool  # false so soon after a write that another might get the same identity


@dataclass(frozen=True, order=True)
class Place(ABC):
    """A file or a folder. It is only a name, so it can be pickled and logged."""

    location: str  # an absolute path, or a URI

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

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write_bytes(self, data: bytes, *, durable: bool = False) -> None:
        with self.staged(durable=durable) as scratch:
            scratch.write_bytes(data)

    def changed(self) -> TransientError:
        return TransientError(f"{self} changed while it was being read. Run again once it is complete.")

    @abstractmethod
    def state(self) -> FileState | None:
        """None if no plain file is here."""

    @abstractmethod
    def children(self) -> dict[str, bool] | None:
        """The names in this folder, and whether each is a folder too. None if no folder is here."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """For reading, with seeks. Raises `FileNotFoundError` if the file is absent."""

    @abstractmethod
    def mapped(self) -> "pa.NativeFile":
        """The whole file, mapped into memory rather than copied."""

    @abstractmethod
    def on_disk(self, endings: Sequence[str] = ()) -> AbstractContextManager[Path]:
        """A path to the file or a copy of it, beside the files whose names go on with `endings`."""

    @abstractmethod
    def staged(self, *, durable: bool = False) -> AbstractContextManager[Path]:
        """Gives a scratch path with this name. If the block ends well, all written beside it is put here.

        Each file appears whole or not at all. With `durable`, it survives a power cut too.
        """

    @abstractmethod
    def swap(self, change: Callable[[bytes | None], bytes | None]) -> None:
        """Replace the content with what `change` makes of it, unless that is None, with no write between."""

    @abstractmethod
    def make_folder(self) -> None:
        """Fails if nothing can be written below this place."""

    @abstractmethod
    def move_to(self, target: Self) -> None: ...

    @abstractmethod
    def delete(self) -> None:
        """Delete this file, if it is there."""

    @abstractmethod
    def delete_folder(self) -> None: ...
