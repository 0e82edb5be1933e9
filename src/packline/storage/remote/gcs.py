"""Google Cloud Storage. An object's tag is its generation."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packline.errors import RecipeError
from packline.storage.base import Entry
from packline.storage.remote.bucket import (
    CHUNK_BYTES,
    PAGE_KEYS,
    REQUESTS_AT_ONCE,
    Download,
    Expired,
    Head,
    Interrupted,
    NoCredentials,
    Page,
    Refused,
    WritableBucket,
    error_for,
    first_and_size,
    no_bucket,
    range_header,
    request_failed,
)
from packline.storage.remote.place import WritablePlace

# A credentials file's content, in base64. Spark hides a setting with SECRET in its name.
KEY_VARIABLE = "PACKLINE_GOOGLE_SECRET"
ROLE_VARIABLE = "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT"  # gcloud's own
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_UPLOAD_BYTES = 1 << 25  # in one request. The library holds them in memory, and its default is 100 MB.
_SECONDS = (10, 60)  # to connect, and between two parts of a reply
_ONCE: dict[str, Any] = {"retry": None, "timeout": _SECONDS}


class GoogleBucket(WritableBucket):
    variables = ("GOOGLE_", "CLOUDSDK_", "STORAGE_EMULATOR_HOST", KEY_VARIABLE)
    extra = "gcs"

    def __init__(self, root: str, variables: Mapping[str, str], signed: bool) -> None:
        from google.auth.credentials import AnonymousCredentials
        from google.auth.transport.requests import AuthorizedSession
        from google.cloud.storage import Client
        from requests.adapters import HTTPAdapter

        credentials = _credentials(variables) if signed else None
        if credentials is None:  # with anonymous credentials, the session would try to renew them
            from requests import Session

            self._http = Session()
        else:
            self._http = AuthorizedSession(credentials)
        for scheme in ("http://", "https://"):
            self._http.mount(scheme, HTTPAdapter(pool_maxsize=REQUESTS_AT_ONCE))
        options = {"api_endpoint": variables.get("STORAGE_EMULATOR_HOST")}
        client = Client(None, credentials or AnonymousCredentials(), self._http, client_options=options)
        self._bucket = client.bucket(root.partition("://")[2])
        self._downloads = f"{client.api_endpoint}/download/storage/v1/b/{self._bucket.name}/o/"

    def head(self, key: str) -> Head:
        blob = self._bucket.blob(key)
        blob.reload(**_ONCE)
        writer = (blob.metadata or {}).get("writer", "")
        return Head(blob.size, str(blob.generation), blob.updated.timestamp(), writer)

    def page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        listing = self._bucket.list_blobs(
            prefix=prefix,
            delimiter="/" if shallow else None,
            page_token=token,
            page_size=PAGE_KEYS,
            fields="items(name,size,updated),prefixes,nextPageToken",
            **_ONCE,
        )
        page = next(listing.pages)
        files = [Entry(blob.name, blob.size, blob.updated.timestamp()) for blob in page]
        return Page(files, list(page.prefixes), listing.next_page_token)

    @contextmanager
    def get(self, key: str, start: int, stop: int | None, tag: str) -> Iterator[Download]:
        """The library's own download would give the generation only once all the bytes had arrived."""
        from google.api_core.exceptions import from_http_response

        # Unless gzip is accepted, the server unpacks an object that is marked as gzip, and ignores the range.
        headers = {"Accept-Encoding": "gzip", "Range": range_header(start, stop) or None}
        query = {"alt": "media", "ifGenerationMatch": tag or None}
        url = self._downloads + quote(key, safe="")
        with self._http.get(url, params=query, headers=headers, stream=True, timeout=_SECONDS) as reply:
            if not reply.ok:
                raise from_http_response(reply)
            length = reply.headers.get("X-Goog-Stored-Content-Length") or reply.headers["Content-Length"]
            first, size = first_and_size(reply.headers.get("Content-Range"), int(length))
            chunks = reply.raw.stream(CHUNK_BYTES, decode_content=False)
            generation = reply.headers.get("X-Goog-Generation") or self.head(key).tag  # emulators omit it
            yield Download(generation, first, size, chunks)

    def put(self, key: str, data: bytes, tag: str | None = None, writer: str = "") -> None:
        blob = self._bucket.blob(key)
        blob.metadata = {"writer": writer} if writer else None
        generation = None if tag is None else int(tag or 0)
        blob.upload_from_string(data, "application/octet-stream", if_generation_match=generation, **_ONCE)

    def upload(self, key: str, path: Path) -> None:
        self._bucket.blob(key, chunk_size=_UPLOAD_BYTES).upload_from_filename(str(path), **_ONCE)

    def copy(self, key: str, target: str) -> None:
        source, copy = self._bucket.blob(key), self._bucket.blob(target)
        token = copy.rewrite(source, **_ONCE)[0]
        while token:
            token = copy.rewrite(source, token=token, **_ONCE)[0]

    def delete(self, key: str) -> None:
        self._bucket.delete_blob(key, **_ONCE)

    @staticmethod
    def explain(place: str, error: Exception) -> Exception | None:
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth import exceptions as auth
        from google.cloud.storage.exceptions import DataCorruption
        from requests import RequestException
        from urllib3.exceptions import HTTPError

        if isinstance(error, GoogleAPICallError):
            status = int(error.code or getattr(error.response, "status_code", 500))
            if status == 404 and "bucket does not exist" in str(error):
                return no_bucket(place)
            status = 503 if status == 410 else status  # an upload's session was lost, so it starts again
            return error_for(place, status, str(status), "the Google credentials", "the name")
        if isinstance(error, auth.DefaultCredentialsError):
            return NoCredentials(
                f"{place}: no Google credentials were found. Run `gcloud auth application-default login`, or "
                "set GOOGLE_APPLICATION_CREDENTIALS to a credentials file."
            )
        if isinstance(error, auth.RefreshError) and not error.retryable:
            if "impersonated" in str(error):
                return Refused(
                    f"{place}: the service account could not be impersonated. Check its address, and that "
                    "the credentials have the role Service Account Token Creator on it."
                )
            return Expired(
                f"{place}: the Google credentials have expired or were revoked. Renew them, as with `gcloud "
                "auth application-default login`, and run again."
            )
        temporary = auth.RefreshError, auth.TransportError, DataCorruption
        if isinstance(error, (*temporary, RequestException, HTTPError, HTTPException)):
            return Interrupted(request_failed(place, error, "STORAGE_EMULATOR_HOST"))
        return None


