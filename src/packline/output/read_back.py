"""Read a version's files back and check them against the manifest, without the store or the recipe."""

import sqlite3
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from packline.errors import Unreadable
from packline.formats.base import Column, require
from packline.formats.tables.records import RecordFormat
from packline.model.example import Kind
from packline.model.rows import Rows
from packline.model.samples import Samples
from packline.model.values.arrays import Ints
from packline.output.blocks import blocks_of, fetch
from packline.output.layout import OutputLayout
from packline.output.origins import OriginsReader
from packline.output.version import RowFile, StoredFile, Version, require_size
from packline.packing.padding import unpadded
from packline.storage import Place
from packline.storage.documents import sha256
from packline.trainers.base import Tally
from packline.trainers.columns import lists

# The errors that the formats' readers raise on malformed bytes.
_MALFORMED = (
    *(ValueError, LookupError, TypeError, EOFError, OverflowError),
    *(pa.ArrowException, sqlite3.Error, struct.error, zlib.error),
)


@dataclass(frozen=True)
class WrittenFile:
    folder: Place
    file: RowFile
    layout: OutputLayout


@contextmanager
def intact(folder: Place, *files: StoredFile) -> Iterator[Path]:
    """Check the files' sizes and checksums. Yield the first file's local path, with the others beside it."""
    for file in files:
        require_size(folder, file)
    with (folder / files[0].name).on_disk([file.name for file in files[1:]]) as path:
        for file in files:
            if sha256(path.with_name((folder / file.name).name)) != file.sha256:
                raise Unreadable(f"{folder / file.name} does not have the checksum of what was written")
        yield path


def checked_rows(written: WrittenFile) -> Iterator[Rows]:
    """Yield a file's rows in batches. Raises `Unreadable` at the first fault. Totals are checked last."""
    folder, file, layout = written.folder, written.file, written.layout
    with ExitStack() as stack:
        path = stack.enter_context(intact(folder, file.file, *file.companions))
        origins_path = stack.enter_context(intact(folder, file.origins))
        stack.enter_context(intact(folder, file.blocks))
        tally = Tally()
        with _as_unreadable(folder / file.file.name):
            origins = OriginsReader(stack.enter_context(pa.OSFile(str(origins_path))))
            for batch in filter(len, layout.file_format.read(path, layout.file_spec)):
                names = layout.file_spec.schema.names
                require(
                    sorted(batch.schema.names) == sorted(names), f"its columns are not {', '.join(names)}"
                )
                rows = _decode(batch, origins.before(tally.rows + len(batch)), tally.rows, layout)
                tally += layout.profile.tally(rows)
                yield rows
            require(tally == file.tally, f"it holds {tally}, but {file.tally} went in")
            require(not origins.before(sys.maxsize).size, "its origins list more samples than it holds")


def rows_from(written: WrittenFile, first: int, most: int) -> Rows:
    """Read up to `most` rows, starting at row `first`. Only that row's block is read, so fewer may come."""
    folder, file, layout = written.folder, written.file, written.layout
    skipped = first
    for number, block in enumerate(blocks_of(folder, file)):  # noqa: B007
        if skipped < block.rows:
            break
        skipped -= block.rows
    with _as_unreadable(folder / file.file.name), (folder / file.origins.name).open() as origins_file:
        if isinstance(layout.file_format, RecordFormat):
            with (folder / file.file.name).open() as records:
                batch = layout.file_format.read_block(records, number, *block.ranges[0][:2]).slice(
                    skipped, most
                )
        else:
            columns = layout.file_format.decode(fetch(folder, file, block), block.rows, layout.file_spec)
            ends = slice(skipped, min(skipped + most, block.rows) + 1)
            batch = pa.record_batch({name: _lists(each, ends) for name, each in columns.items()})
        origins = OriginsReader(origins_file)
        origins.before(first)
        return _decode(batch, origins.before(first + len(batch)), first, layout)


def _lists(column: Column, ends: slice) -> pa.Array:
    offsets = column.offsets[ends]
    return lists(column.values[offsets[0] : offsets[-1]], offsets - offsets[0], column.values.dtype.name)


def origin_columns(folder: Place, file: RowFile) -> list[str]:
    """The names of the columns in a file's origins. Only the footer is read."""
    require_size(folder, file.origins)
    with _as_unreadable(folder / file.origins.name), (folder / file.origins.name).open() as origins:
        return list(pa.ipc.open_file(origins).schema.names)


