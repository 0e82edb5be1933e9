"""The sources that Spark reads: `table:` and `sql:`. They are scanned on every run, whatever the engine."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from packline.engines.base import Engine
from packline.engines.spark import SparkEngine
from packline.errors import PacklineError, TransientError, about
from packline.frames.ordering import first_lines, in_buckets, lines_in
from packline.runs.cluster import spark_engine_for
from packline.runs.run import Query, Run
from packline.sources.files.chunks import Line, json_chunks
from packline.stages.export.shards import Exported, Exporter, exporter_for

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# The only group captures a name. Strings and comments are matched only so that they are skipped.
_STRING_OR_NAME = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|--.*|((?:\w+|`[^`]*`|\.)+)""")


def export_queries(run: Run, engine: Engine) -> dict[int, list[Exported]]:
    """Export each source that Spark reads. Returns the shards, keyed by source number."""
    if run.resumed and not all(source.path for source in run.recipe.sources):
        raise PacklineError(
            "A shard that export made is damaged or gone, and only that task can read a table again. Start "
            "the run again from export."
        )
    opened = (
        nullcontext(engine)
        if isinstance(engine, SparkEngine)
        else closing(spark_engine_for(run, reads_files=False))
    )
    with opened as spark:
        return {
            number: _export(spark, query, exporter_for(run, number, run.job.rules[number]))
            for number, query in run.queries.items()
        }


def some_rows(spark: SparkEngine, query: Query, count: int) -> list[Line]:
    """The first rows that Spark finds. A run reads the rows in another order."""
    with _frame(spark, query) as frame:
        return first_lines(frame, count)


def _export(spark: SparkEngine, query: Query, exporter: Exporter) -> list[Exported]:
    with _frame(spark, query) as frame, in_buckets(frame, query.order_by, exporter.shard_bytes) as buckets:
        found = spark.map_partitions(
            "export",
            partial(_export_bucket, exporter, buckets.partitions == 1),
            buckets.frame,
            buckets.partitions,
        )
    shards = [each for bucket in found for each in bucket]
    # Spark scans a partition again if it loses the executor that kept it.
    if sum(each.shard.lines for each in shards) != buckets.rows:
        raise TransientError(f"{query.name} changed while it was being read. Run again.")
    return shards


def _export_bucket(exporter: Exporter, is_whole: bool, batches: Iterable[pa.RecordBatch]) -> list[Exported]:
    return exporter.shards_of(json_chunks(lines_in(batches), exporter.chunk_bytes), is_whole=is_whole)


@contextmanager
def _frame(spark: SparkEngine, query: Query) -> Iterator["DataFrame"]:
    with about(query.name), spark.job(f"export ({query.name})", secrets=query.secrets) as job:
        session = job.spark
        _refresh(session, query)
        yield session.table(query.table) if query.table else session.sql(query.sql or "", args=query.args)


def _refresh(session: "SparkSession", query: Query) -> None:
    """Refresh Spark's cached list of files for each table that the query reads.

    Spark doesn't say which tables those are, so every name in the query is tried.
    """
    from pyspark.errors import PySparkException

    for name in filter(None, set(_STRING_OR_NAME.findall(query.table or query.sql or ""))):
        with suppress(PySparkException):  # most words name no table
            if session.catalog.tableExists(name):
                session.catalog.refreshTable(name)
