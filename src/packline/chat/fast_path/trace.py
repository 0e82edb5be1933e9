"""Watch a template render a chat shape, and work out which real chats can be filled into the result.

A shape is rendered with a placeholder, called a slot, in place of each message's core. The core is the
content without the whitespace at either end, and is never empty. Each operation on a slot is one of four
kinds:

    operation                 example              consequence
    the same for every core   content|trim         none
    a search for a string     '</think>' in c      the string is a trigger: a chat with it is rendered in full
    any other on plain data   c|length > 500       a check: it is redone for each chat, and must agree
    anything else             messages|map(…)|sort every chat of this shape is rendered in full

If a chat has no trigger and passes every check, then by induction over the operations the template would take
the same branches and print the same text, with the cores in their slots.
"""

import re
from collections.abc import Callable, Iterator, KeysView, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import Undefined

from packline.chat.fast_path.slots import SLOT_CHARACTER, filled_with, split_at_slots
from packline.model.values.strings import any_of

# The operations, under the names that `chat/templates/watching.py` gives them.
_TRIM = {"|trim", ".strip", ".lstrip", ".rstrip"}
_SEARCH = {
    *[".startswith", ".endswith", ".count", ".replace", "|replace", ".removeprefix", ".removesuffix"],
    *[".split", ".rsplit", ".partition", ".rpartition"],
}
# These operations never look inside the items of a list or dict, except through filters and tests that are
# watched themselves.
_ON_CONTAINERS = {
    *["[]", "|first", "|last", "|list", "|reverse", "|items", "|length", "|count"],
    *["|map", "|select", "|reject", "|selectattr", "|rejectattr", ".get", ".items", ".keys", ".values"],
    *[f"|length {name}" for name in ("eq", "ne", "gt", "gteq", "lt", "lteq")],
    *[f"{name} |length" for name in ("eq", "ne", "gt", "gteq", "lt", "lteq")],
}
_ATOMS = (type(None), bool, int, float, range, slice, KeysView, Undefined)


