"""A local or mounted disk."""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from packline.errors import naming
from packline.storage.base import Entry, FileState, Place, scratch_name

if TYPE_CHECKING:
    import pyarrow as pa

# A file's timestamps advance in steps of at most this many seconds. The coarse step is for file systems that
# store whole seconds.
_FINE_TICK, _COARSE_TICK = 0.02, 2
_FILES_AT_ONCE = 8  # most of a small file's time goes into waiting for the disk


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
        identity = f"{found.st_dev}:{found.st_ino}:{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"
        return FileState(found.st_size, identity, found.st_mtime, _seconds_to_settle(found) <= 0)

    def settled_state(self) -> FileState | None:
        if (state := self.state()) is None or state.settled:
            return state
        # A file server's clock may be far ahead of ours, and then waiting doesn't help.
        if 0 < (seconds := _seconds_to_settle(os.stat(self.location))) <= _COARSE_TICK:
            time.sleep(seconds)
        return self.state()

    def children(self) -> dict[str, bool] | None:
        try:
            with os.scandir(self.location) as entries:
                return {entry.name: os.path.isdir(entry) for entry in entries}
        except (FileNotFoundError, NotADirectoryError):
            return None

    def walk(self) -> Iterator[Entry]:
        return _walk(self.location, "")

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    def read_range(self, start: int, stop: int) -> memoryview:
        import pyarrow as pa

        data = memoryview(pa.allocate_buffer(stop - start)).cast("B")  # Arrow's pool reuses its pages
        with open(self.location, "rb") as file:
            file.seek(start)
            return data[: file.readinto(data)]

    def mapped(self) -> "pa.NativeFile":
        import pyarrow as pa

        return pa.memory_map(self.location)

    @contextmanager
    def on_disk(self, companions: Sequence[str] = ()) -> Iterator[Path]:
        yield self.path

    @contextmanager
    def staged(self, *, durable: bool = False, within: Place | None = None) -> Iterator[Path]:
        folder = self.path.parent
        scratch = Path(str(within or folder), scratch_name())
        scratch.mkdir(parents=True)
        try:
            with naming(self):
                yield scratch / self.name
                written = sorted(scratch.iterdir())
                for file in written if durable else []:
                    _sync(file)
            if within:
                folder.mkdir(parents=True, exist_ok=True)
            for file in written:
                file.replace(folder / file.name)
            if durable:
                with suppress(OSError):  # not every file system can sync a folder
                    _sync(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def write_files(self, names: Sequence[str], content_of: Callable[[str], bytes], *, within: Place) -> None:
        """One temporary folder serves them all, which halves the time."""
        scratch, context = Path(str(within), scratch_name()), copy_context()

        def stage(number: int) -> None:
            data = context.copy().run(content_of, names[number])  # it may need the caller's credentials
            with naming(self / names[number]):
                (scratch / str(number)).write_bytes(data)
                _sync(scratch / str(number))

        scratch.mkdir(parents=True)
        try:
            with ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
                list(threads.map(stage, range(len(names))))
            folders = {(self.path / name).parent for name in names}
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)
            for number, name in enumerate(names):
                (scratch / str(number)).replace(self.path / name)
            with suppress(OSError):  # not every file system can sync a folder
                for folder in folders | {each.parent for each in folders}:
                    _sync(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def swap(self, change: Callable[[bytes | None], bytes | None]) -> None:
        with self.parent.locked():
            if (new := change(self.read_bytes() if self.state() else None)) is not None:
                self.write_bytes(new, durable=True)

    def move_to(self, target: Self) -> None:
        os.replace(self.location, target.location)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)

    def sync(self) -> None:
        _sync(self.path)

    def delete_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def delete_folder(self) -> None:
        shutil.rmtree(self.location, ignore_errors=True)


def _seconds_to_settle(found: os.stat_result) -> float:
    return found.st_ctime + (_FINE_TICK if found.st_ctime_ns % 10**9 else _COARSE_TICK) - time.time()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _walk(folder: str, prefix: str) -> Iterator[Entry]:
    """Walk a folder, skipping whatever a running job deletes after it has been listed."""
    entries = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as listing:
        entries = list(listing)
        if not entries:
            yield Entry(prefix, 0, os.stat(folder).st_mtime)
    for entry in entries:
        with suppress(FileNotFoundError):
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file(follow_symlinks=False):
                yield Entry(prefix + entry.name, entry.stat().st_size, entry.stat().st_mtime)
