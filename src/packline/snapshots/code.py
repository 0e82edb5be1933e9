"""Hash a function's code. Its file name, its line numbers and its comments don't affect the digest."""

import dis
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial
from itertools import islice
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from packline.storage.documents import digest

_LITERALS = (type(None), type(...), int, float, complex, str, bytes)
_SCALARS = (*_LITERALS, range, PurePath, date, time, timedelta, Decimal, Enum)
_WRAPPERS = {property: "fget", cached_property: "func", staticmethod: "__func__", classmethod: "__func__"}
_MAX_ITEMS, _MAX_DEPTH = 1000, 3  # limits on inspecting a container, which may hold a whole dataset


class Code(NamedTuple):
    digest: str
    # A digest of each outside variable that the code reads. Not all of them affect the result: a variable may
    # be just a counter.
    values: dict[str, str]


def code_of(*functions: Any) -> Code:
    reader = _Reader()
    for function in functions:
        reader.follow(function, is_given=True)
    return Code(digest(reader.pieces), reader.values)


class _Reader:
    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.values: dict[str, str] = {}
        self._modules: set[str] = set()  # the modules of the functions that were given or captured
        self._seen: dict[int, Any] = {}

    def follow(self, thing: Any, *, is_given: bool = False, depth: int = 0) -> None:
        """Add the code that `thing` leads to.

        Functions that were given or captured count by their code, as do functions and classes of the same
        modules. A function or class from any other module counts only by its name.
        """
        if isinstance(thing, (*_SCALARS, ModuleType)) or id(thing) in self._seen or depth > _MAX_DEPTH:
            return
        self._seen[id(thing)] = thing  # keep it alive, so that its id is not reused
        follow = partial(self.follow, is_given=is_given)
        if isinstance(thing, list | tuple | dict):
            for item in islice(thing.values() if isinstance(thing, dict) else thing, _MAX_ITEMS):
                follow(item, depth=depth + 1)
        elif isinstance(thing, partial):
            follow(thing.func)
            self._arguments({f"argument {n}": each for n, each in enumerate(thing.args, 1)} | thing.keywords)
        elif isinstance(thing, MethodType):
            follow(thing.__func__)
            self.follow(thing.__self__)
        elif type(thing) in _WRAPPERS:
            follow(getattr(thing, _WRAPPERS[type(thing)]))
        elif isinstance(thing, FunctionType) and (is_given or thing.__module__ in self._modules):
            self._function(thing)
        elif isinstance(thing, type) and thing.__module__ in self._modules:
            self._members(thing.__name__, thing, depth)
            self.follow(thing.__bases__)
        elif callable(thing) and "__wrapped__" in getattr(thing, "__dict__", {}):
            follow(thing.__wrapped__)
        elif callable(thing) and hasattr(thing, "__qualname__"):
            self.pieces.append([str(getattr(thing, "__module__", "")), str(thing.__qualname__)])
        else:
            if callable(thing) and is_given:
                follow(type(thing).__call__)
            if type(thing).__module__ in self._modules:
                self.follow(type(thing))
                self._members(type(thing).__name__, thing, depth)

    def _function(self, function: FunctionType) -> None:
        self._modules.add(function.__module__)
        self.pieces.append(_stable_form(function.__code__))
        names = reversed(function.__code__.co_varnames[: function.__code__.co_argcount])
        defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
        self._arguments(defaults | (function.__kwdefaults__ or {}))
        for name, value, is_captured in _variables(function):
            self._variable(name, value, is_given=is_captured)

    def _arguments(self, arguments: dict[str, Any]) -> None:
        """Add default or `partial` arguments. Immutable values count as code, and the others as variables."""
        for name, value in sorted(arguments.items()):
            if _is_constant(value):
                self.pieces.append([name, _stable_form(value)])
            else:
                self._variable(name, value, is_given=True)

    def _members(self, owner: str, thing: Any, depth: int) -> None:
        for name, member in sorted(getattr(thing, "__dict__", {}).items()):
            if callable(member) or not name.startswith("__"):
                self._variable(f"{owner}.{name}", member, is_given=False, depth=depth + 1)

    def _variable(self, name: str, value: Any, *, is_given: bool, depth: int = 0) -> None:
        self.values[name] = digest(self.values.get(name), _stable_form(value))
        self.follow(value, is_given=is_given, depth=depth)


def _is_constant(value: Any) -> bool:
    return isinstance(value, _SCALARS) or (
        isinstance(value, tuple | frozenset) and all(map(_is_constant, value))
    )


def _stable_form(value: Any, depth: int = 0) -> Any:
    """Return a form of the value that is the same in every process.

    Anything other than code and plain data is represented only by the name of its type.
    """
    if isinstance(value, CodeType):
        names = value.co_names, value.co_freevars, value.co_argcount
        return value.co_code, value.co_exceptiontable, names, _stable_form(value.co_consts)
    if isinstance(value, _SCALARS):
        return repr(value)
    if isinstance(value, tuple):
        return [_stable_form(each, depth) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(digest(_stable_form(each, depth)) for each in value)
    if isinstance(value, list | dict) and depth < _MAX_DEPTH:
        items = islice(value.items() if isinstance(value, dict) else value, _MAX_ITEMS)
        return len(value), [_stable_form(each, depth + 1) for each in items]
    return type(value).__qualname__


def _variables(function: FunctionType) -> Iterator[tuple[str, Any, bool]]:
    """Yield (name, value, is_captured) for each outside variable that the function only reads."""
    steps = list(_instructions(function.__code__))
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the captured variable has no value yet
            if name not in assigned:
                yield name, cell.cell_contents, True
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    for name in sorted((read - assigned) & function.__globals__.keys()):
        yield name, function.__globals__[name], False


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