class GooglePlace(WritablePlace):
    bucket = GoogleBucket


def _credentials(variables: Mapping[str, str]) -> Any:
    """Google's Application Default Credentials, or None for an emulator that was given none."""
    import google.auth
    from google.auth import impersonated_credentials
    from google.auth.exceptions import DefaultCredentialsError

    key, file = variables.get(KEY_VARIABLE), variables.get("GOOGLE_APPLICATION_CREDENTIALS")
    if key or file:
        try:
            content = json.loads(base64.b64decode(key) if key else Path(file or "").read_bytes())
            credentials, _ = google.auth.load_credentials_from_dict(content, _SCOPES)
        except (OSError, ValueError, DefaultCredentialsError):
            name = "The connection's key" if key else f"GOOGLE_APPLICATION_CREDENTIALS: {file!s:.200}"
            raise RecipeError(
                f"{name} is not a Google credentials file. Give the JSON file of a key."
            ) from None
    elif variables.get("STORAGE_EMULATOR_HOST"):
        return None
    else:
        credentials, _ = google.auth.default(_SCOPES)
    if chain := variables.get(ROLE_VARIABLE):
        *delegates, account = (each.strip() for each in chain.split(","))
        delegates = [f"projects/-/serviceAccounts/{each}" for each in delegates]
        return impersonated_credentials.Credentials(credentials, account, _SCOPES, delegates)
    return credentials
