"""Turn a DataFrame's rows into JSON lines, ordered and bucketed regardless of how it is partitioned."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, islice
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from packline.engines.spark.partitioning import repartition_by_number
from packline.engines.spark.versions import require_cluster
from packline.errors import RecipeError
from packline.sources.files.chunks import TOO_LARGE, Line, rows_as_json

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

_KEY_BITS = 63
_FILL = 0.75  # a bucket's target size as a share of a shard, so that it rarely overflows by chance


class Buckets(NamedTuple):
    frame: "DataFrame"  # a partition for each bucket, to be read with `lines_in`
    partitions: int
    rows: int


def readable(frame: "DataFrame") -> "DataFrame":
    """Check a DataFrame, and convert its variant columns to JSON so that Arrow carries them faithfully."""
    if not hasattr(frame, "sparkSession"):
        raise RecipeError(
            f"Expected a Spark DataFrame, not a {type(frame).__module__} {type(frame).__name__}."
        )
    from pyspark.sql import functions

    require_cluster(frame.sparkSession)
    if twice := [name for name, count in Counter(frame.columns).items() if count > 1]:
        raise RecipeError(f"Two columns are named {twice[0]!r}. Select one, or rename it.")
    variants = [field.name for field in frame.schema if field.dataType.typeName() == "variant"]
    if not variants:
        return frame
    return frame.withColumns({name: functions.to_json(_column(name)) for name in variants})


def _column(name: str) -> "Column":
    """The column with exactly this name. A dot in the name does not select a nested field."""
    from pyspark.sql import functions

    return functions.col("`" + name.replace("`", "``") + "`")


def first_lines(frame: "DataFrame", count: int) -> list[Line]:
    """The first rows that Spark finds. `take` comes last, since an earlier limit opens every partition."""
    lines = readable(frame).mapInArrow(partial(_first_lines, count), "line binary")
    return [bytes(row.line) if row.line else TOO_LARGE for row in lines.take(count)]


def _first_lines(count: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rows = islice((line for batch in batches for line in rows_as_json(batch)), count)
    lines = [line if isinstance(line, bytes) else None for line in rows]
    yield pa.record_batch({"line": pa.array(lines, pa.binary())})


@contextmanager
def in_buckets(frame: "DataFrame", order_by: Sequence[str], bucket_bytes: int) -> Iterator[Buckets]:
    """Bucket the rows, sorted by `order_by` and then by a hash of each row. The frame is scanned once."""
    from pyspark import StorageLevel
    from pyspark.sql import functions
    from pyspark.sql.types import StructType

    with ExitStack() as cleanup:

        def kept(frame: "DataFrame") -> "DataFrame":
            cleanup.callback(frame.persist(StorageLevel.DISK_ONLY).unpersist)
            return frame

        names = [f"order{number}" for number in range(len(order_by))]
        orders = [functions.col(each).alias(name) for each, name in zip(order_by, names, strict=True)]
        frame = readable(frame)
        frame = frame.select(functions.struct(*map(_column, frame.columns)).alias("row"), *orders)
        schema = StructType().add("key", "long").add("line", "binary")
        lines = kept(frame.mapInArrow(_keyed_lines, StructType([*schema, *frame.schema.fields[1:]])))
        rows, size = lines.select(functions.count("*"), functions.sum(functions.length("line"))).collect()[0]

        # A bucket is the top bits of a key: the row's number under `order_by`, and otherwise its hash.
        # Powers of two keep most buckets as they were while the table grows, so their shards are reused.
        if order_by and rows:
            lines = lines.orderBy(*names, "key", "line")
            lines = _numbered(kept(lines.withColumn("key", functions.monotonically_increasing_id())))
            shift = max(0, int(math.log2(_FILL * bucket_bytes * rows / (size or 1))))
            count = ((rows - 1) >> shift) + 1
        else:
            bits = math.ceil(math.log2(max(1, min(rows, (size or 0) / (_FILL * bucket_bytes)))))
            shift, count = _KEY_BITS - bits, 1 << bits
        bucket = functions.shiftright("key", min(shift, _KEY_BITS))
        bucketed = repartition_by_number(lines.select("key", "line"), count, bucket)
        yield Buckets(bucketed.sortWithinPartitions("key", "line"), count, rows)


def _numbered(lines: "DataFrame") -> "DataFrame":
    """Renumber the keys without gaps. Spark's ids hold the row in the low 33 bits, the partition above."""
    from pyspark.sql import functions

    partition = functions.shiftright("key", 33)
    sizes = dict(map(tuple, lines.groupBy(partition).count().collect()))
    starts = accumulate((sizes.get(number, 0) for number in range(max(sizes))), initial=0)
    gaps = functions.array(*(functions.lit((n << 33) - start).cast("long") for n, start in enumerate(starts)))
    return lines.withColumn("key", functions.col("key") - functions.get(gaps, partition.cast("int")))


def _keyed_lines(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        rows = rows_as_json(pa.RecordBatch.from_struct_array(batch["row"]))
        lines = [line if isinstance(line, bytes) else None for line in rows]
        keys = [
            int.from_bytes(hashlib.sha256(line or b"").digest()[:8]) >> (64 - _KEY_BITS) for line in lines
        ]
        columns = [pa.array(keys, pa.int64()), pa.array(lines, pa.binary()), *batch.columns[1:]]
        # Spark also compares which columns may hold nulls.
        fields = [("key", pa.int64()), ("line", pa.binary()), *list(batch.schema)[1:]]
        yield pa.record_batch(columns, schema=pa.schema(fields))


def lines_in(bucket: Iterable[pa.RecordBatch]) -> Iterator[Line]:
    return (line or TOO_LARGE for batch in bucket for line in batch["line"].to_pylist())
