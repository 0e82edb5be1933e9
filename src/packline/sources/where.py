"""A source's `where`, which chooses among its records by their columns."""

import json
import math
import operator
from typing import Any

from msgspec import Struct

from packline.errors import Rejected
from packline.model.keys import ABSENT, Record, is_missing, keys_of, value_at
from packline.model.reasons import NOT_A_NUMBER, WHERE

Scalar = str | int | float | bool | None

COMPARISONS = {"at_least": operator.ge, "at_most": operator.le, "above": operator.gt, "below": operator.lt}


class Condition(Struct, frozen=True, omit_defaults=True, rename={"excluded": "not"}):
    """A column's value must pass every part that is given."""

    excluded: list[Scalar] = []
    at_least: int | float | None = None
    at_most: int | float | None = None
    above: int | float | None = None
    below: int | float | None = None


Where = dict[str, list[Scalar] | Condition]  # a list has the values that are wanted


def require_wanted(record: Record, where: Where) -> None:
    """Raise `Rejected` if `where` leaves the record out."""
    found = {column: value_at(record, column) for column in where}
    # Exclusions come first, so that no other message quotes a record that is to be forgotten.
    for column, wanted in where.items():
        if isinstance(wanted, Condition) and has_any(found[column], wanted.excluded):
            raise Rejected(WHERE, f"{column!r} has a value that is listed under `not`.", field=column)
    for column, wanted in where.items():
        value = found[column]
        if not (
            _is_within(value, wanted, column) if isinstance(wanted, Condition) else _is_any(value, wanted)
        ):
            shown = f"not among {keys_of(record)}" if value is ABSENT else f"{json.dumps(value):.60}"
            raise Rejected(WHERE, f"{column!r} is {shown}.", field=column)


def excluding_columns(where: Where) -> list[str]:
    """The columns with a `not`. If one were misspelled, every record would pass."""
    return [column for column, wanted in where.items() if isinstance(wanted, Condition) and wanted.excluded]


def has_any(found: Any, values: list[Scalar]) -> bool:
    """Whether a value is one of these, or is a list or an object that holds one."""
    if type(found) in (list, dict):
        inside = found.values() if type(found) is dict else found
        return any(each is not None and has_any(each, values) for each in inside)
    return _is_any(found, values) or (type(found) is str and _is_any(found.strip(), values))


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
