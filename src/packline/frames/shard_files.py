"""Write batches to files of a bounded size. Sizes are measured, not estimated, since rows may vary widely."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from packline.storage import Place

Writer = Callable[[Any, pa.Schema], Any]

WRITERS: dict[str, Writer] = {
    "arrow": pa.ipc.new_stream,  # the format in which `datasets` saves its own files
    "parquet": pq.ParquetWriter,
}


def write_shards(
    batches: Iterable[pa.RecordBatch], places: Iterator[Place], new_writer: Writer, max_bytes: int
) -> Iterator[tuple[Place, int, int]]:
    """Write the batches to files, and yield each file's place, number of rows and size in bytes.

    Only a file with a single row can be larger than `max_bytes`.
    """
    waiting = filter(len, batches)
    batch = next(waiting, None)
    while batch is not None:
        place, rows, room = next(places), 0, max_bytes
        with place.staged() as path:
            with new_writer(str(path), batch.schema) as writer:
                while batch is not None:
                    count, size = _rows_that_fit(batch, new_writer, room)
                    if not rows:
                        count = max(count, 1)  # a file takes its first row, however large
                    if count:
                        writer.write_batch(batch[:count])
                    rows, room = rows + count, room - size
                    if count < len(batch):
                        batch = batch[count:]
                        break
                    batch = next(waiting, None)
            size = path.stat().st_size
        yield place, rows, size


def _rows_that_fit(batch: pa.RecordBatch, new_writer: Writer, room: int) -> tuple[int, int]:
    """Return how many of the batch's first rows fit in `room` bytes, and how much room they use up.

    Rows are measured as a file of their own, which is an upper bound. If not all rows fit, they use up all of
    the room.
    """

    def size(count: int) -> int:
        sink = pa.MockOutputStream()
        with new_writer(sink, batch.schema) as writer:
            writer.write_batch(batch[:count])
        return int(sink.size())

    # Double the guess until that many rows don't fit, and then bisect.
    fits, count = 0, max(1, min(len(batch), len(batch) * room // max(1, batch.nbytes)))
    while (taken := size(count)) <= room:
        if count == len(batch):
            return count, taken
        fits, count = count, min(2 * count, len(batch))
    return fits + bisect_right(range(fits + 1, count), room, key=size), room


def without_maps(batch: pa.RecordBatch) -> pa.RecordBatch:
    """View each map as the list of key-value structs that it is in memory. `datasets` has no map type."""
    fields = [_maps_as_lists(field) for field in batch.schema]
    columns = [column.view(field.type) for column, field in zip(batch.columns, fields, strict=True)]
    return pa.record_batch(columns, schema=pa.schema(fields))


def _maps_as_lists(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_maps_as_lists, kind))
    elif pa.types.is_map(kind) or pa.types.is_list(kind):
        kind = pa.list_(_maps_as_lists(kind.field(0)).with_name("item"))
    return pa.field(field.name, kind)
