"""Amazon S3, and servers that speak its protocol. boto3 finds the credentials and the endpoint."""

import errno
import io
import os
import random
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from packline.errors import PacklineError, RecipeError, TransientError, naming
from packline.places.base import Entry, FileState, Place, R, T

if TYPE_CHECKING:
    import pyarrow as pa

_READ_BYTES = 1 << 20  # the least that one request fetches
_SWAP_ATTEMPTS = 20
_REQUESTS_AT_ONCE = 32

_connecting = threading.Lock()
_given: ContextVar[frozenset[tuple[str, str]]] = ContextVar("s3 settings", default=frozenset())


class _Outdated(Exception):
    """The object is no longer the one that a conditional request named."""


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
            size, tag, modified = self._head()
        except FileNotFoundError:
            return None
        # Not every server makes the ETag from the content, so it only counts for this key.
        return FileState(size, f"{self}:{size}:{tag}", modified, settled=True)

    def _head(self) -> tuple[int, str, float]:
        with _client(self) as s3:
            found = s3.head_object(**self._object)
        return found["ContentLength"], found["ETag"], found["LastModified"].timestamp()

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) < 2:
            return super().each(function, items)
        results: list[R] = []
        context = copy_context()  # the caller's, which says whose run this is
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            for start in range(0, len(items), 1000):  # a waiting item takes far more memory than its result
                results += threads.map(
                    lambda item: context.copy().run(function, item), items[start : start + 1000]
                )
        return results

    def children(self) -> dict[str, bool] | None:
        prefix = self._key and f"{self._key}/"
        found: dict[str, bool] = {}
        with _client(self) as s3:
            pages = s3.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
                found |= {each["Key"][len(prefix) :]: False for each in page.get("Contents", [])}
                found |= {each["Prefix"][len(prefix) : -1]: True for each in page.get("CommonPrefixes", [])}
        # Some tools mark a folder with an empty object of its own name.
        return {name: is_folder for name, is_folder in found.items() if name} if found else None

    def walk(self) -> Iterator[Entry]:
        prefix = self._key and f"{self._key}/"
        with _client(self) as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix):
                for each in page.get("Contents", []):
                    if name := each["Key"][len(prefix) :]:
                        yield Entry(name, each["Size"], each["LastModified"].timestamp())

    def open(self) -> BinaryIO:
        return io.BufferedReader(_RangeReader(self, *self._head()[:2]), _READ_BYTES)

    def read_bytes(self) -> bytes:
        return self.get()[0]

    def read_range(self, start: int, stop: int) -> memoryview:
        return memoryview(self.get(Range=f"bytes={start}-{stop - 1}")[0])

    def get(self, **conditions: str) -> tuple[bytes, str]:
        """The content, and its ETag."""
        with _client(self) as s3:
            found = s3.get_object(**self._object, **conditions)
            return found["Body"].read(), found["ETag"]

    def mapped(self) -> "pa.NativeFile":
        import pyarrow as pa

        with self.on_disk() as path:
            return pa.memory_map(str(path))  # the mapping outlives the file's name

    @contextmanager
    def on_disk(self, companions: Sequence[str] = ()) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="packline-") as scratch:
            for each in (self.parent / name for name in (self.name, *companions)):
                with naming(scratch), _client(each) as s3, Path(scratch, each.name).open("wb") as file:
                    shutil.copyfileobj(s3.get_object(**each._object)["Body"], file, _READ_BYTES)
            yield Path(scratch, self.name)

    @contextmanager
    def staged(self, *, durable: bool = False, within: Place | None = None) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="packline-") as scratch:
            with naming(scratch):
                yield Path(scratch, self.name)
            for path in sorted(Path(scratch).iterdir()):
                target = self.parent / path.name
                with _client(target) as s3, path.open("rb") as file:
                    s3.upload_fileobj(file, **target._object)

    def write_bytes(self, data: bytes, *, durable: bool = False, within: Place | None = None) -> None:
        with _client(self) as s3:
            s3.put_object(**self._object, Body=data)

    def swap(self, change: Callable[[bytes | None], bytes | None]) -> None:
        for attempt in range(_SWAP_ATTEMPTS):
            try:
                old, tag = self.get()
                new, condition = change(old), {"IfMatch": tag}
            except FileNotFoundError:
                new, condition = change(None), {"IfNoneMatch": "*"}
            try:
                if new is not None:
                    with _client(self) as s3:
                        s3.put_object(**self._object, Body=new, **condition)
                return
            except (_Outdated, FileNotFoundError):
                time.sleep(random.uniform(0, 0.05 * attempt))
        raise TransientError(f"{self} kept changing while this run tried to replace it. Run again.")

    def move_to(self, target: Self) -> None:
        with _client(target) as s3:
            s3.copy(self._object, **target._object)
        self.delete()

    def delete(self) -> None:
        with _client(self) as s3:
            s3.delete_object(**self._object)

    def delete_if_empty(self) -> None:
        """A folder is only the start of its files' names."""

    def delete_folder(self) -> None:
        names = [entry.name for entry in self.walk() if entry.name and not entry.name.endswith("/")]
        self.each(lambda name: (self / name).delete(), names)


