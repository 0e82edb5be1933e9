"""The store: Arrow shards under keys that say what they were made from. Deleting it only costs time.

In <kind>/<the key's first two digits>/:

<key>.<checksum>.arrow        the data
<key>.<checksum>.notes.arrow  the records that were left out, cut or warned of, if any
<key>.json                    the receipt, written last: a shard exists once this does

A file's name holds its checksum, so two writers of one key can't spoil each other's shard.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pyarrow as pa

from packline.errors import Damaged
from packline.model.reasons import Note
from packline.model.samples import Samples
from packline.model.values.field_types import FieldType
from packline.packing.lengths import Lengths
from packline.sources.transform_dependencies import Dependency
from packline.storage import Place
from packline.storage.documents import FORMAT_VERSION, checksum, file_checksum, read_sealed, write_sealed
from packline.store.compression import FRAMES, Compression, codec_for, from_frames, to_frame

T = TypeVar("T")

# The folders that `packline gc` looks in.
SHARD_KINDS = ("export", "filter", "redact", "traits", "assignments", "tokenize", "limit", "draw", "pack")
_DOCUMENT_KINDS = ("inputs", "subsets", "files")  # small documents, with no data beside them
_KINDS_OF_0_1_0 = ("mask", "unfillable")
KINDS = (*SHARD_KINDS, "tokenizer", *_DOCUMENT_KINDS, *_KINDS_OF_0_1_0)

_NOTES = pa.schema(
    [
        ("number", pa.int64()),
        ("line", pa.int64()),
        *((name, pa.string()) for name in ("id", "reason", "message")),
    ]
)
_NOTES_PER_BATCH = 10_000
_ENDINGS = (".arrow", ".notes.arrow")


class Amount(msgspec.Struct, frozen=True, array_like=True, gc=False):
    records: int
    tokens: int


class FileLines(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The lines that a shard has of one file."""

    lines: int
    digest: int
    has_record: bool


def short_digest(lines_digest: str) -> int:
    return int(lines_digest[:15], 16)


