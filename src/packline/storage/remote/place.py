"""Files as objects in a bucket: listings, downloads from one version, and conditional writes."""

import io
import os
import random
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Self

from packline.errors import PacklineError, RecipeError, TransientError, naming
from packline.storage.base import Entry, FileState, Place, R, T, Upload
from packline.storage.remote.bucket import (
    ABSENT,
    REQUESTS_AT_ONCE,
    Bucket,
    Head,
    Interrupted,
    Outdated,
    Page,
    Unsupported,
    WritableBucket,
    no_bucket,
)
from packline.storage.remote.client import Client
from packline.storage.temporary import temporary_folder

if TYPE_CHECKING:
    import pyarrow as pa

_READ_BYTES = 1 << 20  # the read buffer's size, so that small reads share a request
_RESTARTS = 5  # how many times a download is tried if its object keeps changing
_SWAP_ATTEMPTS = 20


class RemotePlace(Place):
    """The ways to read. `WritablePlace` adds the ways to write."""

    bucket: ClassVar[type[Bucket]]
    readers = 8

    @property
    def root(self) -> str:
        """The bucket's URI."""
        return "/".join(self.location.split("/")[:3])

    @property
    def key(self) -> str:
        return self.location[len(self.root) + 1 :]

    @property
    def _prefix(self) -> str:
        return self.key and f"{self.key}/"

    @property
    def _client(self) -> Client:
        return Client(self.bucket, self.root, self.location)

    def state(self) -> FileState | None:
        if not self.key:
            return None
        try:
            found = self._head()
        except FileNotFoundError:
            return None
        # Not every server derives the tag from the content, so the identity includes the object's key.
        return FileState(found.size, f"{self}:{found.size}:{found.tag}", found.modified, settled=True)

    def _head(self) -> Head:
        return self._client.read(lambda bucket: bucket.head(self.key))

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) < 2:
            return super().each(function, items)
        results: list[R] = []
        context = copy_context()  # the threads need the caller's credentials and its run's list of warnings
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            # In chunks, since a queued item takes far more memory than its result.
            for start in range(0, len(items), 1000):
                results += threads.map(
                    lambda item: context.copy().run(function, item), items[start : start + 1000]
                )
        return results

    def children(self) -> dict[str, bool] | None:
        start = len(self._prefix)
        files: dict[str, bool] = {}
        folders: dict[str, bool] = {}
        for page in self._pages(shallow=True):
            files |= {each.name[start:]: False for each in page.files}
            folders |= {each[start:-1]: True for each in page.folders}
        # Some tools mark a folder with an empty object of its own name.
        found = files | folders
        return {name: is_folder for name, is_folder in found.items() if name} if found else None

    def walk(self) -> Iterator[Entry]:
        for page in self._pages(shallow=False):
            for each in page.files:
                if name := each.name[len(self._prefix) :]:
                    yield each._replace(name=name)

    def _pages(self, *, shallow: bool) -> Iterator[Page]:
        """A page may be empty and yet not the last. The libraries' paginators can't retry a failed page."""
        page = Page([], [], None)

        def next_page(bucket: Bucket) -> Page:
            return bucket.page(self._prefix, shallow, page.next)

        while True:
            try:
                page = self._client.read(next_page)
            except FileNotFoundError:
                raise no_bucket(self.location) from None
            yield page
            if not page.next:
                return

    def open(self) -> BinaryIO:
        return io.BufferedReader(_RangeReader(self, self._head()), _READ_BYTES)

    def read_bytes(self) -> bytes:
        return self.get()[0]

    def read_range(self, start: int, stop: int) -> memoryview:
        with suppress(EOFError):
            if start < stop:  # S3 answers an empty range with the whole object
                return memoryview(self.get(start, stop)[0])
        return memoryview(b"")

    def get(self, start: int = 0, stop: int | None = None, tag: str = "") -> tuple[bytes, str]:
        """Return the bytes from `start` to `stop`, and the object's tag, which must match any `tag`."""
        content = io.BytesIO()
        tag = self._download(content, start, stop, tag)
        return content.getvalue(), tag

    def _download(self, file: BinaryIO, start: int = 0, stop: int | None = None, required: str = "") -> str:
        """Fill an empty file from one version of the object, and return that version's tag.

        A download that is cut off goes on where it stopped. If the object has changed by then, the download
        starts over, or fails if a tag is `required`.
        """
        tag, end = required, -1

        def fetch_rest(bucket: Bucket) -> None:
            nonlocal tag, end
            while (first := start + file.tell()) != end:
                with bucket.get(self.key, first, stop, tag) as found:
                    if tag not in ("", found.tag):  # this happens if the server ignores the condition
                        raise Outdated
                    tag, end = found.tag, min(stop or found.size, found.size)
                    if found.first == first:
                        file.writelines(found.chunks)
                if found.first != first or start + file.tell() > end:
                    raise Unsupported(f"{self}: the server ignores `Range`. Check any proxy in front of it.")
                if start + file.tell() == first != end:
                    raise Interrupted(f"{self}: the server's replies end early. Check the network.")

        for _ in range(1 if required else _RESTARTS):
            try:
                self._client.read(fetch_rest, progress=file.tell)
                return tag
            # A server that checks the range before the tag gives EOFError if the object has shrunk.
            except (Outdated, EOFError):
                if not tag:
                    raise
                tag, end = "", -1
                file.seek(0)
                file.truncate()
        raise self.changed()

    def mapped(self) -> "pa.NativeFile":
        import pyarrow as pa

        with self.on_disk() as path:
            return pa.memory_map(str(path))  # the mapping stays valid after the file is deleted

    @contextmanager
    def on_disk(self, companions: Sequence[str] = ()) -> Iterator[Path]:
        with temporary_folder() as scratch:
            for each in (self.parent / name for name in (self.name, *companions)):
                with naming(scratch), (scratch / each.name).open("wb") as file:
                    each._download(file)
            yield scratch / self.name


