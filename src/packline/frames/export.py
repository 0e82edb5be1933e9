"""Export any DataFrame to Arrow or Parquet shards, which the executors write."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import pyarrow as pa

from packline.engines.spark import SparkEngine
from packline.engines.spark.executor_checks import SharedPlace
from packline.errors import RecipeError, disk_errors
from packline.frames.ordering import readable
from packline.frames.shard_files import WRITERS, without_maps, write_shards
from packline.sizes import parse_size
from packline.storage import Place, place_of
from packline.storage.base import scratch_name
from packline.storage.documents import read_json, write_json

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MANIFEST = ".packline-export.json"  # hidden, or `datasets` would take it for data

_PROBE = "probe"
_SHARD_NAME = re.compile(r"train-\d+-of-\d+\..*")


@dataclass(frozen=True)
class ExportedFile:
    path: str  # absolute, or a URI
    rows: int
    bytes: int


class _Manifest(msgspec.Struct):
    complete: bool
    files: list[str]  # the files that an export wrote, which the next export may replace


def export(
    df: "DataFrame",
    path: str | os.PathLike[str],
    *,
    format: str = "arrow",
    max_shard_size: str | int = "500MB",
) -> list[ExportedFile]:
    """Write a Spark DataFrame to `path`, a folder or a bucket's URI, as files that `datasets` opens.

    The files are named like `train-00000-of-00003.arrow`, in partition order, and replace the files of an
    earlier export. `format` is `arrow` or `parquet`. Only a file with a single row can be larger than
    `max_shard_size`.
    """
    if format not in WRITERS:
        raise RecipeError(f"format is {format!r:.40}. Give {' or '.join(WRITERS)}.")
    try:
        max_bytes = parse_size(str(max_shard_size))
    except ValueError as error:
        raise RecipeError(f"max_shard_size: {error}.") from None
    if not max_bytes:
        raise RecipeError("max_shard_size is 0. Give a size such as 500MB.")
    df = readable(df)
    folder = place_of(path)
    scratch = folder / scratch_name()
    engine = SparkEngine.of(df.sparkSession, [SharedPlace(str(folder), scratch / _PROBE, writes=True)])
    with disk_errors():
        earlier = _earlier_files(folder)
        try:
            (scratch / _PROBE).write_bytes(b"")
            write = partial(_write_partition, scratch, format, max_bytes)
            written = [file for files in engine.map_partitions("export", write, df) for file in files]
            return _publish(folder, written, format, earlier)
        finally:
            scratch.delete_folder()  # this also removes the files of failed and speculative tasks


def _earlier_files(folder: Place) -> list[str]:
    earlier = read_json(folder / MANIFEST, _Manifest)
    shards = sorted(name for name in folder.children() or {} if _SHARD_NAME.fullmatch(name))
    if others := [name for name in shards if not earlier or name not in earlier.files]:
        raise RecipeError(
            f"{folder / others[0]} is not from an earlier export, and would be loaded with the new files. "
            "Move it, or export to another folder."
        )
    return shards


def _write_partition(
    scratch: Place, format: str, max_bytes: int, batches: Iterable[pa.RecordBatch]
) -> list[ExportedFile]:
    def places() -> Iterator[Place]:
        # Each attempt of a task has its own file names. Only the attempt that Spark reports is kept.
        while True:
            yield scratch / uuid.uuid4().hex

    shards = write_shards(map(without_maps, batches), places(), WRITERS[format], max_bytes)
    return [ExportedFile(str(place), rows, size) for place, rows, size in shards]


def _publish(
    folder: Place, written: list[ExportedFile], format: str, earlier: list[str]
) -> list[ExportedFile]:
    """Move the files to their final names, which include the number of files and so are known only now."""
    names = [f"train-{number:05d}-of-{len(written):05d}.{format}" for number in range(len(written))]
    write_json(folder / MANIFEST, _Manifest(complete=False, files=earlier + names))
    for name in earlier:
        (folder / name).delete()
    for file, name in zip(written, names, strict=True):
        place_of(file.path).move_to(folder / name)
    write_json(folder / MANIFEST, _Manifest(complete=True, files=names))
    return [
        ExportedFile(str(folder / name), file.rows, file.bytes)
        for file, name in zip(written, names, strict=True)
    ]
