"""Stream a DataFrame's rows, one partition at a time."""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from packline.engines.spark.sessions import is_connect
from packline.errors import whole_number
from packline.frames.ordering import readable
from packline.storage.documents import digest

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, Row

log = logging.getLogger("packline")

# The number of partitions, and a function that fetches one.
Partitions = tuple[int, Callable[[int], list["Row"]]]


def stream(
    df: "DataFrame", *, seed: int | None = None, rank: int = 0, world_size: int = 1
) -> Iterator[dict[str, Any]]:
    """Yield a Spark DataFrame's rows as dicts, holding one partition at a time and writing nothing.

    A `seed` shuffles the order of the partitions. With the same seed, the ranks from 0 to `world_size` - 1
    get partitions that are disjoint and cover the DataFrame.
    """
    seed = None if seed is None else whole_number("seed", seed)
    world_size = whole_number("world_size", world_size, 1)
    rank = whole_number("rank", rank, 0, world_size - 1)
    return _rows(readable(df), seed, rank, world_size)


def _rows(df: "DataFrame", seed: int | None, rank: int, world_size: int) -> Iterator[dict[str, Any]]:
    partitions_of = _numbered_partitions if is_connect(df.sparkSession) else _partitions
    with partitions_of(df) as (count, fetch):
        if count < world_size:
            log.warning(
                f"{count} partitions leave some of {world_size} ranks no rows. Repartition the DataFrame."
            )
        order = list(range(count))
        if seed is not None:
            order.sort(key=lambda number: digest(str(seed), number))
        for number in order[rank::world_size]:
            yield from (row.asDict(recursive=True) for row in fetch(number))


@contextmanager
def _partitions(df: "DataFrame") -> Iterator[Partitions]:
    """Fetch each partition with its own job. The jobs share one plan, so its shuffles run only once."""
    rows = df.rdd
    yield rows.getNumPartitions(), lambda number: rows.context.runJob(rows, iter, [number])


@contextmanager
def _numbered_partitions(df: "DataFrame") -> Iterator[Partitions]:
    """Fetch each partition by filtering on its number, since Spark Connect can't run one partition alone.

    The DataFrame is cached, or else each fetch would compute every partition.
    """
    from pyspark.sql import functions

    name = f"partition_{uuid.uuid4().hex}"
    numbered = df.withColumn(name, functions.spark_partition_id()).persist()
    try:
        last = numbered.select(functions.max(name)).collect()[0][0]
        count = 0 if last is None else last + 1
        yield count, lambda number: numbered.where(functions.col(name) == number).drop(name).collect()
    finally:
        numbered.unpersist()
