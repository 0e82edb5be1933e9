"""Find a schema, a filter, a trainer or a format by its name, in packline or in an installed plugin."""

import hashlib
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from msgspec import Struct

from packline.errors import PacklineError, Problem, RecipeError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

T = TypeVar("T")


class Plugin(Struct, frozen=True):
    """One entry point of an installed package."""

    kind: str  # schema, filter, trainer or format
    name: str
    package: str
    version: str
    code: str  # a digest, since an editable install changes its code and keeps its version

    def __str__(self) -> str:
        return f"the {self.kind} {self.name} from the plugin {self.package} {self.version}"


class Registry(Mapping[str, T], Generic[T]):
    """The things of one kind, by name. Built-in names win, so a plugin can't change their meaning."""

    def __init__(
        self, kind: str, base: type, built_in: dict[str, T], guard: Callable[[T, str], T] | None = None
    ) -> None:
        """`guard` gets a plugin's object and its description, and returns the object with checks on it."""
        self._guard = guard
        self.kind, self.built_in = kind, built_in
        self._base, self._loaded = base, dict(built_in)

    def __getitem__(self, name: str) -> T:
        if name not in self._loaded:
            if (entry := _entry_point(self.kind, name)) is None:
                raise KeyError(name)
            made = _load(entry)
            if not isinstance(made, self._base):
                raise RecipeError(
                    f"{_described(entry)} is not a subclass of packline.plugins.{self._base.__name__}."
                )
            plugged_in = cast(T, made)
            self._loaded[name] = self._guard(plugged_in, _described(entry)) if self._guard else plugged_in
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or any(entry.name == name for entry in _entry_points(self.kind))

    def __iter__(self) -> Iterator[str]:
        plugged_in = sorted(entry.name for entry in _entry_points(self.kind))
        return iter(dict.fromkeys([*self.built_in, *plugged_in]))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def plugin(self, name: str | None) -> Plugin | None:
        """The plugin that provides this name, or None for one of packline's own."""
        return None if name is None or name in self.built_in else installed_plugin(self.kind, name)


@cache
def installed_plugin(kind: str, name: str) -> Plugin | None:
    if (entry := _entry_point(kind, name)) is None or entry.dist is None:
        return None
    _load(entry)
    return Plugin(kind, name, entry.dist.name, entry.dist.version, code_digest(entry.module))


def require_plugins(plugins: Iterable[Plugin], machine: str) -> None:
    """Check that this process has exactly the same plugins that the run started with."""
    for plugin in plugins:
        if (found := installed_plugin(plugin.kind, plugin.name)) != plugin:
            has = f"has {found.package} {found.version}, with other code" if found else "does not have it"
            raise RecipeError(
                f"The run uses {plugin}, and {machine} {has}. Install the same {plugin.package} on every "
                "machine, and start the run again."
            )


@cache
def code_digest(module: str) -> str:
    """A digest of the Python files in the outermost regular package that holds this module."""
    names = module.split(".")
    parents = (import_module(".".join(names[:count])) for count in range(1, len(names) + 1))
    path = Path(next(each.__file__ for each in parents if each.__file__))  # a namespace package has no file
    files = sorted(path.parent.rglob("*.py")) if path.stem == "__init__" else [path]
    return hashlib.sha256(b"".join(file.read_bytes().replace(b"\r\n", b"\n") for file in files)).hexdigest()[
        :12
    ]


@cache
def _entry_points(kind: str) -> list["EntryPoint"]:
    from importlib.metadata import entry_points  # slow to import and to call, and most runs use no plugin

    return list(entry_points(group=f"packline.{kind}s"))


def _entry_point(kind: str, name: str) -> "EntryPoint | None":
    found = [entry for entry in _entry_points(kind) if entry.name == name]
    if len(found) > 1:
        raise RecipeError(
            f"{_described(found[0])} has the same name as {found[1].value}. Uninstall one of the two."
        )
    return found[0] if found else None


def _load(entry: "EntryPoint") -> object:
    try:
        return entry.load()()
    except Exception as error:  # a plugin can fail in any way that Python can
        raise RecipeError(
            f"{_described(entry)} could not be loaded: {type(error).__name__} ({error!s:.200}). "
            "Fix the plugin, or install it again."
        ) from None


def guard_method(owner: object, method: str, plugin: str, check: Callable[..., Any] | None = None) -> None:
    """Make a fault in a plugin's method an error that names the plugin, the method and the line.

    `check` gets the method's result and its arguments. It returns the result, or raises.
    """
    plain = getattr(owner, method)

    def guarded(*arguments: Any) -> Any:
        try:
            result = plain(*arguments)
            return check(result, *arguments) if check else result
        except (PacklineError, OSError, MemoryError):
            raise
        except Exception as error:  # a plugin can fail in any way that Python can
            problem = f"{plugin} failed in `{method}`: {described_fault(error, owner)}."
            raise PacklineError(Problem(problem, "Fix the plugin.")) from None

    setattr(owner, method, guarded)


def described_fault(error: Exception, owner: object) -> str:
    """The error, with the last line that it passed in the module that defines `owner`'s class."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_globals.get("__name__") == type(owner).__module__]
    where = f" at line {lines[-1]} of {type(owner).__module__}" if lines else ""
    return f"{type(error).__name__} ({error!s:.200}){where}"


def _described(entry: "EntryPoint") -> str:
    package = f" of {entry.dist.name} {entry.dist.version}" if entry.dist else ""
    return f"The plugin {entry.name} ({entry.value}{package})"
