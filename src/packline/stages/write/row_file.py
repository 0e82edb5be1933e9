"""Write one row file with its origins and blocks, unless it exists, and leave a receipt in the store."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from packline.model.rows import Rows
from packline.model.values.arrays import stretch_starts
from packline.output.blocks import list_blocks
from packline.output.images import ImageList
from packline.output.layout import OutputLayout
from packline.output.origins import origins_of, origins_schema
from packline.output.read_back import problem_with_bytes
from packline.output.version import RowFile, StoredFile, StoredImages
from packline.stages.write.file_plan import RowRange
from packline.storage import Place
from packline.storage.documents import digest, sha256
from packline.store.shards import Shard, Store, arrow_writer
from packline.store.token_index import TokenPool
from packline.trainers.base import Tally

_BATCH_SLOTS = 1 << 20  # a whole group's columns at once would take far more memory


@dataclass(frozen=True)
class FileTask:
    store: Store
    ranges: list[RowRange]
    layout: OutputLayout
    folder: Place
    name: str
    number: int  # the file's position among the version's row files
    tokens: dict[int, Shard]  # the token shards that its groups point at, by id
    images: StoredImages | None = None

    @property
    def names(self) -> list[str]:
        """The names of the row file and the files that go with it, in the order of `RowFile.parts`."""
        ours = (f"{kind}/{self.number:05d}.{kind}" for kind in ("origins", "blocks"))
        return [self.name, *self.layout.file_format.companions(self.name), *ours]

    @property
    def key(self) -> str:
        return file_key(self.folder / self.name)


def file_key(file: Place) -> str:
    """The store key of a row file's receipt."""
    return digest(str(file))


class Receipt(msgspec.Struct):
    """The store's note of a finished row file, so that a rerun need not write or read the file again."""

    written: RowFile
    states: list[str | None]  # the identity of each of `written.parts`, when last known to be right


def states_of(task: FileTask) -> list[str | None]:
    return [state and state.identity for state in ((task.folder / name).state() for name in task.names)]


def check_or_write(doubtful: tuple[FileTask, RowFile | None]) -> tuple[RowFile, bool]:
    """Write a row file unless an intact one exists. Returns the file, and whether it was written."""
    task, written = doubtful
    states = states_of(task)
    if written and None not in states and _intact(task, written):
        task.store.remember("files", task.key, Receipt(written, states))
        return written, False
    written = write_file(task)
    task.store.remember("files", task.key, Receipt(written, states_of(task)))
    return written, True


def _intact(task: FileTask, written: RowFile) -> bool:
    if [stored.name for stored in written.parts] != task.names:
        return False
    return not any(problem_with_bytes(task.folder, stored) for stored in written.parts)


def write_file(task: FileTask) -> RowFile:
    layout, trainer = task.layout, task.layout.profile
    images = ImageList(task.folder, task.images) if task.images else None
    tally = Tally()  # counted from the samples, so that verify can check the trainer and format against it

    def batches(origins: pa.ipc.RecordBatchFileWriter) -> Iterator[pa.RecordBatch]:
        nonlocal tally
        for rows in (rows for each in task.ranges for rows in _row_batches(task, each, images)):
            origins.write_batch(origins_of(rows, tally.rows, trainer.label_only_tokens, layout.kept))
            tally += trainer.tally(rows)
            yield trainer.encode(rows, layout.rows)

    def stored(name: str, path: Path) -> StoredFile:
        return StoredFile(name, path.stat().st_size, sha256(path))

    *names, origins_name, blocks_name = task.names
    aside = task.folder.parent  # so that a task that is killed leaves no scraps in the version
    with (
        (task.folder / task.name).staged(durable=True, within=aside) as path,
        (task.folder / origins_name).staged(durable=True, within=aside) as origins_path,
        (task.folder / blocks_name).staged(durable=True, within=aside) as blocks_path,
    ):
        with arrow_writer(origins_path, origins_schema(layout.kept)) as origins:
            blocks = layout.file_format.write(path, batches(origins), layout.file_spec)
        paths = [path.with_name(name.rpartition("/")[2]) for name in names]
        blocks_path.write_bytes(list_blocks(blocks, paths))
        file, *companions = map(stored, names, paths)
        ours = stored(origins_name, origins_path), stored(blocks_name, blocks_path)
        return RowFile(file, companions, *ours, tally)


def _row_batches(task: FileTask, part: RowRange, images: ImageList | None) -> Iterator[Rows]:
    rows = Rows.from_batch(next(task.store.batches(part.group))).slice(part.start, part.stop)
    pool = TokenPool(rows.samples, task.store, task.tokens, task.layout.padding)
    rows = Rows(pool.samples, rows.numbers)
    offsets = (
        np.arange(len(rows) + 1) * task.layout.rows.length if task.layout.profile.padded else rows.offsets
    )
    for ends in pairwise(stretch_starts(offsets, _BATCH_SLOTS)):
        some = rows.slice(*ends)
        samples = pool.with_tokens(some.samples)
        if samples.per_token:
            samples = samples.with_tokens(ids=samples.ids.astype(np.int32, copy=False))
        yield Rows(images.numbered(samples) if images else samples, some.numbers)
