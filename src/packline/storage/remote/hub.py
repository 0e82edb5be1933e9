"""Repositories on the Hugging Face hub, to read only: hf://datasets/OWNER/NAME@REVISION/PATH."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn, Self
from urllib.parse import quote, unquote

from packline.errors import PacklineError, RecipeError, TransientError
from packline.storage.base import Entry, FileState
from packline.storage.disk import DiskPlace
from packline.storage.remote.bucket import (
    PIECE_BYTES,
    Bucket,
    Download,
    Head,
    Interrupted,
    Page,
    error_for,
    first_and_size,
    range_header,
    request_failed,
)
from packline.storage.remote.place import RemotePlace

# A revision ends at a slash, except in the hub's own references, such as refs/convert/parquet and refs/pr/7.
_URI = re.compile(
    r"(?P<root>hf://(?:(?P<kind>datasets|models|spaces)/|(?!(?:datasets|models|spaces|buckets)/))"
    r"(?P<name>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>refs/(?:convert/\w+|pr/\d+)|[^/]+))?)(?:/(?P<path>.*))?",
    re.DOTALL,
)
_COMMIT = re.compile("[0-9a-f]{40}")
_SECONDS = 60

_commits: ContextVar[dict["Repository", str] | None] = ContextVar("commits", default=None)


class Repository(NamedTuple):
    kind: str
    name: str
    revision: str

    @property
    def arguments(self) -> dict[str, Any]:
        return {"repo_id": self.name, "repo_type": self.kind, "revision": self.revision}


def checked_hub_uri(uri: str) -> str:
    if not (found := _URI.fullmatch(uri)) or {".", ".."} & set((found["path"] or "").split("/")):
        raise ValueError("expected hf://datasets/OWNER/NAME/PATH, or NAME@REVISION. A token goes in HF_TOKEN")
    return uri


def _repository(root: str) -> Repository:
    found = _URI.fullmatch(root)
    assert found
    revision = unquote(found["revision"] or "main")
    revision = "refs/convert/parquet" if revision == "~parquet" else revision  # as DuckDB and Polars write it
    return Repository((found["kind"] or "models").removesuffix("s"), found["name"], revision)


@contextmanager
def same_commits() -> Iterator[None]:
    """Inside the block, pin each branch to one commit, however many sources name it."""
    outer = _commits.set({} if (known := _commits.get()) is None else known)
    try:
        yield
    finally:
        _commits.reset(outer)


class HubRepository(Bucket):
    """A repository at one commit, which is therefore the tag of every file."""

    variables, extra = ("HF_",), ""

    def __init__(self, root: str, variables: Mapping[str, str], signed: bool) -> None:
        from huggingface_hub import HfApi

        self._repository = _repository(root)
        token = variables.get("HF_TOKEN", "").strip()
        if not re.fullmatch("[!-~]*", token):
            raise RecipeError("HF_TOKEN holds a space, or a character that is not ASCII. Paste it again.")
        self._token = (token or None) if signed else False  # None finds a saved token
        self._api = HfApi(variables.get("HF_ENDPOINT"), self._token)
        self.listing = lru_cache(maxsize=256)(self._listing)

    def commit(self) -> str:
        only_commit: Any = ["sha"]  # or the reply would list every file
        return str(
            self._api.repo_info(**self._repository.arguments, expand=only_commit, timeout=_SECONDS).sha
        )

    def _listing(self, folder: str) -> dict[str, FileState | None]:
        """The state of each file in a folder, and None for each folder in it."""
        found: dict[str, FileState | None] = {}
        for each in self._api.list_repo_tree(path_in_repo=folder or None, **self._repository.arguments):
            blob = getattr(each, "blob_id", None)  # Git's hash of the content, or of its LFS pointer
            size = getattr(each, "size", 0)
            found[each.path.rpartition("/")[2]] = blob and FileState(size, f"hf:{blob}", 0, settled=True)
        return found

    def _url(self, key: str) -> str:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(filename=key, endpoint=self._api.endpoint, **self._repository.arguments)

    def head(self, key: str) -> Head:
        # The hub allows several times as many of these requests as of listings.
        found = self._api.get_hf_file_metadata(url=self._url(key), timeout=_SECONDS)
        return Head(found.size or 0, self._repository.revision, 0)

    def page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        page = Page([], [], None)
        for name, state in self.listing(prefix.removesuffix("/")).items():
            if state:
                page.files.append(Entry(prefix + name, state.size, 0))
            elif shallow:
                page.folders.append(f"{prefix}{name}/")
            else:
                page.files.extend(self.page(f"{prefix}{name}/", shallow, None).files)
        return page

    @contextmanager
    def get(self, key: str, start: int, stop: int | None, tag: str) -> Iterator[Download]:
        utils: Any = import_module("huggingface_hub.utils")  # its types differ between releases
        wanted = range_header(start, min(stop or start + PIECE_BYTES, start + PIECE_BYTES))
        headers = utils.build_hf_headers(token=self._token) | {"Range": wanted, "Accept-Encoding": "identity"}
        # The library knows how long a rate limit lasts. Other failures are left to our own retries.
        retries = {"retry_on_exceptions": (), "retry_on_status_codes": 429}
        reply = utils.http_backoff("GET", self._url(key), headers=headers, timeout=_SECONDS, **retries)
        if reply.status_code == 416 and not start:  # an empty file has no first byte
            yield Download(self._repository.revision, 0, 0, [])
            return
        utils.hf_raise_for_status(reply)
        first, size = first_and_size(reply.headers.get("Content-Range"), len(reply.content))
        yield Download(self._repository.revision, first, size, [reply.content])

    def download(self, key: str) -> str:
        return str(self._api.hf_hub_download(filename=key, **self._repository.arguments))

    @staticmethod
    def explain(place: str, error: Exception) -> Exception | None:
        from huggingface_hub import errors

        if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
            error = error.__cause__
        name = _repository(place).name
        if isinstance(error, errors.GatedRepoError):
            return RecipeError(
                f"{place}: {name} is gated. Accept its terms on its page of the Hugging Face hub, and set "
                "HF_TOKEN to a token of that account, on every machine that runs tasks."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return RecipeError(
                f"{place}: {name} has no such commit, branch or tag. Correct the part after @."
            )
        if isinstance(error, errors.OfflineModeIsEnabled):
            return RecipeError(
                f"{place} can't be listed while HF_HUB_OFFLINE is set. Unset it, or read a copy."
            )
        status = getattr(getattr(error, "response", None), "status_code", 0)
        is_absent = isinstance(error, errors.EntryNotFoundError)
        if isinstance(error, errors.HFValidationError) or (status in (401, 403, 404) and not is_absent):
            return RecipeError(
                f"{place}: the Hugging Face hub has no {_repository(place).kind} {name} that you may read. "
                "Check the spelling. For a private one, set HF_TOKEN to a valid token."
            )
        if status >= 400:
            return error_for(place, status, str(status), "HF_TOKEN", "the path and HF_ENDPOINT")
        # The library's errors depend on which HTTP library its release uses.
        is_http = re.match("httpx|httpcore|requests|urllib3", type(error).__module__)
        is_xet = type(error) in (RuntimeError, ConnectionError) or "Xet" in type(error).__name__
        if is_http or is_xet or "Consistency check failed" in str(error):
            return Interrupted(request_failed(place, error, "HF_ENDPOINT"))
        return None


class HubPlace(RemotePlace):
    """A path in a repository. Reading it at a branch first asks the hub for the branch's commit."""

    bucket = HubRepository

    @property
    def root(self) -> str:
        found = _URI.fullmatch(self.location)
        return found["root"] if found else self.location

    @property
    def parent(self) -> Self:
        return super().parent if self.key else self

    @property
    def repository(self) -> Repository:
        return _repository(self.root)

    def _ask(self, request: Callable[[Any], Any]) -> Any:
        return self._client.write(request)  # with the token, if there is one

    def pinned(self) -> Self:
        kind, name, commit = repository = self.repository
        if not _COMMIT.fullmatch(commit):
            known = _commits.get()
            known = {} if known is None else known
            commit = known[repository] = known.get(repository) or self._ask(HubRepository.commit)
        prefix = "" if kind == "model" else f"{kind}s/"
        return type(self)(f"hf://{prefix}{name}@{quote(commit)}/{self.key}".removesuffix("/"))

    def _listing(self) -> dict[str, FileState | None] | None:
        """This folder's listing. The folder above, which is usually listed already, tells if it exists."""
        if self.key and (self.parent._listing() or {}).get(self.name, True) is not None:
            return None
        listing: dict[str, FileState | None] = self._ask(lambda repository: repository.listing(self.key))
        return listing

    def state(self) -> FileState | None:
        return (self.pinned().parent._listing() or {}).get(self.name) if self.key else None

    def size(self) -> int | None:
        return cached.size() if (cached := self._cached()) else self.pinned()._head().size

    def children(self) -> dict[str, bool] | None:
        listing = self.pinned()._listing()
        return None if listing is None else {name: state is None for name, state in listing.items()}

    def walk(self) -> Iterator[Entry]:
        return RemotePlace.walk(self.pinned()) if self.children() else iter(())

    def _cached(self) -> DiskPlace | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(filename=self.key, **self.pinned().repository.arguments)
        return DiskPlace(path) if isinstance(path, str) else None

    def cache(self) -> None:
        if not self._cached():
            with quiet_downloads():
                self.pinned()._ask(lambda repository: repository.download(self.key))

    def open(self) -> BinaryIO:
        return cached.open() if (cached := self._cached()) else RemotePlace.open(self.pinned())

    def _download(self, file: BinaryIO, start: int = 0, stop: int | None = None, required: str = "") -> str:
        if not (cached := self._cached()):
            return RemotePlace._download(self.pinned(), file, start, stop, required)
        file.write(cached.read_range(start, stop or os.path.getsize(cached.path)))
        return required

    @contextmanager
    def on_disk(self, companions: Sequence[str] = ()) -> Iterator[Path]:
        pinned = self.pinned()
        for name in (self.name, *companions):
            (pinned.parent / name).cache()
        if not (cached := pinned._cached()):
            raise TransientError(f"{self} was deleted from the hub's cache while in use. Run again.")
        yield cached.path

    def _read_only(self, *_: object, **__: object) -> NoReturn:
        raise PacklineError(f"{self}: packline only reads from the hub. Give a folder, or object storage.")

    staged = swap = move_to = delete = delete_if_empty = delete_folder = require_swap = _read_only


@contextmanager
def quiet_downloads() -> Iterator[None]:
    """Hide huggingface_hub's progress bars, which would break up packline's own."""
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    was_quiet = are_progress_bars_disabled()
    disable_progress_bars()
    try:
        yield
    finally:
        if not was_quiet:
            enable_progress_bars()
