"""How a `Reader` tells `packline gc` which version it reads. It does so in two ways, and either is enough.

- On a disk, the reader takes a shared lock on the version's manifest. The lock needs no write permission, and
  ends with the reader's process.
- The reader keeps renewing a note (an empty file) in <output>/.readers/, for storage whose locks don't
  reach other machines.
"""

import atexit
import fcntl
import logging
import os
import socket
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, BinaryIO

from packline.errors import PacklineError
from packline.output.history.folder import Output
from packline.output.version import MANIFEST
from packline.storage import Place
from packline.storage.base import Entry
from packline.storage.disk import DiskPlace
from packline.storage.documents import digest

log = logging.getLogger("packline")

NOTES = ".readers"

_RENEW_SECONDS = 300
_EXPIRY_SECONDS = 3600
_LOCKING = "locking"  # this word is in a note's name if its reader also holds the lock
_SECONDS_AT_EXIT = 5

_renewers: weakref.WeakKeyDictionary[threading.Thread, SimpleQueue[None]] = weakref.WeakKeyDictionary()


class VersionHold:
    """Stops `packline gc` from deleting a version for as long as this object exists."""

    def __init__(self, folder: Place) -> None:
        self._folder = folder
        lock, note = _share_lock(folder / MANIFEST), None
        ended: SimpleQueue[None] = SimpleQueue()
        with suppress(OSError, PacklineError):
            # A copy of a version gets no note: gc never deletes a copy, and the folder above it is not ours.
            if Output(folder.parent).exists:
                holder = f"{_machine()}.{_LOCKING}" if lock else _machine()
                note = folder.parent / NOTES / f"{folder.name}.{holder}.{uuid.uuid4().hex}"
        if note and _write(note):
            thread = threading.Thread(target=_renew, args=(note, ended), name="packline-hold", daemon=True)
            _renewers[thread] = ended
            thread.start()
        elif note and not lock:
            log.warning(
                f"This reader may not write to {note.parent}, so `packline gc --keep` can't know of it. "
                f"Keep {folder.name} with `packline tag`."
            )
        weakref.finalize(self, _release, lock, ended)

    def __reduce__(self) -> tuple[Any, ...]:
        """Give an unpickled copy its own hold, since a copy in another process may outlive this object."""
        return VersionHold, (self._folder,)


def _machine() -> str:
    return digest(socket.gethostname())[:12]


def _share_lock(manifest: Place) -> BinaryIO | None:
    if not isinstance(manifest, DiskPlace):
        return None
    file = manifest.open()
    try:
        fcntl.flock(file, fcntl.LOCK_SH)
    except OSError:  # not every file system has locks
        file.close()
        return None
    return file


def _write(note: Place) -> bool:
    with suppress(OSError, PacklineError):
        note.write_bytes(b"")
        return True
    return False


def _renew(note: Place, ended: SimpleQueue[None]) -> None:
    """Keep rewriting the note until the hold ends, and then delete it.

    A forked worker does not inherit this thread, so the parent's note stays when the worker exits.
    """
    while True:
        try:
            ended.get(timeout=_RENEW_SECONDS)
            break
        except Empty:
            _write(note)
    with suppress(OSError, PacklineError):
        note.delete()


def _release(lock: BinaryIO | None, ended: SimpleQueue[None]) -> None:
    """End a hold without blocking: the garbage collector may call this inside any code, even S3's client."""
    if lock:
        lock.close()
    ended.put(None)


@atexit.register
def _delete_notes() -> None:
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    for thread, ended in list(_renewers.items()):
        ended.put(None)
        thread.join(max(0, deadline - time.monotonic()))


def is_being_read(output: Output, fingerprint: str) -> bool:
    if _is_locked(output.version(fingerprint) / MANIFEST):
        return True
    # For readers on this machine that hold the lock, the check above is enough. Their notes are ignored, so
    # gc need not wait for a killed reader's note to expire.
    here = f"{fingerprint}.{_machine()}.{_LOCKING}."
    return any(
        note.name.startswith(f"{fingerprint}.") and not note.name.startswith(here) and not _has_expired(note)
        for note in (output.root / NOTES).walk()
    )


def expired_notes(output: Output) -> Iterator[Entry]:
    return (note for note in (output.root / NOTES).walk() if note.name.count(".") > 1 and _has_expired(note))


def _has_expired(note: Entry) -> bool:
    return note.modified < time.time() - _EXPIRY_SECONDS


def _is_locked(manifest: Place) -> bool:
    if not isinstance(manifest, DiskPlace):
        return False
    mode = "r+b" if os.access(manifest.path, os.W_OK) else "rb"  # NFS locks only what is open for writing
    with suppress(OSError), manifest.path.open(mode) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
