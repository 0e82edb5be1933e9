"""Write batches to files of a bounded size. It is measured, not estimated, since rows may be skewed."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from packline.storage import Place

Writer = Callable[[Any, pa.Schema], Any]

WRITERS: dict[str, Writer] = {
    "arrow": pa.ipc.new_stream,  # as `datasets` saves its own
    "parquet": pq.ParquetWriter,
}


def write_shards(
    batches: Iterable[pa.RecordBatch], places: Iterator[Place], new_writer: Writer, max_bytes: int
) -> Iterator[tuple[Place, int, int]]:
    """Each file's place, rows and bytes. Only a file of one row can be over `max_bytes`."""
    waiting = filter(len, batches)
    batch = next(waiting, None)
    while batch is not None:
        place, rows, room = next(places), 0, max_bytes
        with place.staged() as path:
            with new_writer(str(path), batch.schema) as writer:
                while batch is not None:
                    count, size = _fitting(batch, new_writer, room)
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


def _fitting(batch: pa.RecordBatch, new_writer: Writer, room: int) -> tuple[int, int]:
    """How many of its first rows fit, and the room that they take: at most that of a file of their own."""

    def size(count: int) -> int:
        sink = pa.MockOutputStream()
        with new_writer(sink, batch.schema) as writer:
            writer.write_batch(batch[:count])
        return int(sink.size())

    # Double a guess until it is too many, and then bisect.
    fits, count = 0, max(1, min(len(batch), len(batch) * room // max(1, batch.nbytes)))
    while (taken := size(count)) <= room:
        if count == len(batch):
            return count, taken
        fits, count = count, min(2 * count, len(batch))
    return fits + bisect_right(range(fits + 1, count), room, key=size), room


def without_maps(batch: pa.RecordBatch) -> pa.RecordBatch:
    """`datasets` has no type for maps, so each becomes the list of keys and values that it is in memory."""
    fields = [_listed(field) for field in batch.schema]
    columns = [column.view(field.type) for column, field in zip(batch.columns, fields, strict=True)]
    return pa.record_batch(columns, schema=pa.schema(fields))


def _listed(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_listed, kind))
    elif pa.types.is_map(kind) or pa.types.is_list(kind):
        kind = pa.list_(_listed(kind.field(0)).with_name("item"))
    return pa.field(field.name, kind)