def all_origins(folder: Place, file: RowFile) -> pa.Table:
    with intact(folder, file.origins) as path, _as_unreadable(folder / file.origins.name):
        return pa.ipc.open_file(path.read_bytes()).read_all()


@contextmanager
def _as_unreadable(file: Place) -> Iterator[None]:
    try:
        yield
    except (*_MALFORMED, OSError) as error:
        if getattr(error, "errno", None):  # a real disk error. Arrow and gzip raise OSError with no errno
            raise
        raise Unreadable(f"{file} did not read back as written: {error}") from None


def reaching_the_model(samples: Samples, layout: OutputLayout) -> Samples:
    """Drop each sample's padding, and its last token if that is only a label and is untrained."""
    if not layout.profile.tokenized:
        return samples
    samples = unpadded(samples)
    unused = layout.profile.label_only_tokens * (samples.trained[samples.offsets[1:] - 1] == 0)
    return samples.take(np.arange(len(samples)), samples.lengths - unused)


def places_of(samples: Samples, version: Version) -> list[str]:
    origins = zip(samples["input"].tolist(), samples["line"].tolist(), strict=True)
    return [f"{version.input_names[number]}, line {line}" for number, line in origins]


def problem_with(written: WrittenFile) -> str | None:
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


def _decode(batch: pa.RecordBatch, origins: Ints, first_row: int, layout: OutputLayout) -> Rows:
    """Decode columns into samples, and check that encoding the samples gives the same columns again.

    This proves that labels, masks, positions, boundaries and padding agree with the ids and with each other.
    """
    trainer, spec = layout.profile, layout.rows
    numbers, inputs, lines, slots, contents = origins
    numbers = numbers - first_row
    steps = np.diff(numbers, prepend=-1)
    require(np.count_nonzero(steps) == len(batch), "its origins list other rows than it holds")
    is_in_order = steps.min() >= 0 and steps.max() == 1 and origins[:-1].min() >= 0
    require(is_in_order, "its origins are out of order")
    lengths = slots + trainer.label_only_tokens
    _check_lengths(batch, first_row, layout)

    kind, per_record = (Kind.PAIR, 2) if layout.pairs else (Kind.CHAT, 1)
    outline = Samples.of(lengths, np.arange(len(lengths)) // per_record).with_columns(
        kind=np.full(len(lengths), kind, np.uint8), input=inputs, line=lines, content=contents
    )
    samples = trainer.decode(batch, Rows(layout.padding.apply(outline), numbers), spec)
    if not trainer.tokenized:
        return Rows(samples, numbers)
    ids, trained = samples.ids.astype(np.int32, copy=False), samples.trained.astype(np.bool_, copy=False)
    require(len(ids) == len(trained) == samples.offsets[-1], "its columns are not as long as its samples")
    if len(outside := np.flatnonzero(ids.view(np.uint32) >= layout.vocab_size)):
        row = first_row + numbers[np.searchsorted(samples.offsets[1:], outside[0], side="right")]
        raise ValueError(
            f"row {row} has the id {ids[outside[0]]}, outside the vocabulary of {layout.vocab_size:,}"
        )
    samples = samples.with_tokens(ids=ids, trained=trained.view(np.uint8))
    if spec.multiple > 1:  # pad the samples afresh, so that the comparison below checks their padding
        samples = layout.padding.apply(samples.take(np.arange(len(samples)), lengths))
    rows = Rows(samples, numbers)

    expected = trainer.encode(rows, spec)
    for name in batch.schema.names:
        if not batch[name].equals(expected[name]):
            row = next(n for n in range(len(batch)) if batch[name][n] != expected[name][n])
            raise ValueError(
                f"in row {first_row + row}, {name} does not agree with the ids and the boundaries"
            )
    return rows


def _check_lengths(batch: pa.RecordBatch, first_row: int, layout: OutputLayout) -> None:
    spec = layout.file_spec
    widths, schema = spec.widths, spec.schema
    for name, width in widths.items():
        column = batch[name]
        is_whole = column.type == schema.field(name).type and not column.null_count + column.values.null_count
        require(is_whole, f"{name} is not a list of {spec.dtype(name)} in each row")
        counts = np.diff(column.offsets.to_numpy())
        wrong = np.flatnonzero((counts > width) | (counts < (width if layout.profile.padded else 1)))
        if len(wrong):
            raise ValueError(
                f"in row {first_row + wrong[0]}, {name} has {counts[wrong[0]]:,} values, "
                f"but the length is {width:,}"
            )
