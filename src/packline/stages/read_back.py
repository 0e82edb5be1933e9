"""Read a version's files back, and check them against its manifest. It takes no store and no recipe."""

import sqlite3
import struct
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from packline.errors import PacklineError
from packline.packing.samples import Ints, Kind, Rows, Samples, offsets_of
from packline.places import Place
from packline.records.formats.base import require
from packline.records.layout import Layout
from packline.records.trainers.base import Tally
from packline.stages.manifests import RecordFile, StoredFile, Version
from packline.stages.tables import ORIGINS
from packline.store.files import read_json, sha256
from packline.store.output import MANIFEST

# What a reader raises on bytes that are not of its format.
_MALFORMED = (
    *(ValueError, LookupError, TypeError, EOFError, OverflowError),
    *(pa.ArrowException, sqlite3.Error, struct.error, zlib.error),
)


class Unreadable(PacklineError):
    """A file is not what was written. The message names it, and leaves the remedy to the caller."""


@dataclass(frozen=True)
class Written:
    folder: Place
    file: RecordFile
    layout: Layout


def read_version(folder: Place) -> Version:
    version = read_json(folder / MANIFEST, Version)
    if version is None or not (version.record_files and version.other_files):
        raise Unreadable(f"{folder / MANIFEST} is damaged, or is not packline's")
    if not version.layout.is_known:
        raise PacklineError(f"{folder / MANIFEST} was written by a newer packline. Upgrade to read it.")
    return version


@contextmanager
def intact(folder: Place, *files: StoredFile) -> Iterator[Path]:
    """The path of the first, with the others beside it, once all have their sizes and checksums."""
    for file in files:
        if (state := (folder / file.name).state()) is None:
            raise Unreadable(f"{folder / file.name} is missing")
        if state.size != file.size:
            raise Unreadable(f"{folder / file.name} has {state.size:,} bytes, but {file.size:,} were written")
    with (folder / files[0].name).on_disk([file.name for file in files[1:]]) as path:
        for file in files:
            if sha256(path.with_name((folder / file.name).name)) != file.sha256:
                raise Unreadable(f"{folder / file.name} does not have the checksum of what was written")
        yield path


def checked_rows(written: Written) -> Iterator[Rows]:
    """A file's rows, some at a time. Raises `Unreadable` at the first fault. Counts are compared last."""
    folder, file, layout = written.folder, written.file, written.layout
    with ExitStack() as stack:
        path = stack.enter_context(intact(folder, file.file, *file.companions))
        origins_path = stack.enter_context(intact(folder, file.origins))
        tally = Tally()
        try:
            origins = _read_origins(origins_path)
            for batch in filter(len, layout.file_format.read(path, layout.file_spec)):
                rows = _decode(batch, origins, tally.rows, layout)
                tally += layout.profile.tally(rows)
                yield rows
            require(tally == file.tally, f"it holds {tally}, but {file.tally} went in")
            require(tally.samples == origins.shape[1], "its origins list more samples than it holds")
        except (*_MALFORMED, OSError) as error:
            if getattr(error, "errno", None):  # the disk's fault. Arrow and gzip raise OSError without one
                raise
            raise Unreadable(f"{folder / file.file.name} did not read back as written: {error}") from None


def problem_with(written: Written) -> str | None:
    try:
        for _ in checked_rows(written):
            pass
    except Unreadable as error:
        return str(error)
    return None


def problem_with_bytes(folder: Place, file: StoredFile) -> str | None:
    try:
        with intact(folder, file):
            return None
    except Unreadable as error:
        return str(error)


def _read_origins(path: Path) -> Ints:
    with pa.OSFile(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
    origins: Ints = np.array([table[name].to_numpy() for name in ORIGINS.names], np.int64)
    steps = np.diff(origins[0], prepend=-1)
    require(((steps == 0) | (steps == 1)).all() and origins.min() >= 0, "its origins are out of order")
    return origins


def _decode(batch: pa.RecordBatch, origins: Ints, first_row: int, layout: Layout) -> Rows:
    """The samples that the origins mark out in these columns, if they give the very same columns again.

    So labels, masks, positions, boundaries and padding all agree with the ids, and with each other.
    """
    trainer, spec = layout.profile, layout.rows
    first, stop = np.searchsorted(origins[0], [first_row, first_row + len(batch)])
    numbers, inputs, lines, slots = origins[:, first:stop]
    numbers = numbers - first_row
    require(len(numbers) and numbers[-1] + 1 == len(batch), "it has more rows than its origins list")
    lengths = slots + trainer.label_only_tokens
    _check_lengths(batch, first_row, layout)

    ids, trained = trainer.tokens(batch, numbers, slots, spec)
    require(len(ids) == len(trained) == lengths.sum(), "its columns are not as long as its samples")
    if len(outside := np.flatnonzero(ids.view(np.uint32) >= layout.vocab_size)):
        row = first_row + numbers[np.searchsorted(np.cumsum(lengths), outside[0], side="right")]
        raise ValueError(
            f"row {row} has the id {ids[outside[0]]}, outside the vocabulary of {layout.vocab_size:,}"
        )
    kinds = np.resize([Kind.CHOSEN, Kind.REJECTED] if layout.pairs else Kind.CHAT, len(slots)).astype(
        np.uint8
    )
    rows = Rows(Samples(ids, trained.view(np.uint8), offsets_of(lengths), inputs, lines, kinds), numbers)

    expected = trainer.columns(rows, spec)
    for name in expected.schema.names:
        if not batch[name].equals(expected[name]):
            row = next(n for n in range(len(batch)) if batch[name][n] != expected[name][n])
            raise ValueError(
                f"in row {first_row + row}, {name} does not agree with the ids and the boundaries"
            )
    return rows


def _check_lengths(batch: pa.RecordBatch, first_row: int, layout: Layout) -> None:
    widths = layout.profile.widths(layout.rows)
    require(sorted(batch.schema.names) == sorted(widths), f"its columns are not {', '.join(widths)}")
    for name, width in widths.items():
        column = batch[name]
        is_whole = column.type == pa.list_(pa.int32()) and not column.null_count + column.values.null_count
        require(is_whole, f"{name} is not a list of int32 in each row")
        counts = np.diff(column.offsets.to_numpy())
        wrong = np.flatnonzero((counts > width) | (counts < (width if layout.profile.padded else 1)))
        if len(wrong):
            raise ValueError(
                f"in row {first_row + wrong[0]}, {name} has {counts[wrong[0]]:,} values, "
                f"but the length is {width:,}"
            )
