"""The sources that Spark reads: `table:` and `sql:`. They are scanned on every run, whatever the engine."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from packline.engines.base import Engine
from packline.engines.spark import SparkEngine
from packline.errors import RecipeError, TransientError
from packline.frames.ordering import in_buckets, lines_in, readable
from packline.sources.formats.arrow_rows import json_rows
from packline.sources.formats.base import Line
from packline.stages.export_shards import Exported, Exporter
from packline.stages.run import Query, Run

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from packline.recipe import Recipe


def spark_engine(recipe: "Recipe") -> SparkEngine:
    settings = recipe.engine
    return SparkEngine(f"packline {recipe.name}", settings.master, settings.workers, settings.conf)


def export_queries(run: Run, engine: Engine, exporters: Sequence[Exporter]) -> dict[int, list[Exported]]:
    """The shards of each such source, by its number."""
    with (
        nullcontext(engine) if isinstance(engine, SparkEngine) else closing(spark_engine(run.recipe)) as spark
    ):
        return {number: _export(spark, query, exporters[number]) for number, query in run.queries.items()}


def first_rows(spark: SparkEngine, query: Query, count: int) -> list[Line]:
    """Whichever come first, which is not the order of a run."""
    with _frame(spark, query) as frame:
        return [
            line for batch in readable(frame).limit(count).toArrow().to_batches() for line in json_rows(batch)
        ]


def _export(spark: SparkEngine, query: Query, exporter: Exporter) -> list[Exported]:
    with _frame(spark, query) as frame, in_buckets(frame, query.order_by, exporter.shard_bytes) as buckets:
        found = spark.map_partitions(
            "export", partial(_export_bucket, exporter), buckets.frame, buckets.partitions
        )
    shards = [each for bucket in found for each in bucket]
    # Spark scans a partition again if it loses the executor that kept it.
    if sum(each.shard.lines for each in shards) != buckets.rows:
        raise TransientError(f"{query.name} changed while it was being read. Run again.")
    return shards


def _export_bucket(exporter: Exporter, batches: Iterable[pa.RecordBatch]) -> list[Exported]:
    return exporter.shards_of(lines_in(batches))


@contextmanager
def _frame(spark: SparkEngine, query: Query) -> Iterator["DataFrame"]:
    try:
        with spark.job(f"export ({query.name})", secrets=query.secrets) as session:
            if query.table is None:
                yield session.sql(query.sql or "", args=query.args)
            else:
                session.catalog.refreshTable(query.table)  # a session remembers a table's list of files
                yield session.table(query.table)
    except RecipeError as error:
        raise RecipeError(f"{query.name}: {error}") from None