class _Check(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class _Opaque(Exception):
    """A value that may hold a slot, but can't be looked into or copied, such as a generator."""


class Trace:
    """A `Watcher` that collects the triggers and checks from the renderings of one shape."""

    def __init__(self) -> None:
        self.is_complete = True  # false if an operation could not be followed, so no chat may be filled in
        self.triggers: set[frozenset[str]] = set()
        self.checks: dict[str, _Check] = {}  # keyed by a description, since renderings repeat most checks

    def passes(self, cores: Sequence[str]) -> bool:
        """Whether every check gives the same result for a chat's cores as it gave for the slots."""
        try:
            return all(
                function(*filled_with(cores, args), **filled_with(cores, kwargs))
                == filled_with(cores, result)
                for function, args, kwargs, result in self.checks.values()
            )
        except Exception:  # the chat is then rendered in full, which reports the error
            return False

    def lose_track(self) -> None:
        self.is_complete = False

    def search(self, text: str, strings: frozenset[str]) -> None:
        if _parts_of(strings).has_slot:
            self.lose_track()
        elif not self._is_settled_by_triggers(text, strings):
            self._check(f"search {sorted(strings)}", re.compile(f"({any_of(strings)})").split, (text,), {})

    def apply(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if name in ("|join", ".join"):  # a join consumes a generator anyway, and a list can be inspected
            args = [list(arg) if isinstance(arg, Iterator) else arg for arg in args]
        try:
            needs_check = not self._is_settled(name, args, kwargs) and _has_slot([*args, kwargs])
        except _Opaque:
            self.is_complete = needs_check = False
        result = (
            self._check(name, function, tuple(args), kwargs) if needs_check else function(*args, **kwargs)
        )
        if isinstance(result, str) and type(result) is not str:  # `Markup` escapes what is joined to it
            self.lose_track()
        return result

    def _check(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        try:
            result = function(*args, **kwargs)
            _has_slot(result)
        except _Opaque:
            self.lose_track()
        except Exception:  # the operation might not fail on a real content
            self.lose_track()
            raise
        self.checks[repr((name, args, kwargs))] = _Check(function, args, kwargs, result)
        return result

    def _is_settled(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether the operation behaves the same for any cores, and so needs no check. May add triggers."""
        if name in ("in", "notin"):
            part, whole = args
            if type(whole) is str:
                return self._is_settled(".count", (whole, part), {})
            if type(whole) in (list, tuple):
                return all(self._is_settled("eq", (part, item), {}) for item in whole)
            return type(whole) is dict and not _has_slot(part)  # a dict key with a slot was checked earlier
        if name in ("eq", "ne", "is eq", "is ne", "is equalto", "is sameas"):
            return _never_equal(*args) or _never_equal(*reversed(args))
        if name in ("|join", ".join") and len(args) <= 2 and not kwargs:
            items = args[name == ".join"]
            return type(items) in (list, tuple) and all(type(item) is str for item in items)
        subject, *others = args or [None]
        if name in ("|default", "|d") or (name, type(subject)) in (("|string", str), ("dict", dict)):
            return True
        if _has_slot([*others, kwargs]):
            return False
        if not isinstance(subject, str):
            return name in _ON_CONTAINERS
        if name in _TRIM:
            return all(
                each is None or (type(each) is str and not each.strip())
                for each in (*others, *kwargs.values())
            )
        if name in _SEARCH and others and type(others[0]) is str and others[0]:
            has_bounds = len(others) > 1 and name in (".startswith", ".endswith", ".count")
            return not has_bounds and self._is_settled_by_triggers(subject, frozenset(others[:1]))
        if name == "[]":  # a string subscript looks up an attribute, which is the same for every text
            return type(others[0]) is str
        return name in ("|length eq", "|length ne", "|length gt") and others == [0]

    def _is_settled_by_triggers(self, text: str, strings: frozenset[str]) -> bool:
        """Add these strings as triggers, if that settles where they occur in `text`. Return whether it does.

        It does not if a match could span the edge of a slot. For example, when the text has "</" just
        before a slot, a core that starts with "think>" completes "</think>" without containing it.
        """
        pieces, slots = split_at_slots(text)
        if slots:
            parts = _parts_of(strings)
            if (
                any(piece.endswith(parts.starts) for piece in pieces[:-1])
                or any(piece.startswith(parts.ends) for piece in pieces[1:])
                or any(piece in parts.middles for piece in pieces[1:-1])
            ):
                return False
            self.triggers.add(strings)
        return True


class _Parts(NamedTuple):
    """The fragments of some search strings that could form a match together with a core."""

    starts: tuple[str, ...]  # prefixes that a core could continue
    ends: tuple[str, ...]  # suffixes that a core could lead up to
    # The strings without their first and last characters. Text between two slots could be part of a match if
    # it occurs in here.
    middles: str
    has_slot: bool


@lru_cache(256)
def _parts_of(strings: frozenset[str]) -> _Parts:
    cuts = [(each[:n], each[n:]) for each in strings for n in range(1, len(each))]
    starts = {start for start, end in cuts if not end[0].isspace()}
    ends = {end for start, end in cuts if not start[-1].isspace()}
    middles = "\0".join(each[1:-1] for each in strings)
    return _Parts(tuple(starts), tuple(ends), middles, _has_slot(list(strings)))


def _never_equal(value: Any, other: Any) -> bool:
    """Whether `other` can never equal `value`, whichever cores fill the slots in `value`."""
    is_blank = type(other) is str and not other.strip()
    return is_blank or isinstance(other, _ATOMS) or (type(value) is str and type(other) in (list, dict))


def _has_slot(value: Any) -> bool:
    """Whether a value contains a slot. Raises `_Opaque` unless the value is plain data."""
    if type(value) is str:
        return SLOT_CHARACTER.search(value) is not None
    if type(value) in (list, tuple, dict):
        return any([_has_slot(item) for item in (value.values() if type(value) is dict else value)])  # noqa: C419
    if isinstance(value, _ATOMS):
        return False
    raise _Opaque
