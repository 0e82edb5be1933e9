"""Stack several embedding tables in one array, which has an equal block of rows for each shard."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packline.errors import ArgumentError, whole_number
from packline.model.values.arrays import Ints

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class TableLayout:
    """Where one table lies in a stacked array. It owns `size` rows from `offset` in every block.

    Its row r is in block (r + rotation) % shards, at position offset + r // shards. For five rows, with
    three shards, offset 1, size 2 and rotation 2, where a dot is padding:

        position    0 1 2
        block 0       1 4
        block 1       2 .
        block 2       0 3
    """

    shape: tuple[int, int]
    shards: int
    offset: int
    size: int
    rotation: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", _table_shape("shape", self.shape))
        for name, least in [("shards", 1), ("offset", 0), ("size", 0), ("rotation", None)]:
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        if self.size * self.shards < self.shape[0]:
            raise ArgumentError(
                f"{self.shards} shards of size {self.size} can't hold {self.shape[0]:,} rows. "
                f"Give a size of {-(-self.shape[0] // self.shards):,} or more."
            )

    def extract(self, stacked: ArrayLike) -> NDArray[Any]:
        """A copy of the plain table. Of a memory-mapped array, only this table's rows are read."""
        whole = np.asarray(stacked)
        if whole.ndim != 2 or len(whole) % self.shards:
            raise ArgumentError(
                f"The stacked array has the shape {whole.shape}. Give one of two axes, whose rows divide "
                f"into {self.shards} shards."
            )
        height, (rows, columns) = len(whole) // self.shards, self.shape
        if height < self.offset + self.size or whole.shape[1] < columns:
            raise ArgumentError(
                f"The stacked array has blocks of {height:,} by {whole.shape[1]:,}, too small for {self}. "
                "Give the array that this layout was made for."
            )
        table = np.empty((rows, columns), whole.dtype)
        for in_table, in_stacked in self._block_slices(height):
            table[in_table] = whole[in_stacked, :columns]
        return table

    def locate(self, rows: ArrayLike) -> tuple[Ints, Ints]:
        """The block of each of these rows of the table, and its position in that block."""
        given = np.asarray(rows)
        if given.size and given.dtype.kind not in "iu":
            raise ArgumentError(f"The rows are of type {given.dtype}. Give integers.")
        if len(outside := given[(given < 0) | (given >= self.shape[0])]):
            raise ArgumentError(
                f"Row {outside[0]} is outside the table, which has {self.shape[0]:,} rows, counted from 0."
            )
        numbers = given.astype(np.int64)
        return (numbers + self.rotation % self.shards) % self.shards, self.offset + numbers // self.shards

    def to_json(self) -> str:
        return json.dumps({"format_version": _FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | bytes) -> "TableLayout":
        try:
            fields = dict(json.loads(text))
            if fields.pop("format_version") <= _FORMAT_VERSION:
                return cls(**fields)
        except (KeyError, TypeError, ValueError, RecursionError):
            raise ArgumentError(f"{text!r:.60} is not a table's layout. Give what to_json made.") from None
        raise ArgumentError("This layout was saved by a newer packline. Upgrade to load it.")

    def _block_slices(self, height: int) -> list[tuple[slice, slice]]:
        """For each block, a slice of the table's rows and the slice of the stacked array that holds them."""
        rows = self.shape[0]
        blocks, positions = self.locate(np.arange(min(rows, self.shards)))
        return [
            (slice(first, rows, self.shards), slice(start, start + len(range(first, rows, self.shards))))
            for first, start in enumerate((blocks * height + positions).tolist())
        ]


def plan_tables(shapes: Mapping[str, Sequence[int]], shards: int) -> dict[str, TableLayout]:
    """Lay out tables one after another in a stacked array.

    Each table's row 0 goes on the next shard in turn. That spreads the load, as low ids are looked up the
    most.
    """
    shards = whole_number("shards", shards, 1)
    layouts, offset = {}, 0
    for number, (name, given) in enumerate(shapes.items()):
        shape = _table_shape(f"The shape of {name!r}", given)
        layouts[name] = TableLayout(shape, shards, offset, -(-shape[0] // shards), number % shards)
        offset += layouts[name].size
    return layouts


def stack_tables(tables: Mapping[str, ArrayLike], layouts: Mapping[str, TableLayout]) -> NDArray[Any]:
    """Build the stacked array, from which each layout can extract its table. Padding is zero."""
    arrays = {name: np.asarray(table) for name, table in tables.items()}
    if not arrays or set(arrays) != set(layouts):
        raise ArgumentError(
            f"The tables are {list(arrays)}, and the layouts {list(layouts)}. Give one layout for each table."
        )
    for name, layout in layouts.items():
        if arrays[name].shape != layout.shape:
            raise ArgumentError(
                f"{name!r} has the shape {arrays[name].shape}, but its layout is for {layout.shape}. "
                "Plan the tables again."
            )
    _require_one_plan(layouts)
    shards = next(iter(layouts.values())).shards
    height = max(layout.offset + layout.size for layout in layouts.values())
    width = max(layout.shape[1] for layout in layouts.values())
    stacked = np.zeros((shards * height, width), np.result_type(*{each.dtype for each in arrays.values()}))
    for name, layout in layouts.items():
        for in_table, in_stacked in layout._block_slices(height):
            stacked[in_stacked, : layout.shape[1]] = arrays[name][in_table]
    return stacked


def _require_one_plan(layouts: Mapping[str, TableLayout]) -> None:
    remedy = "Take all the layouts from one call of plan_tables."
    if len(counts := {layout.shards for layout in layouts.values()}) > 1:
        raise ArgumentError(f"The layouts are for different numbers of shards, {sorted(counts)}. {remedy}")
    owned = sorted(
        (each.offset, each.offset + each.size, name) for name, each in layouts.items() if each.size
    )
    for (_, end, one), (start, _, other) in pairwise(owned):
        if start < end:
            raise ArgumentError(f"The layouts of {one!r} and {other!r} overlap. {remedy}")


def _table_shape(name: str, shape: Any) -> tuple[int, int]:
    if not isinstance(shape, Sequence | np.ndarray) or len(shape) != 2:
        raise ArgumentError(f"{name} is {shape!r:.40}. Give (rows, columns).")
    rows, columns = (whole_number(f"A size in the shape {shape}", size, 0) for size in shape)
    return rows, columns
