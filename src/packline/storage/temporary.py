"""Folders among the machine's temporary files. `packline gc` finds the ones that killed processes leave."""

import fcntl
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packline.errors import naming

_NAME = re.compile(r"packline-[0-9a-f]{32}")


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Give an empty folder, and delete it afterwards. A lock shows that its process is still alive."""
    outer = Path(tempfile.gettempdir(), f"packline-{uuid.uuid4().hex}")
    try:
        with naming(outer.parent):
            outer.mkdir(0o700)
            lock = (outer / "lock").open("w")
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (outer / "files").mkdir()
            yield outer / "files"
    finally:
        shutil.rmtree(outer, ignore_errors=True)


def is_abandoned(folder: Path) -> bool | None:
    """Whether the process that `temporary_folder` gave this folder has died. None if that can't be seen."""
    try:
        if not folder.is_dir():  # it is made after the lock is taken
            return None
        with (folder.parent / "lock").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def abandoned_folders() -> Iterator[Path]:
    """Yield this user's temporary folders whose processes have died."""
    for outer in Path(tempfile.gettempdir()).glob("packline-*"):
        with suppress(OSError):  # it was deleted just now
            is_ours = _NAME.fullmatch(outer.name) and not outer.is_symlink()
            if is_ours and outer.stat().st_uid == os.getuid() and is_abandoned(outer / "files"):
                yield outer
