"""A user's transform or filter, carried as source code so that it is in the keys and reaches workers."""

import ast
import importlib
import importlib.util
import secrets
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self, TypeVar

from msgspec import Struct, structs

from packline.errors import Problem, RecipeError, Rejected
from packline.model.conventions.keys import Record, keys_of
from packline.model.reasons import TRANSFORM_FAILED
from packline.sources.transform_dependencies import Tracker

MOST_RECORDS = 100_000  # that a transform may make of one

Function = Callable[[Record], list[Record]]


class Transform(Struct, frozen=True):
    role: ClassVar[str] = "transform"  # what messages call it

    module: str
    function: str
    code: dict[str, str]  # by path below `root`: the source of the module and of the local modules it imports
    # `root` and `run` are not in any cache key. `run` is new for each run, so workers import the code afresh.
    root: str = ""  # for `__file__`
    run: str = ""

    @property
    def name(self) -> str:
        return f"{self.module}:{self.function}"

    def portable(self) -> Self:
        """The code without its folder and run id, so that it can be part of a key."""
        return structs.replace(self, root="", run="")


class FilterFunction(Transform, frozen=True):
    role: ClassVar[str] = "filter"


T = TypeVar("T", bound=Transform)


def read_function(kind: type[T], name: str, folder: Path) -> T:
    """Load `module:function` or `file.py:function`. A module is looked for in `folder` first."""
    module, _, function = name.rpartition(":")
    if module.endswith(".py"):
        path = folder / Path(module).expanduser()
        folder, module = path.parent, path.stem
    root = folder if _file_of(folder, module) or name.count(".py:") else _installed_root(module)
    if root is None or _file_of(root, module) is None:
        raise RecipeError(f"there is no module {module} in {folder} or on Python's path. Check its name.")
    # Following an installed module's imports would take in whole libraries.
    is_installed = str(root) in sysconfig.get_paths().values() or root.name.endswith("-packages")
    code: dict[str, str] = {}
    waiting = [module]
    while waiting:
        each = waiting.pop()
        top = each.partition(".")[0]
        is_own = top == module.partition(".")[0] or not (
            is_installed or top in (*sys.stdlib_module_names, "packline")
        )
        if is_own and (file := _file_of(root, each)) and file not in code:
            code[file], imported = _read_module(root / file, each)
            waiting += imported
        waiting += [each.rpartition(".")[0]] if "." in each else []
    transform = kind(module, function, code, str(root), secrets.token_hex(8))
    with _imported(transform):
        return transform


def _file_of(root: Path, module: str) -> str | None:
    files = (module.replace(".", "/") + ending for ending in ("/__init__.py", ".py"))
    return next((file for file in files if module and (root / file).is_file()), None)


def _installed_root(module: str) -> Path | None:
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(module.partition(".")[0]):
            return next(
                (Path(each).parent for each in spec.submodule_search_locations or [spec.origin or ""]), None
            )
    return None


def _read_module(path: Path, module: str) -> tuple[str, list[str]]:
    """Return the module's source code, and the names of the modules that it may import."""
    try:
        code = importlib.util.decode_source(path.read_bytes())
        tree = ast.parse(code)
    except (SyntaxError, ValueError) as error:
        line, problem = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise RecipeError(
            Problem(f"not valid Python ({problem}).", "Fix it.", file=str(path), line=line or 1)
        ) from None
    return code, _imports(tree, module.split(".") + [""] * (path.name == "__init__.py"))


def _imports(tree: ast.Module, package: list[str]) -> list[str]:
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = [*package[: -node.level or 0], *filter(None, [node.module])]
            imported += [".".join([*start, alias.name]) for alias in node.names]
    return imported


_trackers: dict[str, Tracker] = {}
_MOST_TRACKERS = 100  # Spark's workers may outlive many runs


def tracker_of(transform: Transform) -> Tracker:
    if (tracker := _trackers.get(transform.run)) is None:
        trees = [ast.parse(code) for code in transform.code.values()]
        constants = [
            node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)
        ]
        strings = {each for each in constants if isinstance(each, str)}
        imports = {name.partition(".")[0] for tree in trees for name in _imports(tree, [])}
        tracker = Tracker(transform.role, transform.root, list(transform.code), strings, imports)
        _trackers[transform.run] = tracker
        for old in list(_trackers)[:-_MOST_TRACKERS]:
            del _trackers[old]
    return tracker


