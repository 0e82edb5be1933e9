"""Track what a transform's result depends on, apart from its code and its record.

An export shard's receipt lists these dependencies, and the shard is reused only while they are unchanged.
Python's audit events show which files Python code opens. Compiled code raises no such events, so any file
that a string in the transform's code names also counts as a dependency.
"""

import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

import xxhash
from msgspec import Struct

from packline.storage.base import Entry
from packline.storage.disk import DiskPlace

# Checking more files than this would cost about as much as running the transform.
MOST_FILES = 1000

# These libraries read files without an audit event: in compiled code, from object storage, or in another
# process.
_UNWATCHABLE = {
    *("datasets", "duckdb", "h5py", "lmdb", "polars", "pyarrow"),
    *("cv2", "faiss", "fasttext", "kenlm", "onnxruntime", "safetensors", "sentencepiece", "soundfile"),
    *("tensorflow", "tokenizers", "transformers"),
    *("boto3", "fsspec", "gcsfs", "s3fs", "smart_open"),
    "multiprocessing",
}
_SYSTEM_OR_LIBRARY = re.compile(
    rf"/(proc|sys|dev(?!/shm))/|{re.escape(sysconfig.get_path('stdlib'))}(/|$)|.*/(site|dist)-packages(/|$)"
)
_NAME = re.compile(r"(?=.*\w)[^\0\n]{1,255}")
_VARIABLE = re.compile(r"(?!.*(KEY|TOKEN$|SECRET|PASS|CREDENTIAL|AUTH))[A-Z][A-Z0-9_]+")

DependencyKind = Literal["file", "size", "listing", "variable", "names", "place", "unwatchable"]


class Dependency(Struct, frozen=True, array_like=True, gc=False):
    """Something that a transform used, and the state that it was in. The kinds are:

    file, size, listing   a file's content, a file's size, or the names in a folder. `name` is the path
    variable              an environment variable
    names                 all the files that strings in the code name, apart from those listed in
                          `name`, which the transform itself writes
    place                 the transform's folder, and also the working folder if `name` is not empty
    unwatchable           something that can't be tracked, so the shard is never reused. `name` says why
    """

    kind: DependencyKind
    name: str
    state: str


class Tracker:
    """Collects one transform's dependencies in this process, for one run.

    The list only grows, since a transform may cache what it read for one shard and use it for later shards.
    """

    def __init__(
        self, role: str, root: str, files: Iterable[str], strings: set[str], imports: set[str]
    ) -> None:
        self._user = f"the {role}"  # a user's filter is tracked just as a transform is
        self._root, self._files = root, {f"{root}/{file}" for file in files}
        self._strings = sorted(each for each in strings if _NAME.fullmatch(each))
        # The paths of the transform's top-level modules and packages.
        self.own_paths = tuple({f"{root}/{file.partition('/')[0]}" for file in files})
        self._state = cache(self._read_state)
        self._found: dict[tuple[DependencyKind, str], str] = {}
        self._created: set[str] = set()  # the paths of the files that the transform made
        self._written_names: set[str] = set()
        for library in sorted(imports & _UNWATCHABLE):
            self._add("unwatchable", f"{self._user} imports {library}, which can read files unseen")
        if "sqlite3" in imports and any(re.search(r"(?i)\battach\s", each) for each in strings):
            self._add("unwatchable", f"{self._user} attaches a SQLite database")
        for name in filter(_VARIABLE.fullmatch, self._strings if "os" in imports else []):
            self._add("variable", name)
        self._named_files = _named_files(self._strings, self._files)

    def dependencies(self) -> tuple[Dependency, ...]:
        if len(self._found) > MOST_FILES:
            return (Dependency("unwatchable", f"{self._user} opens over {MOST_FILES:,} files", ""),)
        # The code also names files that the transform writes, such as a log. Those files are not inputs.
        written = "/".join(sorted(self._written_names.intersection(map(os.path.basename, self._strings))))
        found = dict(self._found)
        found["names", written] = self._state("names", written)
        return tuple(
            Dependency(kind, name.encode(errors="replace").decode(), state)
            for (kind, name), state in sorted(found.items())
        )

    def why_stale(self, dependencies: Iterable[Dependency]) -> str:
        """Why a shard with these dependencies can't be reused, or an empty string if it can."""
        for each in dependencies:
            if each.kind == "unwatchable":
                return each.name
            if self._state(each.kind, each.name) != each.state:
                return {
                    "names": f"a file that {self._user} names changed",
                    "place": f"{self._user} opens files, and now runs in another folder",
                    "variable": f"${each.name}, which {self._user} reads, changed",
                }.get(each.kind, f"{os.path.basename(each.name)}, which {self._user} reads, changed")
        return ""

    @contextmanager
    def tracking(self) -> Iterator[None]:
        _add_audit_hook()
        _active.append(self)
        # `os.stat` and `os.access` raise no audit event, and every way to ask whether a file exists calls one
        # of them. So both are wrapped.
        plain = os.stat, os.access
        os.stat, os.access = _audited(os.stat), _audited(os.access)
        try:
            yield
        finally:
            os.stat, os.access = plain
            _active.remove(self)

    def _add(self, kind: DependencyKind, name: str) -> None:
        if len(self._found) <= MOST_FILES:
            self._found[kind, name] = self._state(kind, name)

    def _add_path(self, kind: DependencyKind, path: str) -> None:
        whole = os.path.abspath(path)
        if path in self._files or whole in self._created or _is_in_library(whole):
            return
        self._add(kind, path)
        if os.path.isabs(path):  # the path may have been built from `__file__` or the working folder
            self._add("place", "working folder" if whole.startswith(os.getcwd()) else "")

    def _opened(self, path: str, _mode: str, flags: int) -> None:
        if flags & (os.O_TRUNC | os.O_EXCL):  # the transform creates this file, so it is not an input
            self._created.add(os.path.abspath(path))
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._written_names.add(os.path.basename(path))
            return
        with suppress(ValueError):
            path = source_from_cache(path) if path.endswith(".pyc") else path
        self._add_path("file", path)

    def _checked_existence(self, path: str) -> None:
        self._add_path("size", path)

    def _started_program(self, *_: object) -> None:
        self._add("unwatchable", f"{self._user} starts a program, which can read files unseen")

    def _listed(self, path: str) -> None:
        self._add_path("listing", path)

    def _connected(self, database: str) -> None:
        path = unquote(urlsplit(database).path) if database.startswith("file:") else database
        for each in (path, f"{path}-wal"):
            self._add_path("file", each)

    def _read_state(self, kind: DependencyKind, name: str) -> str:
        match kind:
            case "file":
                return _content(name)
            case "size":
                return _size(name)
            case "listing":
                return _digest(_listing(name))
            case "variable":
                value = os.environ.get(name)
                return _digest((value, value and _content(value)))
            case "names":
                skipped = name.split("/")
                return _digest([each for each in self._named_files if each[0] not in skipped])
            case "place":
                return _digest((self._root, name and os.getcwd()))
        return ""


