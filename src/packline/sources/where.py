"""A source's `where`, which chooses among its records by their columns."""

import json
import math
import operator
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from packline.errors import Rejected
from packline.model.conventions.keys import ABSENT, Record, is_missing, keys_of, value_at
from packline.model.reasons import NOT_A_NUMBER, WHERE
from packline.sources.columns import opened

Scalar = str | int | float | bool | None

COMPARISONS = {"at_least": operator.ge, "at_most": operator.le, "above": operator.gt, "below": operator.lt}

_NUMBER = re.compile(r"-?(0+(?=[0-9]))?[0-9]{1,40}(?:\.[0-9]{1,40})?")  # the group has any leading zeros
_WORDS: dict[str, Scalar] = {"true": True, "false": False, "null": None, "": None}


class Condition(Struct, frozen=True, omit_defaults=True, rename={"excluded": "not"}):
    """A column's value must pass every part that is given."""

    excluded: list[Scalar] = []
    at_least: int | float | None = None
    at_most: int | float | None = None
    above: int | float | None = None
    below: int | float | None = None


Where = dict[str, list[Scalar] | Condition]  # a list has the values that are wanted


class Values:
    """Values to look for, as under `not`. To miss one is the worse mistake, so spellings are loose."""

    def __init__(self, values: Iterable[Scalar]) -> None:
        self._positions: dict[Scalar, list[int]] = defaultdict(list)
        for position, value in enumerate(values):
            for form in _forms(value, is_padded=False):
                self._positions[form].append(position)

    def found_in(self, value: Any) -> set[int]:
        """The positions of the values that this one is, or holds as a list or an object."""
        if type(value) in (list, dict):
            inside = (each for each in (value.values() if type(value) is dict else value) if each is not None)
            return set().union(*map(self.found_in, inside))
        return {
            position for form in _forms(value, is_padded=True) for position in self._positions.get(form, ())
        }


def _forms(value: Any, *, is_padded: bool) -> list[Scalar]:
    """A value, and what it spells. YAML reads 007 as 7, so the zeros before a record's number don't count."""
    if type(value) is not str:
        return [None if is_missing(value) else value]
    text = value.strip()
    if (number := _NUMBER.fullmatch(text)) and (is_padded or not number[1]):
        return [text, float(text) if text.partition(".")[2].strip("0") else int(text.partition(".")[0])]
    return [text, _WORDS.get(text.lower(), text)]


class Chooser:
    """Applies a `where`, and notes what its `not` conditions have met, since a typo would exclude nothing."""

    def __init__(self, where: Where) -> None:
        self._where = where
        self._excluded = {column: Values(values) for column, values in exclusions(where).items()}
        self.unseen = set(self._excluded)  # the columns that no record has had yet
        self.met: set[tuple[str, int]] = set()  # the column and position of each value that some record had

    def require_wanted(self, record: Record) -> None:
        """Raise `Rejected` if `where` leaves the record out."""
        record, excluding = opened(record, self._where), []
        for column, values in self._excluded.items():
            if (found := _anywhere(record, column)) is not ABSENT:
                self.unseen.discard(column)
            excluding += [(column, position) for position in values.found_in(found)]
        if excluding:  # this comes first, so that no other message quotes a record that is to be forgotten
            self.met.update(excluding)
            column = excluding[0][0]
            raise Rejected(WHERE, f"{column!r} has a value that is listed under `not`.", field=column)
        for column, wanted in self._where.items():
            value = value_at(record, column)
            if not (
                _is_within(value, wanted, column) if isinstance(wanted, Condition) else _is_any(value, wanted)
            ):
                shown = f"not among {keys_of(record)}" if value is ABSENT else f"{json.dumps(value):.60}"
                raise Rejected(WHERE, f"{column!r} is {shown}.", field=column)


def exclusions(where: Where) -> dict[str, list[Scalar]]:
    return {
        column: each.excluded
        for column, each in where.items()
        if isinstance(each, Condition) and each.excluded
    }


def _anywhere(holder: Any, column: str) -> Any:
    """Like `value_at`, but `a.b` also gives the `b` of each item if `a` is a list."""
    if (value := value_at(holder, column)) is not ABSENT:
        return value
    if type(holder) is list:
        return [found for each in holder if (found := _anywhere(each, column)) is not ABSENT] or ABSENT
    outer, dot, inner = column.partition(".")
    return _anywhere(value_at(holder, outer), inner) if dot else ABSENT


def _is_any(found: Any, values: list[Scalar]) -> bool:
    return any(_equals(None if is_missing(found) else found, each) for each in values)


def _equals(found: Any, wanted: Scalar) -> bool:
    """CSV cells are text, so "7", "true" and "" equal 7, true and null."""
    if (type(found) is str) == (type(wanted) is str):
        return bool(found == wanted)
    text, other = (found, wanted) if type(found) is str else (wanted, found)
    try:
        spelled = json.loads(str(text)[:100].strip().lower() or "null")
    except ValueError:
        return False
    return type(spelled) not in (list, dict) and bool(spelled == other)


def _is_within(found: Any, condition: Condition, column: str) -> bool:
    bounds = {name: bound for name in COMPARISONS if (bound := getattr(condition, name)) is not None}
    if not bounds:
        return True
    if (number := _number(found)) is None:
        problem = f"`where` compares {column!r} with a number, but it is {json.dumps(found):.60}."
        raise Rejected(NOT_A_NUMBER, problem, "Write a number such as 0.5 there.", field=column)
    return all(COMPARISONS[name](number, bound) for name, bound in bounds.items())


def _number(found: Any) -> int | float | None:
    """The number that a value is or spells. A missing value gives NaN, which passes no comparison."""
    if _is_any(found, [None]):
        return math.nan
    if type(found) is not str:
        return found if isinstance(found, int | float) else None
    for read in (int, float, ["false", "true"].index):
        try:
            return read(found.strip().lower())
        except ValueError:
            continue
    return None