class _Importer(SourceLoader):
    """Imports the transform's modules from the stored source code, even if the files have since changed."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        self.modules: dict[str, ModuleType] = {}
        self.files: dict[str, str] = {}
        for file in transform.code:
            parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
            for count in range(1, len(parts)):  # a package needs no __init__.py
                self.files.setdefault(".".join(parts[:count]), "/".join([*parts[:count], "__init__.py"]))
            self.files[".".join(parts)] = file

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in self.files else None

    def get_filename(self, name: str) -> str:
        return f"{self.transform.root}/{self.files[name]}"

    def get_data(self, path: str) -> bytes:
        return self.transform.code.get(path.removeprefix(f"{self.transform.root}/"), "").encode()

    def source_to_code(self, data: Any, path: Any = "", **_: Any) -> Any:  # type: ignore[override]
        return compile(data.decode(), path, "exec", dont_inherit=True)  # always UTF-8, whatever it declares


# This process's latest importers, by function, so that modules run only once. They may load a model.
_importers: dict[str, _Importer] = {}
_MOST_IMPORTERS = 8


@contextmanager
def loaded(transform: Transform) -> Iterator[Function]:
    with _imported(transform) as function:
        yield _guarded(function, transform)


def call_filter(
    code: FilterFunction, examples: list[Any], check: Callable[[Any, int], list[bool]]
) -> list[bool]:
    """Call a user's filter. `check` gets its result, which may be a generator, and the number of examples."""
    with _imported(code) as function:
        try:
            count = len(examples)  # the function may change the list
            return check(function(examples), count)
        except (Exception, SystemExit) as error:
            problem = f"The filter {code.name} failed: {_described(error, code)}."
            raise RecipeError(Problem(problem, "Fix it.")) from None


@contextmanager
def _imported(transform: Transform) -> Iterator[Callable[[Any], Any]]:
    """Yield the user's function. Inside the block, its modules replace any others of the same name."""
    importer = _importers.pop(transform.name, None)
    if importer is None or importer.transform != transform:
        importer = _Importer(transform)
    _importers[transform.name] = importer
    for old in list(_importers)[:-_MOST_IMPORTERS]:
        del _importers[old]
    others = {name: sys.modules.pop(name) for name in importer.files if name in sys.modules}
    sys.modules.update(importer.modules)
    sys.meta_path.insert(0, importer)
    try:
        with tracker_of(transform).tracking():
            yield _function(transform)
    finally:
        sys.meta_path.remove(importer)
        importer.modules = {name: sys.modules.pop(name) for name in importer.files if name in sys.modules}
        sys.modules.update(others)


def _function(transform: Transform) -> Callable[[Any], Any]:
    try:
        function = getattr(importlib.import_module(transform.module), transform.function, None)
    except (Exception, SystemExit) as error:
        raise RecipeError(
            f"Importing {transform.module} raised {_described(error, transform)}. Fix it."
        ) from None
    if not callable(function):
        raise RecipeError(f"{transform.module} has no function {transform.function}. Check its name.")
    return function  # type: ignore[no-any-return]


def _guarded(function: Callable[[Record], Any], transform: Transform) -> Function:
    def call(record: Record) -> list[Record]:
        try:
            result = function(record)
            several = isinstance(result, list | tuple | Iterator)
            results = [_plain(each) for each in (islice(result, MOST_RECORDS + 1) if several else [result])]
        except (OSError, MemoryError, ImportError) as error:  # the machine's fault, so not a reject
            raise RecipeError(f"The transform raised {_described(error, transform)}. Fix it.") from None
        except (Exception, SystemExit) as error:
            given = f", on a record with {keys_of(record)}" if isinstance(error, KeyError) else ""
            raise _failed(f"raised {_described(error, transform)}{given}") from None
        if len(results) > MOST_RECORDS:
            raise _failed(f"gave over {MOST_RECORDS:,} records for one")
        for each in results:
            if each is not None and type(each) is not dict:
                raise _failed(f"gave a {type(each).__name__}, not a dict or None")
        return [each for each in results if each is not None]

    return call


def _plain(value: Any) -> Any:
    """Convert a transform's result to the types that JSON parsing gives."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str):
        return "".join(value)
    if hasattr(value, "tolist"):  # a NumPy array or scalar
        return _plain(value.tolist())
    raise TypeError(f"its result holds a {type(value).__name__}, which JSON can't")


def _described(error: BaseException, transform: Transform) -> str:
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    places = [
        f" at {file}, line {line}"
        for path, line in frames
        if (file := path.removeprefix(f"{transform.root}/")) in transform.code
    ]
    return f"{type(error).__name__} ({error!s:.200}){''.join(places[-1:])}"


def _failed(what: str) -> Rejected:
    return Rejected(
        TRANSFORM_FAILED, f"The transform {what}.", "Fix it, or return None to leave the record out."
    )
