"""The store: Arrow shards under keys that say what they were made from. Deleting it only costs time.

<kind>/<key>.arrow        the data
<kind>/<key>.notes.arrow  the records that were left out, cut or warned of, if any
<kind>/<key>.json         the receipt, written last: a shard exists once this does
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import pyarrow as pa

from packline.errors import PacklineError
from packline.places import FileState, Place
from packline.store.files import FORMAT_VERSION, digest, read_json, write_json

_NOTES = pa.schema(
    [("line", pa.int64()), ("id", pa.string()), ("reason", pa.string()), ("message", pa.string())]
)
_NOTES_PER_BATCH = 10_000


class Note(NamedTuple):
    """What happened to a record that was left out, cut or warned of."""

    line: int  # counted from 0 at the start of its shard
    id: str | None  # as JSON text
    reason: str
    message: str


class Shard(msgspec.Struct, frozen=True, omit_defaults=True):
    """A shard's receipt. It holds no path, so it stays true when data or store are moved."""

    kind: str
    key: str
    size: int  # in bytes, of the data and the notes
    records: int
    notes: dict[str, int] = {}  # how many, by reason
    lines: int = 0  # of the source, blank ones included
    tokens: int = 0  # from the limit on, the slots that they fill
    rows: int = 0
    kinds: list[int] = []  # of the examples in it
    columns: list[str] = []  # that the recipe names, and that some record had


class _Hashes(msgspec.Struct):
    hashes: list[str]


@dataclass(frozen=True)
class Store:
    root: Place

    def path(self, kind: str, key: str, ending: str) -> Place:
        return self.root / kind / key[:2] / f"{key}{ending}"

    def find(self, kind: str, key: str) -> Shard | None:
        shard = read_json(self.path(kind, key, ".json"), Shard)
        return shard if shard is not None and shard.size == self.size(kind, key, bool(shard.notes)) else None

    def size(self, kind: str, key: str, has_notes: bool) -> int:
        states = [
            self.path(kind, key, ending).state() for ending in [".arrow", ".notes.arrow"][: 1 + has_notes]
        ]
        return sum(state.size for state in states if state)

    @contextmanager
    def writer(self, kind: str, key: str, schema: pa.Schema) -> Iterator["ShardWriter"]:
        """Write a shard. The block ends by calling `commit`."""
        with ExitStack() as files:
            yield ShardWriter(self, kind, key, schema, files)

    def batches(self, shard: Shard, ending: str = ".arrow") -> Iterator[pa.RecordBatch]:
        """The shard's data, mapped into memory rather than copied."""
        path = self.path(shard.kind, shard.key, ending)
        try:
            reader = pa.ipc.open_file(path.mapped())
            for number in range(reader.num_record_batches):
                yield reader.get_batch(number)
        except (pa.ArrowInvalid, FileNotFoundError):
            raise PacklineError(
                f"{path} is damaged or gone. Delete it and run again. On a cluster, check that every "
                "machine sees the store at this path."
            ) from None

    def notes(self, shard: Shard) -> Iterator[Note]:
        for batch in self.batches(shard, ".notes.arrow") if shard.notes else []:
            yield from map(Note, *(column.to_pylist() for column in batch.columns))

    def recall(self, file: FileState, purpose: str) -> list[str] | None:
        """The hashes that were remembered for a file in just this state."""
        known = read_json(self.path("hashes", digest(file.identity, purpose), ".json"), _Hashes)
        return known.hashes if known else None

    def remember(self, file: FileState, purpose: str, hashes: list[str]) -> None:
        if file.settled:
            write_json(self.path("hashes", digest(file.identity, purpose), ".json"), _Hashes(hashes))


def arrow_writer(path: Path, schema: pa.Schema) -> pa.ipc.RecordBatchFileWriter:
    return pa.ipc.new_file(str(path), schema.with_metadata({"format_version": str(FORMAT_VERSION)}))


class ShardWriter:
    def __init__(self, store: Store, kind: str, key: str, schema: pa.Schema, files: ExitStack) -> None:
        self._store, self._kind, self._key, self._files = store, kind, key, files
        self._scratch = files.enter_context(store.path(kind, key, ".arrow").staged())
        self._data = files.enter_context(arrow_writer(self._scratch, schema))
        self._notes: pa.ipc.RecordBatchFileWriter | None = None
        self._pending: list[Note] = []
        self._reasons: Counter[str] = Counter()

    def write(self, batch: pa.RecordBatch) -> None:
        self._data.write_batch(batch)

    def note(self, note: Note) -> None:
        """Notes must come in the order of their lines."""
        self._pending.append(note)
        self._reasons[note.reason] += 1
        if len(self._pending) == _NOTES_PER_BATCH:
            self._flush_notes()

    def _flush_notes(self) -> None:
        if self._notes is None:
            path = self._scratch.with_suffix(".notes.arrow")
            self._notes = self._files.enter_context(arrow_writer(path, _NOTES))
        self._notes.write_batch(
            pa.record_batch(list(map(list, zip(*self._pending, strict=True))), schema=_NOTES)
        )
        self._pending = []

    def commit(
        self,
        records: int,
        *,
        lines: int = 0,
        tokens: int = 0,
        rows: int = 0,
        kinds: Iterable[int] = (),
        columns: Iterable[str] = (),
    ) -> Shard:
        if self._pending:
            self._flush_notes()
        self._files.close()
        size = self._store.size(self._kind, self._key, bool(self._reasons))
        shard = Shard(
            self._kind,
            self._key,
            size,
            records,
            dict(self._reasons),
            lines,
            tokens,
            rows,
            sorted(kinds),
            sorted(columns),
        )
        write_json(self._store.path(self._kind, self._key, ".json"), shard)
        return shard
