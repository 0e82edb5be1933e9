"""Find the file that a record names as an image. Data may name files only in certain folders."""

import posixpath
import re
from dataclasses import dataclass
from functools import cached_property

from packline.errors import TO_THE_SOURCE, RecipeError, Rejected, of_source
from packline.model.reasons import BAD_IMAGE
from packline.model.values.yaml_text import as_yaml
from packline.storage import Place, place_of

_WEB = re.compile(r"(http|ftp)s?://", re.IGNORECASE)
_URI = re.compile(r"\w+://")


def shown_source(source: str) -> str:
    """A path or an address for a message, without the parts of an address that may hold a secret."""
    if _URI.match(source):
        source = re.sub(r"(?<=://)[^/]*@|[?#;].*", "", source, flags=re.DOTALL)
    return f"{source!r:.200}"


@dataclass(frozen=True)
class ImageFolders:
    start: Place  # where a relative path starts
    allowed: tuple[Place, ...]

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(f"{str(_resolved(folder)).rstrip('/')}/" for folder in self.allowed)

    def find(self, source: str) -> Place:
        """Raises `Rejected` for a place that is not allowed, without looking whether a file is there."""
        what = f"The image {shown_source(source)}"
        if _WEB.match(source):
            problem = f"{what} is on the web, and packline fetches nothing from there."
            raise Rejected(BAD_IMAGE, problem, "Download it, and give its path.")
        path = source.replace("\\", "/")  # as Windows writes paths
        is_relative = not (_URI.match(path) or path.startswith("/") or "\0" in path)
        try:
            place = _resolved(self.start / path if is_relative else place_of(path))
        except RecipeError:
            raise Rejected(BAD_IMAGE, f"{what} has no path that packline reads.", "Correct it.") from None
        if not str(place).startswith(self._prefixes):
            line = of_source("allowed_folders", as_yaml([str(place.parent)]))
            remedy = ("If the data may name files there, add ", line, TO_THE_SOURCE, ".")
            raise Rejected(BAD_IMAGE, f"{what} is outside the source's folder.", remedy)
        return place


def _resolved(place: Place) -> Place:
    """The place without links, `.` or `..`."""
    if bucket := re.match(r"\w+://[^/]*", str(place)):
        return type(place)(
            bucket[0] + posixpath.normpath("/" + str(place)[bucket.end() :].lstrip("/")).rstrip("/")
        )
    return place.real()
