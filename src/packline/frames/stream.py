"""A DataFrame's rows, a partition at a time."""

import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from packline.errors import RecipeError
from packline.frames.ordering import readable
from packline.store.files import digest

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Row

log = logging.getLogger("packline")


def stream(
    df: "DataFrame", *, seed: int | None = None, rank: int = 0, world_size: int = 1
) -> Iterator[dict[str, Any]]:
    """Yield a Spark DataFrame's rows as dicts, holding one partition at a time and writing nothing.

    A `seed` shuffles the order of the partitions. With the same seed, the ranks from 0 to `world_size` - 1
    get partitions that are disjoint and cover the DataFrame.
    """
    if not 0 <= rank < world_size:
        raise RecipeError(
            f"rank is {rank} and world_size {world_size}. Give a rank from 0 to world_size - 1."
        )
    count, fetch = _partitions(readable(df))
    if count < world_size:
        log.warning(
            f"{count} partitions leave some of {world_size} ranks no rows. Repartition the DataFrame."
        )
    order = list(range(count))
    if seed is not None:
        order.sort(key=lambda number: digest(str(seed), number))
    return (row.asDict(recursive=True) for number in order[rank::world_size] for row in fetch(number))


def _partitions(df: "DataFrame") -> tuple[int, Callable[[int], list["Row"]]]:
    """Their number, and a way to get one. The jobs share one plan, and so its shuffles."""
    rows = df.rdd
    return rows.getNumPartitions(), lambda number: rows.context.runJob(rows, iter, [number])
