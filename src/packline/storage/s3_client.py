"""Send requests to S3 with boto3: try again those that may pass, and give the rest their remedy."""

import errno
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
from packline.storage.base import Place, R

log = logging.getLogger("packline")

REQUESTS_AT_ONCE = 32

# The longest waits between rounds of botocore's own three tries. More of those would not do: they don't cover
# a download's body, and they draw on one allowance for all threads, which a second of throttling uses up.
PAUSE_SECONDS = (0.1, 0.5, 1, 2, 4, 8)

# Amazon's error codes. Those in the first set come with a status that otherwise blames the request.
_PASSING = {"BadDigest", "IncompleteBody", "NoSuchUpload", "OperationAborted", "RequestTimeout"}
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}

_connecting = threading.Lock()
_given: ContextVar[frozenset[tuple[str, str]]] = ContextVar("s3 settings", default=frozenset())


class Outdated(Exception):
    """The object is no longer the one that a conditional request named."""


class Interrupted(TransientError):
    """The network or the server failed, so the same request may pass in a moment."""


class Expired(TransientError):
    """The credentials have run out. Each try of an Airflow task reads them anew, so a retry may pass."""


class Unsupported(PacklineError):
    """The server does not take such a request."""


def send(place: Place, request: Callable[[Any], R], progress: Callable[[], int] = lambda: 0) -> R:
    """Call `request` with boto3's client, again if need be. Failures count from when `progress` last grew."""
    failures = furthest = 0
    reconnected = False
    while True:
        try:
            with _client(place) as s3:
                return request(s3)
        except Expired:
            _connect.cache_clear()  # boto3 reads a credentials file only once, and it may have been renewed
            if reconnected:
                raise
            reconnected = True
        except Interrupted:
            if progress() > furthest:
                failures, furthest = 0, progress()
            if failures == len(PAUSE_SECONDS):
                raise
            if failures == len(PAUSE_SECONDS) // 2:
                log.info(f"{place}: requests keep failing. Trying again.")
            time.sleep(PAUSE_SECONDS[failures] * random.uniform(0.5, 1))
            failures += 1


@contextmanager
def connected_with(settings: Mapping[str, str]) -> Iterator[None]:
    """In this block boto3 gets these arguments. It is for a server, whose requests share one environment."""
    outer = _given.set(frozenset(settings.items()))
    try:
        yield
    finally:
        _given.reset(outer)


@contextmanager
def _client(place: Place) -> Iterator[Any]:
    """Gives boto3's client, and turns its errors into ours. A server's own words may quote a credential."""
    try:
        from botocore import exceptions
        from botocore.parsers import ResponseParserError
        from urllib3.exceptions import HTTPError  # botocore lets a TLS error in a download pass as it is
    except ImportError:
        raise RecipeError(f"{place} needs boto3. Install packline with its `s3` extra.") from None
    cut_off = (exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError, ResponseParserError)
    logged_out = (exceptions.SSOError, exceptions.TokenRetrievalError, getattr(exceptions, "LoginError", ()))
    try:
        variables = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
        with _connecting:
            client = _connect(_given.get(), variables)
        yield client
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise _meaning(place, status, error.response.get("Error", {}).get("Code") or str(status)) from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError, exceptions.ProfileNotFound):
        raise RecipeError(
            f"{place}: no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "AWS_PROFILE."
        ) from None
    except exceptions.CredentialRetrievalError:
        raise TransientError(
            f"{place}: the AWS credentials could not be fetched. Check the profile's credential_process, or "
            "the machine's role."
        ) from None
    except (exceptions.BotoCoreError, *cut_off) as error:
        if isinstance(error, logged_out):
            raise _expired(place) from None
        kind = Interrupted if isinstance(error, (exceptions.ConnectionError, *cut_off)) else TransientError
        raise kind(
            f"{place}: the request failed ({type(error).__name__}). Check the network and AWS_ENDPOINT_URL."
        ) from None
    except RuntimeError as error:
        if "credentials are still expired" in str(error):  # botocore has no class for this
            raise _expired(place) from None
        raise


def _meaning(place: Place, status: int, code: str) -> Exception:
    """The code comes first, since an expired token has the status 400, and an archived object 403."""
    if code in _EXPIRED:
        return _expired(place)
    if code == "InvalidObjectState":
        return PacklineError(
            f"{place} is archived, as in S3 Glacier, and can't be read. Restore it with `aws s3api "
            "restore-object`, and run again once that has finished, which can take hours."
        )
    if code == "NoSuchBucket":
        return RecipeError(f"{place}: the bucket does not exist. Check its name, or create it.")
    if code == "RequestTimeTooSkewed":
        return PacklineError(f"{place}: this machine's clock is too far from the server's. Set the clock.")
    if code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
        return Interrupted(f"{place}: the server kept answering {code}. Check its load, and run again.")
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object", str(place))
    if status == 412 or code == "ConditionalRequestConflict":
        return Outdated()
    if status == 416:
        return EOFError()
    if status in (401, 403) or code == "InvalidToken":
        return PacklineError(
            f"{place}: access was refused ({code}). Check the AWS credentials, and that they may list "
            "the bucket, read it and, for a store or an output, write to it."
        )
    return Unsupported(
        f"{place}: the server refused the request ({code}). Check the name, AWS_DEFAULT_REGION and "
        "AWS_ENDPOINT_URL."
    )


def _expired(place: Place) -> Expired:
    return Expired(
        f"{place}: the AWS credentials have expired. Renew them, as with `aws sso login` or a new "
        "AWS_SESSION_TOKEN, and run again. For a long job, use a role or a profile that renews itself."
    )


@lru_cache(maxsize=1)
def _connect(given: frozenset[tuple[str, str]], variables: frozenset[tuple[str, str]]) -> Any:
    """One client for the process, until its settings change."""
    import boto3
    from botocore.config import Config

    config = Config(retries={"mode": "standard"}, connect_timeout=10, max_pool_connections=REQUESTS_AT_ONCE)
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