class WritablePlace(RemotePlace):
    bucket: ClassVar[type[WritableBucket]]

    def _write(self, request: Callable[[WritableBucket], R]) -> R:
        return self._client.write(request)

    def _put(self, request: Callable[[WritableBucket], None]) -> None:
        try:
            self._write(request)
        except FileNotFoundError:
            raise no_bucket(self.location) from None

    @contextmanager
    def staged(self, *, durable: bool = False, within: Place | None = None) -> Iterator[Path]:
        with temporary_folder() as scratch:
            with naming(scratch):
                yield scratch / self.name
            for path in sorted(scratch.iterdir()):
                (self.parent / path.name)._upload(path)

    def _upload(self, path: Path) -> None:
        self._put(lambda bucket: bucket.upload(self.key, path))

    def write_bytes(self, data: bytes, *, durable: bool = False, within: Place | None = None) -> None:
        self._put(lambda bucket: bucket.put(self.key, data))

    def swap(self, change: Callable[[bytes | None], bytes | None]) -> None:
        for attempt in range(_SWAP_ATTEMPTS):
            try:
                old, tag = self.get()
                new = change(old)
            except FileNotFoundError:
                new, tag = change(None), ABSENT
            if new is None or self._put_if(new, tag):
                return
            time.sleep(random.uniform(0, 0.05 * attempt))
        raise TransientError(f"{self} kept changing while this run tried to replace it. Run again.")

    def _put_if(self, data: bytes, tag: str) -> bool:
        """Write the data if the object has this tag, and return whether it was written."""
        writer = uuid.uuid4().hex
        with suppress(Outdated, FileNotFoundError):
            self._write(lambda bucket: bucket.put(self.key, data, tag, writer))
            return True
        # If the reply to a put is lost, the put is sent again, and is refused because the first one
        # succeeded. The `writer` metadata shows whether the object is ours.
        with suppress(FileNotFoundError):
            return self._head().writer == writer
        return False

    def require_swap(self) -> None:
        self.write_bytes(b"1")
        try:
            tag = self._head().tag
            works = not self._put_if(b"2", ABSENT) and self._put_if(b"3", tag) and not self._put_if(b"4", tag)
        except Unsupported:
            works = False
        finally:
            with suppress(PacklineError):  # a run must work without permission to delete
                self.delete()
        if not works:
            raise RecipeError(
                f"The server of {self.root} does not honour conditional puts (such as If-Match and "
                "If-None-Match), without which two runs could undo each other's publishing. Upgrade the "
                "server, or write to a disk and copy the result there. Sources and the store can stay there."
            )

    def move_to(self, target: Self) -> None:
        assert target.root == self.root
        self._write(lambda bucket: bucket.copy(self.key, target.key))
        self.delete()

    def delete(self) -> None:
        with suppress(FileNotFoundError):  # as when a delete is sent twice
            self._write(lambda bucket: bucket.delete(self.key))

    def delete_if_empty(self) -> None:
        """Do nothing, since a folder is only a prefix of its files' keys."""

    def delete_folder(self) -> None:
        names = [entry.name for entry in self.walk() if entry.name and not entry.name.endswith("/")]
        self.each(lambda name: (self / name).delete(), names)

    def unfinished_uploads(self) -> list[Upload]:
        found = self._write(lambda bucket: bucket.unfinished_uploads(self._prefix))
        return [each.named(each.file.name.removeprefix(self._prefix)) for each in found]

    def abort(self, upload: Upload) -> None:
        self._write(lambda bucket: bucket.abort(upload.named(self._prefix + upload.file.name)))


class _RangeReader(io.RawIOBase):
    """Reads an object by ranges. Every request names the tag, so all ranges come from one version."""

    def __init__(self, place: RemotePlace, head: Head) -> None:
        self._place, self._size, self._tag = place, head.size, head.tag
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, count: int) -> bytes:
        end = min(self._position + count, self._size)
        if end <= self._position:
            return b""
        data, _ = self._place.get(self._position, end, self._tag)
        self._position += len(data)
        return data
