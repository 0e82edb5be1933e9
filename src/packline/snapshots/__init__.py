"""`packline.snapshot`: compute batches once, and read them from storage afterwards.

<path>/<fingerprint>/snapshot.json  lists the parts of each shard; the snapshot exists once this file does
<path>/<fingerprint>/<writer>/      one writer's parts, each stored like a shard of a store
"""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from packline.errors import Damaged, PacklineError, RecipeError, disk_errors
from packline.snapshots.code import Code, code_of
from packline.snapshots.writer import MANIFEST, SnapshotManifest, Writer, clear_expired, snapshots_in
from packline.storage import Place, place_of
from packline.storage.documents import digest, read_sealed
from packline.store.compression import Compression, codec_for
from packline.store.shards import Shard, Store

log = logging.getLogger("packline")

Batches = Iterator[pa.RecordBatch]
ShardFunc = Callable[[pa.RecordBatch], Any]
ReaderFunc = Callable[[list[Batches]], Iterable[pa.RecordBatch]]


def snapshot(
    make_batches: Callable[[], Iterable[pa.RecordBatch]],
    path: str | os.PathLike[str],
    *,
    key: Any = None,
    compression: Compression = "auto",
    shard_func: ShardFunc | None = None,
    reader_func: ReaderFunc | None = None,
) -> Batches:
    """Yield the Arrow record batches of `make_batches()`, from a snapshot under `path` if there is one.

    If there is none, the batches are written as they are yielded, and the snapshot exists once the iterator
    has ended. A snapshot is identified by `key`, which is any JSON value, and by the code of `make_batches`
    and `shard_func`. Without a `key`, the variables that these functions read count too. Put anything else
    that affects the batches in `key`, such as a file's date.

    `compression` is auto, none, gzip, snappy, lz4 or zstd. `shard_func(batch)` gives each row's shard as an
    integer. `reader_func(shards)` gets an iterator for each shard, and yields the batches in any order it
    likes. With neither function, batches are read in the order in which they were written.
    """
    if compression not in get_args(Compression):
        raise RecipeError(
            f"compression is {compression!r:.40}. Give one of: {', '.join(get_args(Compression))}."
        )
    _require_function("make_batches", make_batches)
    for name, function in [("shard_func", shard_func), ("reader_func", reader_func)]:
        if function is not None:
            _require_function(name, function)
    try:
        spelled = json.dumps(json.loads(json.dumps(key)), sort_keys=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise RecipeError(f"key is not a JSON value ({error}). Give text, numbers, lists or dicts.") from None
    root = place_of(path)

    def batches() -> Batches:
        # Not earlier: the variables may change until iteration starts.
        code = code_of(make_batches, shard_func)
        with disk_errors():
            folder, manifest = _find(root / digest("snapshot", spelled, code.digest), code, key is None)
            clear_expired([folder] if manifest else snapshots_in(root))
        if manifest is None:
            yield from _write(make_batches, Writer(folder, codec_for(compression, root)), shard_func, code)
        else:
            _warn_of_other_values(manifest, code, folder)
            shards = [_read(folder, parts) for parts in manifest.shards]
            yield from reader_func(shards) if reader_func else chain(*shards)

    return batches()  # an inner generator, so that the arguments are checked at the call


def _require_function(name: str, function: object) -> None:
    if not callable(function):
        raise RecipeError(f"{name} is a {type(function).__name__}. Give the function, without calling it.")


def _find(folder: Place, code: Code, by_variables: bool) -> tuple[Place, SnapshotManifest | None]:
    """Return the snapshot's folder and manifest, or the folder to write the snapshot to and None.

    The first folder's fingerprint can't cover the variables, since only a full pass shows which are inputs
    and which are counters. So with `by_variables`, if a snapshot was made with other input values, the search
    goes on to a folder whose name is derived from the current values.
    """
    while (manifest := _manifest_in(folder)) and by_variables:
        values = [code.values.get(name) for name in manifest.inputs]
        if values == [manifest.values[name] for name in manifest.inputs]:
            break
        folder = folder.parent / digest(folder.name, values)
    return folder, manifest


def _manifest_in(folder: Place) -> SnapshotManifest | None:
    """Return the folder's manifest, or None if there is none.

    A part that is missing or truncated raises an error now, rather than after hours of reading.
    """
    if (folder / MANIFEST).state() is None:
        return None
    if (manifest := read_sealed(folder / MANIFEST, SnapshotManifest)) is None:
        raise _damaged(f"{folder / MANIFEST} is damaged", folder)
    parts = [*chain(*manifest.shards)]
    files = [Store(folder).files(part)[0] for part in parts]
    for part, file, state in zip(parts, files, folder.each(lambda file: file.state(), files), strict=True):
        if state is None or state.size != part.size:
            raise _damaged(f"{file} is {'damaged' if state else 'gone'}", folder)
    return manifest


def _read(folder: Place, parts: list[Shard]) -> Batches:
    try:
        with disk_errors():
            for part in parts:
                yield from Store(folder).batches(part)
    except Damaged as error:
        raise _damaged(str(error), folder) from None


def _damaged(what: str, folder: Place) -> PacklineError:
    return PacklineError(f"{what}. Restore it, or delete {folder} to compute the snapshot again.")


def _warn_of_other_values(manifest: SnapshotManifest, code: Code, folder: Place) -> None:
    names = sorted(name for name, value in code.values.items() if manifest.values.get(name, value) != value)
    if names:
        log.warning(
            f"The snapshot in {folder} was made with another value of {', '.join(names)}. If that changes "
            "the batches, put it in `key`."
        )


def _write(
    make_batches: Callable[[], Iterable[pa.RecordBatch]],
    writer: Writer,
    shard_func: ShardFunc | None,
    code: Code,
) -> Batches:
    try:
        writer.require_swap()
        made = make_batches()
        if isinstance(made, pa.RecordBatch | pa.Table) or not isinstance(made, Iterable):
            raise RecipeError(f"make_batches returned a {type(made).__name__}. Have it yield record batches.")
        for batch in made:
            if not isinstance(batch, pa.RecordBatch):
                raise RecipeError(
                    f"make_batches gave a {type(batch).__name__}. Have it yield record batches, "
                    "as from pyarrow.record_batch(columns) or a table's to_batches()."
                )
            pieces = _split_by_shard(batch, shard_func) if shard_func else [(None, batch)]
            with disk_errors():  # only around our own work: the caller's errors stay as they are
                for number, piece in pieces:
                    writer.add(number, piece)
            yield batch
        after = code_of(make_batches, shard_func).values
        inputs = [name for name, value in code.values.items() if after.get(name) == value]
        with disk_errors():
            writer.commit(code.values, inputs)
    finally:
        writer.close()


def _split_by_shard(batch: pa.RecordBatch, shard_func: ShardFunc) -> list[tuple[int | None, pa.RecordBatch]]:
    """Split the batch into (shard number, rows) pairs. The rows of each shard keep their order."""
    if not len(batch):
        return []
    given = shard_func(batch)
    try:
        numbers = np.asarray(given)
    except (ValueError, TypeError):
        numbers = np.asarray(None)
    if numbers.shape != (len(batch),) or numbers.dtype.kind not in "iu" or np.ma.is_masked(given):
        raise RecipeError(
            f"shard_func must give one integer for each row, with no nulls. For a batch of {len(batch):,} "
            f"rows it gave a {type(given).__name__} of {numbers.dtype}, with the shape {numbers.shape}."
        )
    order = np.argsort(numbers, kind="stable")
    names, starts = np.unique(numbers[order], return_index=True)
    return [
        (int(name), batch.take(rows)) for name, rows in zip(names, np.split(order, starts[1:]), strict=True)
    ]
