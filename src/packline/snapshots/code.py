"""A function's code as a digest, which its file's name, its place there and its comments play no part in."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from packline.store.files import digest

_SCALARS = (type(None), type(...), bool, int, float, complex, str, bytes, range, PurePath)


class Code(NamedTuple):
    digest: str
    # A digest of each constant that it reads from outside. Only the caller knows if they decide the result.
    values: dict[str, str]


def code_of(*functions: Any) -> Code:
    reader = _Reader()
    return Code(digest([reader.describe(each) for each in functions]), reader.values)


class _Reader:
    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self._seen: dict[int, int] = {}

    def describe(self, thing: Any) -> Any:
        """Code and constants in full, and anything that can change by its type alone."""
        if isinstance(thing, _SCALARS):
            return repr(thing)
        if isinstance(thing, tuple | frozenset):
            items = [self.describe(each) for each in thing]
            return items if isinstance(thing, tuple) else sorted(map(digest, items))
        if isinstance(thing, CodeType):
            names = thing.co_names, thing.co_freevars, thing.co_argcount
            return thing.co_code, thing.co_exceptiontable, names, self.describe(thing.co_consts)
        if isinstance(thing, partial):
            return self.describe((thing.func, thing.args, tuple(sorted(thing.keywords.items()))))
        if isinstance(thing, MethodType):
            return self.describe((thing.__func__, _class_of(thing.__self__)))
        if isinstance(thing, FunctionType | type):
            if id(thing) in self._seen:
                return self._seen[id(thing)]
            self._seen[id(thing)] = len(self._seen)
            return self._class(thing) if isinstance(thing, type) else self._function(thing)
        if callable(thing):
            wrapped = getattr(thing, "__wrapped__", None)
            return str(getattr(thing, "__qualname__", "")), self.describe((wrapped, type(thing)))
        return type(thing).__qualname__

    def _class(self, kind: type) -> Any:
        own = [each for each in kind.__mro__ if each.__module__ == kind.__module__]
        members = [(name, member) for each in own for name, member in sorted(vars(each).items())]
        functions = [(name, getattr(each, "__func__", getattr(each, "fget", each))) for name, each in members]
        return kind.__qualname__, [
            (name, self.describe(each)) for name, each in functions if isinstance(each, FunctionType)
        ]

    def _function(self, function: FunctionType) -> Any:
        """With the functions and classes that it uses, if they are captured or from its own module."""
        defaults = function.__defaults__, tuple(sorted((function.__kwdefaults__ or {}).items()))
        used = []
        for name, value, is_global in _variables(function):
            if _is_constant(value):
                self.values[name] = digest(self.values.get(name), self.describe(value))
            elif isinstance(inner := _unwrapped(value), FunctionType | type) and (
                not is_global or inner.__module__ == function.__module__
            ):
                used.append((name, self.describe(value)))
            elif callable(value) and is_global:
                used.append(
                    (name, [str(getattr(inner, each, "")) for each in ("__module__", "__qualname__")])
                )
        return self.describe((function.__code__, defaults)), used


def _class_of(owner: Any) -> type:
    return owner if isinstance(owner, type) else type(owner)


def _unwrapped(value: Any) -> Any:
    value = value.func if isinstance(value, partial) else value
    return (
        inspect.unwrap(value)
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", {})
        else value
    )


def _is_constant(value: Any) -> bool:
    return isinstance(value, _SCALARS) or (isinstance(value, tuple) and all(map(_is_constant, value)))


def _variables(function: FunctionType) -> Iterator[tuple[str, Any, bool]]:
    """What it reads from outside and doesn't assign: each name, its value, and whether it is a global."""
    steps = list(_instructions(function.__code__))
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet set
            if name not in assigned:
                yield name, cell.cell_contents, False
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    for name in sorted((read - assigned) & function.__globals__.keys()):
        yield name, function.__globals__[name], True


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
