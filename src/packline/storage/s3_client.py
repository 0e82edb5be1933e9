"""Send requests to S3 with boto3. Retry temporary failures, and give other errors a message with a remedy."""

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

# The longest pause before each of our retries. Within each retry, botocore makes three tries of its own.
# Raising botocore's number would not do: its tries don't cover a download's body, and all threads share one
# retry quota, which a second of throttling uses up.
PAUSE_SECONDS = (0.1, 0.5, 1, 2, 4, 8)

# Amazon's error codes. The temporary errors listed here have an HTTP status that usually means a bad request.
_TEMPORARY = {"BadDigest", "IncompleteBody", "NoSuchUpload", "OperationAborted", "RequestTimeout"}
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}

_connecting = threading.Lock()
_given_settings: ContextVar[frozenset[tuple[str, str]]] = ContextVar("s3 settings", default=frozenset())


class Outdated(Exception):
    """The object has changed, so the condition of a conditional request failed."""


class Interrupted(TransientError):
    """The network or the server failed, so the same request may succeed in a moment."""


class Expired(TransientError):
    """The credentials have expired. Each try of an Airflow task reads them again, so a retry may succeed."""


class Unsupported(PacklineError):
    """The server does not support this request."""


def send(place: Place, request: Callable[[Any], R], progress: Callable[[], int] = lambda: 0) -> R:
    """Call `request` with boto3's client, and retry temporary failures.

    The count of failures starts again whenever the value of `progress()` has grown.
    """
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
    """Pass these arguments to boto3 inside the block.

    This is for a web server, whose requests can't each have their own environment variables.
    """
    outer = _given_settings.set(frozenset(settings.items()))
    try:
        yield
    finally:
        _given_settings.reset(outer)


@contextmanager
def _client(place: Place) -> Iterator[Any]:
    """Give boto3's client, and turn its errors into packline's.

    The server's own message is left out, since it may quote a credential.
    """
    try:
        from botocore import exceptions
        from botocore.parsers import ResponseParserError
        from urllib3.exceptions import HTTPError  # botocore doesn't wrap a TLS error during a download
    except ImportError:
        raise RecipeError(f"{place} needs boto3. Install packline with its `s3` extra.") from None
    cut_off = (exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError, ResponseParserError)
    logged_out = (exceptions.SSOError, exceptions.TokenRetrievalError, getattr(exceptions, "LoginError", ()))
    try:
        variables = frozenset(each for each in os.environ.items() if each[0].startswith("AWS_"))
        with _connecting:
            client = _connect(_given_settings.get(), variables)
        yield client
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise _error_for(place, status, error.response.get("Error", {}).get("Code") or str(status)) from None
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


def _error_for(place: Place, status: int, code: str) -> Exception:
    """Return the exception to raise for an error reply from S3.

    The code is checked before the status, since an expired token has status 400, and an archived object 403.
    """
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
    if code in _TEMPORARY or status in (408, 429) or (status >= 500 and status != 501):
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
    """Create the process's client. It is cached until the settings or the AWS variables change."""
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
    """Drop the client in a forked child, such as a loader's worker, so it won't use its parent's sockets."""
    global _connecting
    _connecting = threading.Lock()
    _connect.cache_clear()


os.register_at_fork(after_in_child=_forget_connections)
