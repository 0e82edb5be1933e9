"""Settings for packline's own processes: the workers and the command line. Never for a caller's process."""

import ctypes
import gc
import math
import os
import sys
from functools import cache

from packline.engines import cgroups
from packline.engines.terminal import escape_output

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h

is_ours = False  # whether this is one of packline's own processes; `tune_process` sets it


class _HidePandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ImportError(name)


def usable_cores() -> int:
    """The cores that this process may run on, or its CPU quota if that is less. A quota is rounded up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, math.ceil(cgroups.cpu_quota() or cores))


@cache
def freeze_imports() -> None:
    """Exclude the modules imported so far from garbage collection, to make collections faster.

    Spark runs a collection after each task, and Python runs several at exit. Call this before any user code
    runs: the files that such code leaves open are closed only by a collection.
    """
    gc.freeze()


def release_memory() -> None:
    """Give the freed memory back to the system. `tune_process` otherwise keeps it for the next task."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def tune_process() -> None:
    global is_ours
    is_ours = True
    escape_output()
    gc.set_threshold(500_000)  # imports and tasks make many small objects, and few cycles
    import pyarrow as pa

    pa.set_cpu_count(min(pa.cpu_count(), usable_cores()))  # Arrow counts the host's cores

    # Keep freed memory for the next task, since getting new pages from the system is slow, above all in a VM.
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
