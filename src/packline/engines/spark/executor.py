"""The code that runs on Spark's executors. Tasks, parcels and results are all Spark rows of one schema."""

import pickle
import socket
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

import pyarrow as pa

from packline.engines.base import Parcel, R, T, U
from packline.engines.process import freeze_imports
from packline.engines.spark.error_messages import sent_to_driver
from packline.engines.spark.executor_checks import require_code, require_places
from packline.plugin_registry import require_plugins
from packline.sizes import stretches

# `target` is the index of the task, of the parcel's receiver, or of the task that gave the result.
COLUMNS = "target int, sender long, sequence long, content binary"
SCHEMA = pa.schema(
    [("target", pa.int32()), ("sender", pa.int64()), ("sequence", pa.int64()), ("content", pa.binary())]
)
TASK = -1  # the `sender` of a row that holds a task. It makes the task sort before its parcels

Row = tuple[int, int, int, bytes]
Batches = Iterable[pa.RecordBatch]
Runner = Callable[[Any, Batches], Iterator[pa.RecordBatch]]

_BATCH_BYTES = 8 << 20


def enter(code: str, work: bytes, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Check that this executor has the driver's code and files, and then run the pickled `work`.

    Every release must keep this name and these arguments, so that an executor with another release than the
    driver's can still report the mismatch.
    """
    with sent_to_driver():
        require_code(code)
        needs, plugins, runner, function = pickle.loads(work)
        require_plugins(plugins, f"the executor on {socket.gethostname()}")
        require_places(tuple(needs))
        freeze_imports()
        yield from runner(function, batches)


def batch_of(rows: list[Row]) -> pa.RecordBatch:
    return pa.record_batch(list(map(list, zip(*rows, strict=True))), schema=SCHEMA)


def _rows(batches: Batches) -> Iterator[Row]:
    return (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))


def _result(number: int, result: Any) -> pa.RecordBatch:
    return batch_of([(number, 0, 0, pickle.dumps(result))])


def run_tasks(function: Callable[[T], R], batches: Batches) -> Iterator[pa.RecordBatch]:
    for number, _, _, task in _rows(batches):
        yield _result(number, function(pickle.loads(task)))


def run_partition(function: Callable[[Batches], R], batches: Batches) -> Iterator[pa.RecordBatch]:
    from pyspark import TaskContext

    context = TaskContext.get()
    assert context is not None
    yield _result(context.partitionId(), function(batches))


def run_senders(send: Callable[[T], Iterable[Parcel]], batches: Batches) -> Iterator[pa.RecordBatch]:
    rows = (
        (receiver, number, sequence, content)
        for number, _, _, task in _rows(batches)
        for sequence, (receiver, content) in enumerate(send(pickle.loads(task)))
    )
    return map(batch_of, stretches(rows, _BATCH_BYTES, lambda row: len(row[3])))


def run_receivers(receive: Callable[[U, list[bytes]], R], batches: Batches) -> Iterator[pa.RecordBatch]:
    """Call `receive` for each receiver. A receiver's rows must be adjacent, but may be in any order."""
    for number, rows in groupby(_rows(batches), key=lambda row: row[0]):
        task, *parcels = (content for *_, content in sorted(rows))
        yield _result(number, receive(pickle.loads(task), parcels))