def _named_files(strings: list[str], modules: set[str]) -> list[tuple[str, str]]:
    """The name and content hash of each file that the strings name, alone or joined into a path.

    For example, "data" and "words.txt" find data/words.txt. A path may start from a module's folder, from the
    folder above that, or from the working folder.
    """
    beside = {Path(module).parent for module in modules}
    folders = [*beside, *(each.parent for each in beside), Path.cwd()]
    seen = set(map(os.path.realpath, modules))
    found = []
    for folder in folders:  # the loop appends the subfolders that it finds
        for string in strings:
            for path in filter(
                os.path.exists, (folder / os.path.expanduser(string), folder / string.lstrip("/"))
            ):
                if (real := os.path.realpath(path)) in seen or _SYSTEM_OR_LIBRARY.match(f"{real}/"):
                    continue
                seen.add(real)
                if not os.path.isdir(real):
                    found.append((path.name, _content(real)))
                    continue
                folders.append(Path(real))
                # A bare word, such as "data", is more likely a record's key than a folder to read.
                if ("." in string or "/" in string) and (files := _files_under(real)):
                    found.append((path.name, _digest(files)))
    return sorted(found)


def _files_under(folder: str) -> list[Entry]:
    """The files under a folder, or an empty list if there are more than `MOST_FILES`.

    A string that names so large a folder, such as "/home", is probably just text and not a path to read.
    """
    with suppress(OSError):
        if len(files := sorted(islice(DiskPlace(folder).walk(), MOST_FILES + 1))) <= MOST_FILES:
            return files
    return []


_active: list[Tracker] = []

_EVENTS: dict[str, Callable[..., None]] = {
    "open": Tracker._opened,
    "os.listdir": Tracker._listed,
    "os.scandir": Tracker._listed,
    "sqlite3.connect": Tracker._connected,
    "packline.stat": Tracker._checked_existence,
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.posix_spawn"], Tracker._started_program),
}


@cache
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)  # an audit hook can't be removed, so it is added only once


def _audited(function: Callable[..., Any]) -> Any:
    def call(path: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(path, str | bytes | os.PathLike):
            _notice("packline.stat", (path,), sys._getframe().f_back)
        return function(path, *args, **kwargs)

    return call


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _active and event in _EVENTS:
        _notice(event, arguments, sys._getframe().f_back)


def _notice(event: str, arguments: tuple[Any, ...], caller: FrameType | None) -> None:
    path = "." if arguments[0] is None else arguments[0]
    if not isinstance(path, int) and _comes_from_transform(caller):
        for tracker in _active:
            _EVENTS[event](tracker, os.fsdecode(path), *arguments[1:])


def _comes_from_transform(frame: FrameType | None) -> bool:
    """Whether the transform caused an event, judging by the call stack.

    If the stack has no packline code, the thread is taken to be one that the transform started.
    """
    while frame:
        code = frame.f_code
        # Ignore imports: Python lists the folders on its path, and a library may read files as it loads.
        if code.co_name == "_fill_cache" or (code.co_name == "<module>" and _is_in_library(code.co_filename)):
            return False
        if (module := frame.f_globals.get("__name__", "")).startswith("packline."):
            return bool(module == "packline.sources.transform")
        frame = frame.f_back
    return True


def _is_in_library(path: str) -> bool:
    """Whether a path belongs to the system or to an installed library.

    The transform's own package never counts as a library, even if it is installed in site-packages.
    """
    return bool(_SYSTEM_OR_LIBRARY.match(path)) and not any(
        path.startswith(each.own_paths) for each in _active
    )


def _content(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):  # skip a pipe, because reading would empty it
            with open(path, "rb") as file:
                return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    return "absent"


def _size(path: str) -> str:
    return str(os.path.getsize(path)) if os.path.isfile(path) else str(os.path.isdir(path))


def _listing(path: str) -> list[str] | None:
    with suppress(OSError, ValueError):
        return sorted(os.listdir(path))
    return None


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
