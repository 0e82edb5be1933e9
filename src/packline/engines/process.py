"""Settings for a process that is packline's own: a worker, or the command line. Never a caller's."""

import ctypes
import gc
import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any, TextIO

from packline.errors import printable

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h

is_ours = False


class _HidePandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ImportError(name)


class _Escaping:
    """A text stream that escapes control characters, and what its encoding lacks."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        encoding = self.stream.encoding or "utf-8"
        self.stream.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def escape_output() -> None:
    """From now on, nothing that is printed can steer the terminal, even from a transform or a traceback."""
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, name):
            setattr(sys, name, _Escaping(unescaped(stream)))


def unescaped(stream: TextIO) -> TextIO:
    """For packline's own colours and cursor moves. Any other text in them must be made printable first."""
    return stream.stream if isinstance(stream, _Escaping) else stream


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def freeze_imports() -> None:
    """Spare collections the modules: Spark makes one after each task, and Python several as it ends.

    It must come before any user's code, since it is a collection that closes the files which that left open.
    """
    gc.freeze()


def tune_process() -> None:
    global is_ours
    is_ours = True
    escape_output()
    gc.set_threshold(500_000)  # imports and tasks make many small objects, and few cycles
    import pyarrow as pa

    # Each task needs what the last one freed, and fresh pages are slow to get, above all in a VM.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        pa.set_memory_pool(pa.system_memory_pool())  # so that Arrow and NumPy share one heap

    # The first pa.array() imports pandas if it can, just to see whether it was given a Series. That takes
    # a third of a second. Arrow looks again when it really needs pandas.
    sys.meta_path.insert(0, _HidePandas())
    try:
        pa.array([])
    finally:
        del sys.meta_path[0]
