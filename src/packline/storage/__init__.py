"""Files and folders, on a disk or in object storage, behind one small interface."""

import os
import re
from urllib.parse import unquote, urlsplit

from packline.errors import RecipeError
from packline.storage.base import FileState, Place
from packline.storage.disk import DiskPlace
from packline.storage.remote.azure import AzurePlace
from packline.storage.remote.gcs import GooglePlace
from packline.storage.remote.hub import HubPlace, checked_hub_uri
from packline.storage.remote.s3 import S3Place

__all__ = ["FileState", "Place", "checked_location", "place_of"]

_AZURE = ("az", "abfs", "abfss", "wasb", "wasbs")
_PLACES: dict[str, type[Place]] = {"s3": S3Place, "gs": GooglePlace, "hf": HubPlace}
_PLACES |= dict.fromkeys(_AZURE, AzurePlace)
_ALIASES = {"s3a": "s3", "gcs": "gs"}
# Only Azure's own hosts, since the credentials are sent there.
_CONTAINER = (
    r"[a-z0-9$-]+(@[a-z0-9]+\.(dfs|blob)\.core\.(windows\.net|chinacloudapi\.cn|usgovcloudapi\.net))?"
)


def place_of(location: str | os.PathLike[str], folder: str | os.PathLike[str] = ".") -> Place:
    """Return the `Place` for a URI or a path. A relative path starts at `folder`."""
    try:
        location = checked_location(os.fspath(location))
    except ValueError as error:
        raise RecipeError(f"{error}.") from None
    scheme, is_uri, _ = location.partition("://")
    if is_uri and scheme in _PLACES:
        return _PLACES[scheme](location.rstrip("/"))
    return DiskPlace(os.path.abspath(os.path.join(folder, os.path.expanduser(location))))


def checked_location(location: str) -> str:
    """Check a location, and return it as a path or a URI.

    The `ValueError` for a bad location never quotes the location, which may contain a secret.
    """
    if "\0" in location:
        raise ValueError("a path can't hold a NUL character")
    if location.startswith("file:///"):
        return unquote(urlsplit(location).path)
    uri = re.match(r"(\w+)://([^/]*)(.*)", location, re.DOTALL)
    if uri is None:
        return location
    scheme, bucket, key = uri.groups()
    scheme = _ALIASES.get(scheme.lower(), scheme.lower())
    if scheme not in _PLACES:
        raise ValueError(
            f"{scheme}:// locations are not supported. Give s3://, gs://, az://, abfss://, hf://, or a local "
            "or mounted path"
        )
    has_query = re.search(r"\?\w[\w-]*=", key)
    if scheme == "hf":
        return checked_hub_uri("" if has_query else f"hf://{bucket}{key}")
    if has_query or not re.fullmatch(_CONTAINER if scheme in _AZURE else r"[\w.-]+", bucket):
        form = (
            f"CONTAINER/KEY, or {scheme}://CONTAINER@ACCOUNT.dfs.core.windows.net"
            if scheme in _AZURE
            else "BUCKET"
        )
        raise ValueError(
            f"expected {scheme}://{form}/KEY. Credentials and endpoints go in environment variables or files"
        )
    return f"{scheme}://{bucket}{key}"
