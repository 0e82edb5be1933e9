"""Files and folders, on a disk or in object storage, behind one small interface."""

import os
import re
from urllib.parse import unquote, urlsplit

from packline.errors import RecipeError
from packline.storage.base import FileState, Place
from packline.storage.disk import DiskPlace
from packline.storage.s3 import S3Place

__all__ = ["FileState", "Place", "checked_location", "place_of"]


def place_of(location: str | os.PathLike[str], folder: str | os.PathLike[str] = ".") -> Place:
    """Return the `Place` for a URI or a path. A relative path starts at `folder`."""
    try:
        location = checked_location(os.fspath(location))
    except ValueError as error:
        raise RecipeError(f"{error}.") from None
    if location.startswith("s3://"):
        return S3Place(location.rstrip("/"))
    return DiskPlace(os.path.abspath(os.path.join(folder, os.path.expanduser(location))))


def checked_location(location: str) -> str:
    """Check a location, and return it as a path or an `s3://` URI.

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
    if scheme.lower() not in ("s3", "s3a"):
        raise ValueError(f"{scheme}:// locations are not supported. Give s3://, or a local or mounted path")
    if not re.fullmatch(r"[\w.-]+", bucket) or re.search(r"\?\w[\w-]*=", key):
        raise ValueError(
            "expected s3://BUCKET/KEY. Credentials and endpoints go in AWS's environment variables or files"
        )
    return f"s3://{bucket}{key}"
