"""Settings for a process that is packline's own: a worker, or the command line. Never a caller's."""

import gc
import sys

import pyarrow as pa


class _HidePandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ImportError(name)


def tune_process() -> None:
    gc.set_threshold(100_000)  # tasks make many small objects and few cycles
    # The first pa.array() imports pandas if it can, just to see whether it was given a Series. That takes
    # a third of a second. Arrow looks again when it really needs pandas.
    sys.meta_path.insert(0, _HidePandas())
    try:
        pa.array([])
    finally:
        del sys.meta_path[0]
