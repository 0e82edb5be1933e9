"""Send a request to a bucket: keep the connection, retry temporary failures, and find out if it is public."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from packline.errors import PacklineError, RecipeError, TransientError
from packline.storage.base import R
from packline.storage.remote.bucket import Bucket, Expired, Interrupted, Refused

log = logging.getLogger("packline")

# The longest pause before each of our retries. The libraries' own retries would not do: they don't cover a
# download's body, and in boto3 all threads share one retry quota, which a second of throttling uses up.
PAUSE_SECONDS = (0.1, 0.5, 1, 2, 4, 8)

_connecting = threading.Lock()
_given_environment: ContextVar[Mapping[str, str]] = ContextVar("environment", default=os.environ)


class _Connections:
    """One bucket's connections, with credentials and without."""

    def __init__(self, kind: type[Bucket], root: str, variables: frozenset[tuple[str, str]]) -> None:
        self._kind, self._root, self._variables = kind, root, dict(variables)
        self._open: dict[bool, Bucket] = {}
        self.is_public = False

    def get(self, signed: bool) -> Bucket:
        with _connecting:
            if signed not in self._open:
                self._open[signed] = self._kind(self._root, self._variables, signed)
            return self._open[signed]

    def close(self) -> None:
        with _connecting:
            self._open.clear()


_connections = lru_cache(maxsize=16)(_Connections)


class Client:
    """Sends the requests that are about `place`, a URI in the bucket `root`."""

    def __init__(self, kind: type[Bucket], root: str, place: str) -> None:
        variables = [each for each in _given_environment.get().items() if each[0].startswith(kind.variables)]
        self._kind, self._place, self._key = kind, place, place.removeprefix(root).removeprefix("/")
        self._connections = _connections(kind, root, frozenset(variables))

    def write(self, request: Callable[[Any], R]) -> R:
        return self._send(request, signed=True)

    def read(self, request: Callable[[Bucket], R], progress: Callable[[], int] = lambda: 0) -> R:
        """Send a request that changes nothing. If it is refused, try without credentials.

        A public bucket may refuse credentials from another account. The count of failures starts again
        whenever the value of `progress()` has grown.
        """
        if self._connections.is_public:
            try:
                return self._send(request, False, progress)
            except Refused:
                return self._send(request, True, progress)
        try:
            return self._send(request, True, progress)
        except Refused as refusal:
            try:
                result = self._send(request, False, progress)
            except (FileNotFoundError, EOFError):
                # A server may tell strangers that a private object is missing. So believe only a listing.
                if not self._can_list_unsigned():
                    raise refusal from None
                self._connections.is_public = True
                raise
            except PacklineError as error:
                raise error if isinstance(error, TransientError) else refusal from None
            self._connections.is_public = True
            return result

    def _can_list_unsigned(self) -> bool:
        try:
            self._send(lambda bucket: bucket.page(self._key, True, None), signed=False)
        except (FileNotFoundError, PacklineError):
            return False
        return True

    def _send(self, request: Callable[[Any], R], signed: bool, progress: Callable[[], int] = lambda: 0) -> R:
        failures = furthest = 0
        reconnected = False
        while True:
            try:
                with self._explained():
                    return request(self._connections.get(signed))
            except Expired:
                self._connections.close()  # a credentials file is read only once, and may have been renewed
                if reconnected:
                    raise
                reconnected = True
            except Interrupted:
                if progress() > furthest:
                    failures, furthest = 0, progress()
                if failures == len(PAUSE_SECONDS):
                    raise
                if failures == len(PAUSE_SECONDS) // 2:
                    log.info(f"{self._place}: requests keep failing. Trying again.")
                time.sleep(PAUSE_SECONDS[failures] * random.uniform(0.5, 1))
                failures += 1

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise RecipeError(
                f"{self._place} needs {error.name}. Install packline with its `{self._kind.extra}` extra."
            ) from None
        except PacklineError:
            raise
        except Exception as error:
            if (explained := self._kind.explain(self._place, error)) is None:
                raise
            raise explained from None


@contextmanager
def connected_with(environment: Mapping[str, str]) -> Iterator[None]:
    """Inside the block, take credentials and addresses from `environment` instead of the process's variables.

    This is for a web server, whose requests can't each have their own environment variables.
    """
    outer = _given_environment.set(environment)
    try:
        yield
    finally:
        _given_environment.reset(outer)


def _forget_connections() -> None:
    """Drop the clients in a forked child, such as a loader's worker, so it won't use its parent's sockets."""
    global _connecting
    _connecting = threading.Lock()
    _connections.cache_clear()


os.register_at_fork(after_in_child=_forget_connections)
