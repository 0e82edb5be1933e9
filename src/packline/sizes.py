"""Parse and format sizes in bytes, and group a stream's items by size."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, TypeVar

T = TypeVar("T")

_UNITS = {"": 1, "b": 1} | {
    f"{prefix}{kind}b": base**power
    for power, prefix in enumerate("kmgt", 1)
    for kind, base in [("", 1000), ("i", 1024)]
}

_FIRST_PART_BYTES = 1_000_000


def show_size(size: float) -> str:
    unit = next((unit for unit in ("TB", "GB", "MB", "KB") if size >= _UNITS[unit.lower()]), None)
    return f"{size / _UNITS[unit.lower()]:.1f} {unit}" if unit else f"{size:.0f} bytes"


def parse_size(size: str) -> int:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *([a-z]*)", size.strip().lower())
    if match is None or match[2] not in _UNITS:
        raise ValueError(f"{size!r:.40} is not a size. Write it like 500MB, 1GiB or 4096")
    return int(float(match[1]) * _UNITS[match[2]])


def growing_sizes(most: int) -> Iterator[int]:
    """The sizes of a file's parts: 1, 1, 2, 4, 8 MB and so on, up to `most`.

    So a small file gives several cores work, and no part changes when the file grows at its end.
    """
    done = 0
    while True:
        yield (size := min(most, max(done, _FIRST_PART_BYTES)))
        done += size


def stretches(
    items: Iterable[T], size: int | Iterator[int], size_of: Callable[[Any], int] = len
) -> Iterator[list[T]]:
    """Group items into lists. Each list ends with the item that brings it to its size in bytes."""
    sizes = repeat(size) if isinstance(size, int) else size
    stretch, left = [], next(sizes)
    for item in items:
        stretch.append(item)
        left -= size_of(item) or 1
        if left <= 0:
            yield stretch
            stretch, left = [], next(sizes)
    if stretch:
        yield stretch
