"""Write a snapshot's parts, commit them, and delete the parts that other writers abandoned."""

import logging
import re
import time
import uuid
from collections import Counter, defaultdict
from contextlib import suppress

import msgspec
import pyarrow as pa

from packline.errors import PacklineError, RecipeError
from packline.output.history.lease import EXPIRY_HOURS
from packline.storage import Place
from packline.storage.documents import read_sealed, seal
from packline.store.compression import FRAMES, to_frame
from packline.store.shards import Shard, Store

log = logging.getLogger("packline")

MANIFEST = "snapshot.json"
MAX_SHARDS = 10_000

_PART_BYTES = 64 << 20
_WAITING_BYTES = 256 << 20  # the limit on batches that wait in memory, over all shards
_FINGERPRINT, _WRITER = re.compile(r"[0-9a-f]{32}"), re.compile(r"writer-[0-9a-f]{32}")


class SnapshotManifest(msgspec.Struct):
    shards: list[list[Shard]]  # the parts of each shard, in order
    values: dict[str, str]  # digests of the variables that the code read
    inputs: list[str] = []  # the variables that stayed the same during the pass, and so are not counters


class Writer:
    """Writes one snapshot. Each part is written in one go, so no file stays open, even with many shards."""

    def __init__(self, folder: Place, codec: str) -> None:
        self._folder, self._codec = folder, codec
        self._name = f"writer-{uuid.uuid4().hex}"
        self._waiting: dict[int | None, list[pa.RecordBatch]] = defaultdict(list)
        self._sizes: Counter[int | None] = Counter()
        self._rows: Counter[int | None] = Counter()
        self._size = 0
        self._parts: dict[int | None, list[Shard]] = {}
        self._may_be_committed = False

    def require_swap(self) -> None:
        """Check that the storage supports the commit, so that a failure comes before the batches are made."""
        (self._folder / self._name / MANIFEST).require_swap()

    def add(self, number: int | None, batch: pa.RecordBatch) -> None:
        """Add a batch to the shard `number`. If `number` is None, each part becomes a shard of its own."""
        self._parts.setdefault(number, [])
        if len(self._parts) > MAX_SHARDS:
            raise RecipeError(f"shard_func names over {MAX_SHARDS:,} shards. Have it take a remainder.")
        frame = to_frame(batch, self._codec)  # a copy, since `make_batches` may reuse its buffer
        self._waiting[number].append(frame)
        self._sizes[number] += (size := frame.nbytes + 1000)  # 1000 bytes for Arrow's overhead per frame
        self._rows[number] += len(batch)
        self._size += size
        if self._sizes[number] >= _PART_BYTES:
            self._flush(number)
        elif self._size >= _WAITING_BYTES:
            self._flush(self._sizes.most_common(1)[0][0])

    def _flush(self, number: int | None) -> None:
        key = f"{sum(map(len, self._parts.values())):08d}"
        with Store(self._folder, "none").writer(self._name, key, FRAMES) as writer:
            for frame in self._waiting.pop(number):
                writer.write(frame)
            self._parts[number].append(writer.commit(self._rows.pop(number)))
        self._size -= self._sizes.pop(number)

    def commit(self, values: dict[str, str], inputs: list[str]) -> None:
        """Write the remaining parts and the manifest. If several writers commit, the first one wins."""
        for number in list(self._waiting):
            self._flush(number)
        if None in self._parts:
            shards = [[part] for part in self._parts[None]]
        else:
            shards = [self._parts[number] for number in sorted(self._parts, key=lambda each: each or 0)]
        store, parts = Store(self._folder), [part for parts in shards for part in parts]
        if self._folder.each(lambda part: store.find(part.kind, part.key), parts) != parts:
            log.warning(f"No snapshot was kept: {self._folder} was cleared while it was being written.")
            return
        for part in parts:  # unlike a store's shard, a part is not rebuilt if a power cut damages it
            store.files(part)[0].sync()
        manifest = seal(SnapshotManifest(shards, values, inputs))
        self._may_be_committed = True  # a swap that raises may still have happened, so the parts must stay
        (self._folder / MANIFEST).swap(lambda old: None if old else manifest)
        self._may_be_committed = (self._folder / MANIFEST).read_bytes() == manifest

    def close(self) -> None:
        """Delete this writer's parts, unless the snapshot may be made of them."""
        if not self._may_be_committed:
            with suppress(OSError, PacklineError):  # if this fails, `clear_expired` deletes them later
                (self._folder / self._name).delete_folder()


def snapshots_in(root: Place) -> list[Place]:
    return [root / name for name in root.children() or {} if _FINGERPRINT.fullmatch(name)]


def clear_expired(folders: list[Place]) -> None:
    """Delete the parts of writers that were killed. Without write permission, the parts are left alone."""
    cutoff = time.time() - 3600 * EXPIRY_HOURS
    for folder in folders:
        with suppress(OSError, PacklineError):
            writers = set(filter(_WRITER.fullmatch, folder.children() or {}))
            for name in writers - _committed_writers(folder, writers):
                entries = list((folder / name).walk())
                is_expired = entries and all(entry.modified < cutoff for entry in entries)
                if is_expired and name not in _committed_writers(folder, writers):
                    (folder / name).delete_folder()
                    folder.delete_if_empty()


def _committed_writers(folder: Place, writers: set[str]) -> set[str]:
    """Return the writers whose parts the manifest lists, or all `writers` if the manifest is damaged."""
    if (folder / MANIFEST).state() is None:
        return set()
    manifest = read_sealed(folder / MANIFEST, SnapshotManifest)
    return {part.kind for parts in manifest.shards for part in parts} if manifest else writers