class _RangeReader(io.RawIOBase):
    """Every request names the ETag, so the ranges can't come from two versions of the object."""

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
        try:
            data, _ = self._place.get(Range=f"bytes={self._position}-{end - 1}", IfMatch=self._tag)
        except _Outdated:
            raise self._place.changed() from None
        self._position += len(data)
        return data


@contextmanager
def connected_with(settings: Mapping[str, str]) -> Iterator[None]:
    """In this block boto3 gets these arguments. It is for a server, whose requests share one environment."""
    outer = _given.set(frozenset(settings.items()))
    try:
        yield
    finally:
        _given.reset(outer)


@contextmanager
def _client(place: S3Place) -> Iterator[Any]:
    """Gives boto3's client, and turns its errors into ours. A server's own words may quote a credential."""
    try:
        from botocore import exceptions
    except ImportError:
        raise RecipeError(f"{place} needs boto3. Install packline with its `s3` extra.") from None
    try:
        variables = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
        with _connecting:
            client = _connect(_given.get(), variables)
        yield client
    except exceptions.ClientError as error:
        code, status = (
            error.response["Error"].get("Code"),
            error.response["ResponseMetadata"]["HTTPStatusCode"],
        )
        if code == "NoSuchBucket":
            raise RecipeError(f"{place}: the bucket does not exist. Check its name, or create it.") from None
        if status == 404:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(place)) from None
        if status == 412 or code == "ConditionalRequestConflict":
            raise _Outdated from None
        if status in (401, 403):
            raise PacklineError(
                f"{place}: access was refused ({code}). Check the AWS credentials, and that they may list "
                "the bucket, read it and, for a store or an output, write to it."
            ) from None
        raise TransientError(
            f"{place}: the server answered {code}. Check its state, and run again."
        ) from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError, exceptions.ProfileNotFound):
        raise RecipeError(
            f"{place}: no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE."
        ) from None
    except exceptions.BotoCoreError as error:
        raise TransientError(
            f"{place}: the request failed ({type(error).__name__}). Check the network and AWS_ENDPOINT_URL."
        ) from None


@lru_cache(maxsize=1)
def _connect(given: frozenset[tuple[str, str]], variables: frozenset[tuple[str, str]]) -> Any:
    """One client for the process, until its settings change."""
    import boto3
    from botocore.config import Config

    config = Config(retries={"mode": "standard"}, connect_timeout=10, max_pool_connections=_REQUESTS_AT_ONCE)
    settings = dict(given)
    endpoint = settings.pop("endpoint_url", None)
    try:
        return boto3.Session(**settings).client("s3", config=config, endpoint_url=endpoint)
    except ValueError:
        raise RecipeError("AWS_ENDPOINT_URL is not a URL. Write it like https://host:9000.") from None


def _forget_connections() -> None:
    """A forked child, such as a loader's worker, would talk over its parent's sockets."""
    global _connecting
    _connecting = threading.Lock()
    _connect.cache_clear()


os.register_at_fork(after_in_child=_forget_connections)
