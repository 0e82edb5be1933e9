"""Azure Blob Storage, with or without the hierarchical namespace of Data Lake Storage Gen2."""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from packline.errors import PacklineError, RecipeError
from packline.storage.base import Entry
from packline.storage.remote.bucket import (
    ABSENT,
    PAGE_KEYS,
    PIECE_BYTES,
    REQUESTS_AT_ONCE,
    Download,
    Head,
    Interrupted,
    NoCredentials,
    Outdated,
    Page,
    WritableBucket,
    error_for,
    first_and_size,
    no_bucket,
    request_failed,
)
from packline.storage.remote.place import WritablePlace

# A connection string. Spark hides a setting with SECRET in its name.
KEY_VARIABLE = "PACKLINE_AZURE_SECRET"
# The parts of a connection string, each with the variables that the Azure CLI and adlfs read it from.
_PARTS = {
    "accountname": ("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"),
    "accountkey": ("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"),
    "sharedaccesssignature": ("AZURE_STORAGE_SAS_TOKEN",),
    "blobendpoint": ("AZURE_STORAGE_SERVICE_ENDPOINT",),
}
_PRINCIPAL = ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET")
# Another writer's upload to the same name discards our blocks.
_TEMPORARY = {"InvalidBlockList", "InvalidBlobOrBlock", "Md5Mismatch", "PendingCopyOperation"}

# It would print a page about each way in which it looked for credentials, even for a public container.
logging.getLogger("azure.identity").addHandler(logging.NullHandler())


class AzureContainer(WritableBucket):
    variables, extra = ("AZURE_", KEY_VARIABLE), "azure"

    def __init__(self, root: str, variables: Mapping[str, str], signed: bool) -> None:
        from azure.core.pipeline.transport import RequestsTransport
        from azure.storage.blob import ContainerClient, LinearRetry
        from requests import Session
        from requests.adapters import HTTPAdapter

        name, _, host = root.partition("://")[2].partition("@")
        account = _account(root, host, variables)
        session = Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(pool_maxsize=REQUESTS_AT_ONCE))
        self._container = ContainerClient(
            account["blobendpoint"],
            name,
            _credential(root, account, variables) if signed else None,
            transport=RequestsTransport(session=session, connection_timeout=10, read_timeout=60),
            # So that one failed block doesn't restart its file. The default waits 15 seconds.
            retry_policy=LinearRetry(backoff=0, random_jitter_range=0, retry_total=2),
            **dict.fromkeys(["max_single_get_size", "max_single_put_size", "max_block_size"], PIECE_BYTES),
        )

    def head(self, key: str) -> Head:
        blob = self._container.get_blob_client(key).get_blob_properties()
        if _is_folder(blob):
            raise FileNotFoundError(key)
        return Head(blob.size, blob.etag, blob.last_modified.timestamp(), blob.metadata.get("writer", ""))

    def page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        from azure.storage.blob import BlobPrefix

        listing = self._container.walk_blobs if shallow else self._container.list_blobs
        pages = listing(
            name_starts_with=prefix or None, include=["metadata"], results_per_page=PAGE_KEYS
        ).by_page(token)
        found = list(next(pages))
        blobs = [each for each in found if not (isinstance(each, BlobPrefix) or _is_folder(each))]
        return Page(
            [Entry(blob.name, blob.size, blob.last_modified.timestamp()) for blob in blobs],
            [each.name for each in found if isinstance(each, BlobPrefix)],
            pages.continuation_token,
        )

    @contextmanager
    def get(self, key: str, start: int, stop: int | None, tag: str) -> Iterator[Download]:
        offset, length = start if start or stop else None, stop and stop - start
        # A blob that is marked as gzip is read as it is stored, like any other.
        reply = self._container.download_blob(
            key, offset, length, decompress=False, **_condition(tag or None)
        )
        _, size = first_and_size(reply.properties.content_range, 0)
        yield Download(reply.properties.etag, start, size, [reply.read(PIECE_BYTES)])

    def put(self, key: str, data: bytes, tag: str | None = None, writer: str = "") -> None:
        metadata = {"writer": writer} if writer else None
        self._container.upload_blob(key, data, metadata=metadata, overwrite=True, **_condition(tag))

    def upload(self, key: str, path: Path) -> None:
        with path.open("rb") as file:
            self._container.upload_blob(key, file, overwrite=True, max_concurrency=4)

    def copy(self, key: str, target: str) -> None:
        copy = self._container.get_blob_client(target)
        status = copy.start_copy_from_url(self._container.get_blob_client(key).url)["copy_status"]
        while status == "pending":
            time.sleep(0.5)
            status = copy.get_blob_properties().copy.status
        if status != "success":
            raise Interrupted(f"Azure's copy of {key} ended as {status}. Run again.")

    def delete(self, key: str) -> None:
        self._container.delete_blob(key)

    @staticmethod
    def explain(place: str, error: Exception) -> Exception | None:
        from azure.core.exceptions import AzureError, ClientAuthenticationError

        if not isinstance(error, AzureError):
            return None
        status = getattr(error, "status_code", None) or 0
        code = getattr(error, "error_code", None) or str(status)
        code = str(getattr(code, "value", code))
        if isinstance(error, ClientAuthenticationError) and status not in (401, 403):
            return _no_credentials(place)
        if status < 300:
            return Interrupted(request_failed(place, error, "the storage account's name"))
        if code == "ContainerNotFound":
            return no_bucket(place, "container")
        if code in ("BlobArchived", "BlobBeingRehydrated"):
            return PacklineError(
                f"{place} is archived, and can't be read. Restore it with `az storage blob set-tier`, and "
                "run again once that has finished, which can take hours."
            )
        if code == "BlobAlreadyExists":
            return Outdated()
        status = 503 if code in _TEMPORARY else 403 if code == "PublicAccessNotPermitted" else status
        credentials = "that the Azure credentials are right and have not expired"
        return error_for(place, status, code, credentials, "the names of the container and the account")


