"""Amazon S3, and servers that speak its protocol. boto3 finds the credentials and the endpoint."""

import io
import os
import random
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from packline.errors import PacklineError, RecipeError, TransientError, naming
from packline.storage.base import Entry, FileState, Place, R, T
from packline.storage.s3_client import REQUESTS_AT_ONCE, Outdated, Unsupported, send

if TYPE_CHECKING:
    import pyarrow as pa

_READ_BYTES = 1 << 20  # the read buffer's size, so that small reads share a request
_CHUNK_BYTES = 1 << 18  # the most that is fetched twice when a download is cut off
_RESTARTS = 5  # how many times a download is tried if its object keeps changing
_SWAP_ATTEMPTS = 20


class S3Place(Place):
    readers = 8

    @property
    def _bucket(self) -> str:
        return self.location.split("/")[2]

    @property
    def _key(self) -> str:
        return "/".join(self.location.split("/")[3:])

    @property
    def _object(self) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._key}

    def state(self) -> FileState | None:
        if not self._key:
            return None
        try:
            found = self._head()
        except FileNotFoundError:
            return None
        size, modified = found["ContentLength"], found["LastModified"].timestamp()
        # Not every server derives the ETag from the content, so the identity includes the object's key.
        return FileState(size, f"{self}:{size}:{found['ETag']}", modified, settled=True)

    def _head(self) -> Any:
        def head(s3: Any) -> Any:
            try:
                return s3.head_object(**self._object)
            except s3.exceptions.ClientError as error:
                # A reply to HEAD has no body, and so no error code. The refusal of a GET names the cause.
                if error.response["ResponseMetadata"]["HTTPStatusCode"] in (400, 401, 403):
                    s3.get_object(**self._object)["Body"].close()
                    return s3.head_object(**self._object)  # the GET worked, so the error was temporary
                raise

        return send(self, head)

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) < 2:
            return super().each(function, items)
        results: list[R] = []
        context = copy_context()  # the threads need the caller's S3 settings and its run's list of warnings
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            # In chunks, since a queued item takes far more memory than its result.
            for start in range(0, len(items), 1000):
                results += threads.map(
                    lambda item: context.copy().run(function, item), items[start : start + 1000]
                )
        return results

    def children(self) -> dict[str, bool] | None:
        prefix = self._key and f"{self._key}/"
        found: dict[str, bool] = {}
        for page in self._pages(Prefix=prefix, Delimiter="/"):
            found |= {each["Key"][len(prefix) :]: False for each in page.get("Contents", [])}
            found |= {each["Prefix"][len(prefix) : -1]: True for each in page.get("CommonPrefixes", [])}
        # Some tools mark a folder with an empty object of its own name.
        return {name: is_folder for name, is_folder in found.items() if name} if found else None

    def walk(self) -> Iterator[Entry]:
        prefix = self._key and f"{self._key}/"
        for page in self._pages(Prefix=prefix):
            for each in page.get("Contents", []):
                if name := each["Key"][len(prefix) :]:
                    yield Entry(name, each["Size"], each["LastModified"].timestamp())

    def _pages(self, **query: str) -> Iterator[Any]:
        """Yield the pages of a listing. boto3's paginator is not used, since it can't retry a failed page."""
        while True:
            page = send(self, lambda s3: s3.list_objects_v2(Bucket=self._bucket, **query))
            yield page
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def open(self) -> BinaryIO:
        found = self._head()
        return io.BufferedReader(_RangeReader(self, found["ContentLength"], found["ETag"]), _READ_BYTES)

    def read_bytes(self) -> bytes:
        return self.get()[0]

    def read_range(self, start: int, stop: int) -> memoryview:
        with suppress(EOFError):
            if start < stop:  # S3 answers an empty range with the whole object
                return memoryview(self.get(start, stop)[0])
        return memoryview(b"")

    def get(self, start: int = 0, stop: int | None = None, tag: str = "") -> tuple[bytes, str]:
        """Return the bytes from `start` to `stop`, and the object's ETag, which must match any `tag`."""
        content = io.BytesIO()
        tag = self._download(content, start, stop, tag)
        return content.getvalue(), tag

    def _download(self, file: BinaryIO, start: int = 0, stop: int | None = None, required: str = "") -> str:
        """Fill an empty file from one version of the object, and return that version's ETag.

        A download that is cut off goes on where it stopped. If the object has changed by then, the download
        starts over, or fails if an ETag is `required`.
        """
        tag = required

        def fetch_rest(s3: Any) -> None:
            nonlocal tag
            first = start + file.tell()
            part = {"Range": f"bytes={first}-{stop - 1 if stop else ''}"} if first or stop else {}
            found = s3.get_object(**self._object, **part, **({"IfMatch": tag} if tag else {}))
            with closing(found["Body"]) as body:
                if tag not in ("", found["ETag"]):  # this happens if the server ignores If-Match
                    raise Outdated
                if part and not found.get("ContentRange", "").startswith(f"bytes {first}-"):
                    raise Unsupported(f"{self}: the server ignores `Range`. Check any proxy in front of it.")
                tag = found["ETag"]
                file.writelines(body.iter_chunks(_CHUNK_BYTES))

        for _ in range(1 if required else _RESTARTS):
            try:
                send(self, fetch_rest, progress=file.tell)
                return tag
            # A server that checks the range before the ETag gives EOFError if the object has shrunk.
            except (Outdated, EOFError):
                if not tag:
                    raise
                tag = ""
                file.seek(0)
                file.truncate()
        raise self.changed()

    def mapped(self) -> "pa.NativeFile":
        import pyarrow as pa

        with self.on_disk() as path:
            return pa.memory_map(str(path))  # the mapping stays valid after the file is deleted

    @contextmanager
    def on_disk(self, companions: Sequence[str] = ()) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="packline-") as scratch:
            for each in (self.parent / name for name in (self.name, *companions)):
                with naming(scratch), Path(scratch, each.name).open("wb") as file:
                    each._download(file)
            yield Path(scratch, self.name)

    @contextmanager
    def staged(self, *, durable: bool = False, within: Place | None = None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="packline-") as scratch:
            with naming(scratch):
                yield Path(scratch, self.name)
            for path in sorted(Path(scratch).iterdir()):
                (self.parent / path.name)._upload(path)

    def _upload(self, path: Path) -> None:
        def upload(s3: Any) -> None:
            with path.open("rb") as file:
                s3.upload_fileobj(file, **self._object)

        send(self, upload)

    def write_bytes(self, data: bytes, *, durable: bool = False, within: Place | None = None) -> None:
        send(self, lambda s3: s3.put_object(**self._object, Body=data))

    def swap(self, change: Callable[[bytes | None], bytes | None]) -> None:
        for attempt in range(_SWAP_ATTEMPTS):
            try:
                old, tag = self.get()
                new, condition = change(old), {"IfMatch": tag}
            except FileNotFoundError:
                new, condition = change(None), {"IfNoneMatch": "*"}
            if new is None or self._put_if(new, **condition):
                return
            time.sleep(random.uniform(0, 0.05 * attempt))
        raise TransientError(f"{self} kept changing while this run tried to replace it. Run again.")

    def _put_if(self, data: bytes, **condition: str) -> bool:
        """Write the data if the condition holds, and return whether it was written."""
        writer = uuid.uuid4().hex
        put = {**self._object, **condition, "Body": data, "Metadata": {"writer": writer}}
        with suppress(Outdated, FileNotFoundError):
            send(self, lambda s3: s3.put_object(**put))
            return True
        # If the reply to a put is lost, the put is sent again, and is refused because the first one
        # succeeded. The `writer` metadata shows whether the object is ours.
        with suppress(FileNotFoundError):
            return writer in self._head()["Metadata"].values()
        return False

    def require_swap(self) -> None:
        self.write_bytes(b"")
        try:
            tag = self._head()["ETag"]
            works = (
                not self._put_if(b"", IfNoneMatch="*")
                and not self._put_if(b"", IfMatch=f'"{uuid.uuid4().hex}"')
                and self._put_if(b"", IfMatch=tag)
            )
        except Unsupported:
            works = False
        finally:
            with suppress(PacklineError):  # a run must work without permission to delete
                self.delete()
        if not works:
            raise RecipeError(
                f"The server of s3://{self._bucket} does not honour conditional puts (If-Match and "
                "If-None-Match), without which two runs could undo each other's publishing. Upgrade the "
                "server, or write to a disk and copy the result there. Sources and the store can stay there."
            )

    def move_to(self, target: Self) -> None:
        send(target, lambda s3: s3.copy(self._object, **target._object))
        self.delete()

    def delete(self) -> None:
        with suppress(FileNotFoundError):  # some servers answer 404, as when a delete is sent twice
            send(self, lambda s3: s3.delete_object(**self._object))

    def delete_if_empty(self) -> None:
        """Do nothing, since a folder in S3 is only a prefix of its files' keys."""

    def delete_folder(self) -> None:
        names = [entry.name for entry in self.walk() if entry.name and not entry.name.endswith("/")]
        self.each(lambda name: (self / name).delete(), names)


class _RangeReader(io.RawIOBase):
    """Reads an object by ranges. Every request names the ETag, so all ranges come from one version."""

    def __init__(self, place: S3Place, size: int, tag: str) -> None:
        self._place, self._size, self._tag = place, size, tag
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