class Shard(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A shard's receipt. It holds no paths, so it stays valid when the source data or the store is moved."""

    kind: str
    key: str
    checksums: tuple[str, ...]  # of the data, and of the notes if there are any
    size: int  # the bytes of the data and the notes together
    records: int
    notes: dict[str, int] = {}  # how many records have a note, by reason
    outcome: str = ""  # a digest of the data, if it depends on code that the key can't cover
    stands_for: str = ""  # what later keys cover in place of `key`, if shards with several keys may be alike

    # Fields of export's shards.
    lines: int = 0  # how many lines of the source the shard covers, blank ones included
    lines_digest: str = ""  # a digest of those lines, independent of the rules that they were read with
    files: tuple[FileLines, ...] = ()  # if the lines are those of a group of small files
    kinds: tuple[int, ...] = ()  # the kinds of example in the shard
    labelled: int = 0  # how many examples have a label
    truths: int = 0  # how many prompts have a ground truth
    added: int = 0  # how many more records than lines a transform gave
    unprompted: int = 0  # how many chats have only blank prompts
    unseen: tuple[str, ...] = ()  # the columns that the recipe names and that no record had
    excluded: tuple[tuple[str, int], ...] = ()  # the column and position of each value of `not` that was met
    unused: tuple[str, ...] = ()  # the fields that kept records have and that nothing uses
    held_out: dict[str, int] = {}  # how many records their `split` column holds out, by split
    dependencies: tuple[Dependency, ...] = ()  # what a transform used. Any change makes the shard stale
    images: int = 0  # also in pack's shards. An image counts each time that it occurs
    image_cuts: tuple[int, ...] = ()  # if its images are still unopened, each piece's first record number
    names_files: bool = False  # whether any of those images is a file, which may change

    # Fields of curate's shards.
    filters_used: tuple[tuple[Dependency, ...], ...] = ()  # as `dependencies`, for each of the user's filters
    openings: int = 0
    in_context: int = 0  # how many records have more than a prompt: later user turns, or a system prompt

    # Fields of the shards of tokenize and pack.
    tokens: int = 0  # in pack, only the tokens that take a slot
    splits: tuple[Amount, ...] = ()  # how `records` and `tokens` divide, by the split's number
    lengths: Lengths | None = None
    samples: int = 0
    rows: int = 0
    row_tokens: int = 0  # the most tokens in one row
    row_samples: int = 0  # the most samples in one row
    kept: dict[str, FieldType] = {}  # the types of the fields that stay with the samples
    record: dict[str, FieldType] = {}  # the types of an untokenized record's fields
    record_bytes: int = 0  # the size of those records as JSON
    image_tokens: int = 0
    row_images: int = 0  # the most images in one row
    token_shards: tuple[int, ...] = ()  # for a pack group that holds no tokens. See `token_index.py`

    @property
    def identity(self) -> str:
        """The string that stands for this shard in the keys of shards made from it."""
        return (self.stands_for or self.key) + self.outcome

    @property
    def parts(self) -> tuple[FileLines, ...]:
        """What an export shard has of each of its files. A file's digest is the same in a group as alone."""
        return self.files or (
            FileLines(self.lines, short_digest(self.lines_digest), bool(self.records or self.notes)),
        )

    @property
    def file_starts(self) -> tuple[int, ...]:
        """The line of an export shard at which each file after the first starts."""
        return tuple(accumulate(each.lines for each in self.files[:-1]))


@dataclass(frozen=True)
class Store:
    root: Place
    compression: Compression = "auto"  # used only for writing, since any codec can be read

    def path(self, kind: str, key: str, ending: str = ".json") -> Place:
        return self.root / f"{kind}/{key[:2]}/{key}{ending}"

    def files(self, shard: Shard) -> list[Place]:
        """Return the shard's data file, and then its notes file if it has one."""
        endings = zip(shard.checksums, _ENDINGS, strict=False)
        return [self.path(shard.kind, shard.key, f".{each}{ending}") for each, ending in endings]

    def find(self, kind: str, key: str) -> Shard | None:
        """Return a shard's receipt if its files have the right total size.

        Checksums are compared only when a shard is read, which a rerun rarely needs to do.
        """
        shard = self.recall(kind, key, Shard)
        return shard if shard and shard.size == self._size(shard) else None

    def _size(self, shard: Shard) -> int:
        return sum(state.size for file in self.files(shard) if (state := file.state()))

    def recall(self, kind: str, key: str, form: type[T]) -> T | None:
        return read_sealed(self.path(kind, key), form)

    def remember(self, kind: str, key: str, document: Any) -> None:
        write_sealed(self.path(kind, key), document)

    @contextmanager
    def writer(
        self, kind: str, key: str, schema: pa.Schema, *, compact: bool = False
    ) -> Iterator["ShardWriter"]:
        """Open a writer for a shard. The caller must call `commit` at the end of the `with` block.

        A `compact` shard is compressed even on a disk, which suits one that is seldom read.
        """
        codec = codec_for(self.compression, self.root, compact=compact)
        with ExitStack() as staging, ExitStack() as files:
            yield ShardWriter(self, kind, key, schema, codec, staging, files)

    def batches(self, shard: Shard) -> Iterator[pa.RecordBatch]:
        """The shard's data. Unless it is compressed, it is mapped into memory rather than copied."""
        return _read(self.files(shard)[0], shard.checksums[0])

    def samples(self, shard: Shard, *, tokens: bool = True) -> Samples:
        """The data of a shard that holds `Samples`, with or without the per-token columns."""
        return Samples.from_batch(next(self.batches(shard)), tokens=tokens)

    def notes(self, shard: Shard) -> Iterator[Note]:
        for batch in _read(self.files(shard)[1], shard.checksums[1]) if shard.notes else []:
            columns = {"number": batch["line"]} | dict(zip(batch.schema.names, batch.columns, strict=True))
            yield from map(
                Note, *(column.to_pylist() for column in columns.values())
            )  # 0.1.0 stored no number

    def check(self, shard: Shard) -> None:
        for file, expected in zip(self.files(shard), shard.checksums, strict=True):
            _checked(file, expected)


def _checked(file: Place, expected: str) -> pa.Buffer:
    try:
        data = file.mapped().read_buffer()
    except FileNotFoundError:
        raise Damaged(f"{file} is gone") from None
    if checksum(data if data.size else b"") != expected:
        raise Damaged(f"{file} is damaged")
    return data


def _read(file: Place, expected: str) -> Iterator[pa.RecordBatch]:
    reader = pa.ipc.open_file(_checked(file, expected))
    for number in range(reader.num_record_batches):
        batch = reader.get_batch(number)
        yield from from_frames(batch) if batch.schema.equals(FRAMES) else [batch]


def arrow_writer(sink: Path | pa.NativeFile, schema: pa.Schema) -> pa.ipc.RecordBatchFileWriter:
    stamped = schema.with_metadata({"format_version": str(FORMAT_VERSION)})
    return pa.ipc.new_file(str(sink) if isinstance(sink, Path) else sink, stamped)


class ShardWriter:
    def __init__(
        self,
        store: Store,
        kind: str,
        key: str,
        schema: pa.Schema,
        codec: str,
        staging: ExitStack,
        files: ExitStack,
    ) -> None:
        self._store, self._kind, self._key = store, kind, key
        self._staging, self._files = staging, files
        self._codec = codec
        scratch = staging.enter_context(store.path(kind, key, ".arrow").staged())
        self._paths = [scratch.with_name(key + ending) for ending in _ENDINGS]
        self._data = files.enter_context(
            arrow_writer(self._paths[0], schema if self._codec == "none" else FRAMES)
        )
        self._notes: pa.ipc.RecordBatchFileWriter | None = None
        self._pending: list[Note] = []
        self.reasons: Counter[str] = Counter()

    def write(self, batch: pa.RecordBatch) -> None:
        self._data.write_batch(batch if self._codec == "none" else to_frame(batch, self._codec))

    def note(self, note: Note) -> None:
        """Notes must come in the order of their numbers."""
        self._pending.append(note)
        self.reasons[note.reason] += 1
        if len(self._pending) == _NOTES_PER_BATCH:
            self._flush_notes()

    def _flush_notes(self) -> None:
        if self._notes is None:
            self._notes = self._files.enter_context(arrow_writer(self._paths[1], _NOTES))
        self._notes.write_batch(
            pa.record_batch(list(map(list, zip(*self._pending, strict=True))), schema=_NOTES)
        )
        self._pending = []

    def commit(self, records: int, **facts: Any) -> Shard:
        """Move the files into place, and then write the receipt. `facts` are the receipt's other fields."""
        if self._pending:
            self._flush_notes()
        self._files.close()
        paths = self._paths[: 1 + bool(self.reasons)]
        checksums, size = tuple(map(file_checksum, paths)), sum(path.stat().st_size for path in paths)
        shard = Shard(self._kind, self._key, checksums, size, records, dict(self.reasons), **facts)
        for path, file in zip(paths, self._store.files(shard), strict=True):
            path.rename(path.with_name(file.name))
        self._staging.close()
        self._store.remember(self._kind, self._key, shard)
        return shard
