"""A local or mounted disk."""

import fcntl
import os
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from packline.places.base import FileState, Place

if TYPE_CHECKING:
    import pyarrow as pa


class DiskPlace(Place):
    @property
    def path(self) -> Path:
        return Path(self.location)

    def real(self) -> Self:
        return type(self)(os.path.realpath(self.location))

    def state(self) -> FileState | None:
        try:
            found = os.stat(self.location)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        tick = 20_000_000 if found.st_ctime_ns % 10**9 else 2 * 10**9
        identity = f"{found.st_dev}:{found.st_ino}:{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"
        return FileState(found.st_size, identity, time.time_ns() - found.st_ctime_ns > tick)

    def children(self) -> dict[str, bool] | None:
        try:
            with os.scandir(self.location) as entries:
                return {entry.name: os.path.isdir(entry) for entry in entries}
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    def mapped(self) -> "pa.NativeFile":
        import pyarrow as pa

        return pa.memory_map(self.location)

    @contextmanager
    def on_disk(self, endings: Sequence[str] = ()) -> Iterator[Path]:
        yield self.path

    @contextmanager
    def staged(self, *, durable: bool = False) -> Iterator[Path]:
        folder = self.path.parent
        scratch = folder / f".partial-{uuid.uuid4().hex}"
        scratch.mkdir(parents=True)
        try:
            yield scratch / self.name
            written = sorted(scratch.iterdir())
            for file in written if durable else []:
                with file.open("rb") as opened:
                    os.fsync(opened.fileno())
            for file in written:
                file.replace(folder / file.name)
        except OSError as error:
            error.filename = error.filename or self.location
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def swap(self, change: Callable[[bytes | None], bytes | None]) -> None:
        with self.path.with_name(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (new := change(self.read_bytes() if self.state() else None)) is not None:
                self.write_bytes(new, durable=True)

    def make_folder(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)

    def move_to(self, target: Self) -> None:
        os.replace(self.location, target.location)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)

    def delete_folder(self) -> None:
        shutil.rmtree(self.location, ignore_errors=True)