class AzurePlace(WritablePlace):
    bucket = AzureContainer


def _is_folder(blob: Any) -> bool:
    """Data Lake Storage, and Hadoop, show each folder as an empty blob with this mark."""
    return any(name.lower() == "hdi_isfolder" for name in blob.metadata or {})


def _condition(tag: str | None) -> dict[str, Any]:
    from azure.core import MatchConditions

    if tag == ABSENT:
        return {"match_condition": MatchConditions.IfMissing}
    return {"etag": tag, "match_condition": MatchConditions.IfNotModified} if tag else {}


def _account(root: str, host: str, variables: Mapping[str, str]) -> dict[str, str]:
    """The storage account's name, address and secrets. `host` is its host in the URI, if any."""
    from azure.core.utils import parse_connection_string

    if text := variables.get(KEY_VARIABLE) or variables.get("AZURE_STORAGE_CONNECTION_STRING"):
        try:
            account = dict(parse_connection_string(text.strip()))
        except ValueError:
            raise RecipeError(
                "AZURE_STORAGE_CONNECTION_STRING is not a connection string. Copy it from the account's page."
            ) from None
    else:
        account = {
            part: variables[name] for part in _PARTS for name in _PARTS[part][::-1] if variables.get(name)
        }
    # An emulator's address ends with the account's name.
    if found := re.match(r"\w+://(?:(\w+)\.blob\.|[^/]+/(\w+))", account.get("blobendpoint", "")):
        account.setdefault("accountname", found[1] or found[2])
    if host:
        name, _, suffix = host.split(".", 2)
        if account.get("accountname", name) != name:  # the secrets are for another account
            account = {}
        account |= {"accountname": name, "endpointsuffix": suffix}
    if "accountname" not in account and not (account.get("blobendpoint") and "accountkey" not in account):
        raise RecipeError(
            f"{root} names no storage account. Set AZURE_STORAGE_ACCOUNT, or a connection string's "
            "AccountName, or use abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/KEY."
        )
    suffix = account.get("endpointsuffix", "core.windows.net")
    return {"blobendpoint": f"https://{account.get('accountname')}.blob.{suffix}"} | account


def _credential(root: str, account: Mapping[str, str], variables: Mapping[str, str]) -> Any:
    if key := account.get("accountkey"):
        return {"account_name": account["accountname"], "account_key": key}
    if signature := account.get("sharedaccesssignature"):
        return signature.removeprefix("?")
    if not account["blobendpoint"].startswith("https://"):  # a token is never sent in the clear
        raise _no_credentials(root)
    from azure.identity import ClientSecretCredential, DefaultAzureCredential

    if all(principal := [variables.get(name) for name in _PRINCIPAL]):
        return ClientSecretCredential(*principal)
    return DefaultAzureCredential(managed_identity_client_id=variables.get("AZURE_CLIENT_ID"))


def _no_credentials(place: str) -> NoCredentials:
    return NoCredentials(
        f"{place}: no Azure credentials that work were found. Run `az login`, or set AZURE_STORAGE_KEY, "
        "AZURE_STORAGE_SAS_TOKEN, or a service principal's AZURE_TENANT_ID, AZURE_CLIENT_ID and "
        "AZURE_CLIENT_SECRET."
    )
