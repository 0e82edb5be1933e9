"""Walk JSON data."""

from collections.abc import Callable, Iterator
from typing import Any


def map_strings(value: Any, change: Callable[[str], str], *, keys: bool) -> Any:
    """A copy of JSON data with each string changed."""
    if type(value) is str:
        return change(value)
    if type(value) is list:
        return [map_strings(item, change, keys=keys) for item in value]
    if type(value) is dict:
        return {change(k) if keys else k: map_strings(v, change, keys=keys) for k, v in value.items()}
    return value


def strings_in(value: Any) -> Iterator[str]:
    """The strings among the values of JSON data."""
    if type(value) is str:
        yield value
    elif type(value) in (list, dict):
        for each in value.values() if type(value) is dict else value:
            yield from strings_in(each)


def deeper_than(value: Any, depth: int) -> bool:
    level: list[Any] = [value] if type(value) in (dict, list) else []
    while level and (depth := depth - 1) >= 0:
        children = (child for each in level for child in (each.values() if type(each) is dict else each))
        level = [child for child in children if type(child) in (dict, list)]
    return bool(level)
