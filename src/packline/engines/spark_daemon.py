"""Replaces `pyspark.daemon` to start the Python workers, when packline's own process runs a local Spark.

This module is outside `spark/` because that package imports Arrow, and a process must have no threads when it
forks.
"""

import os
import sys
from importlib.machinery import PathFinder

from packline.engines.process import tune_process


def _prefer_installed_pyspark() -> None:
    """Remove Spark's pyspark.zip from `sys.path`, if the same PySpark is installed.

    Spark puts the zip first, and each worker would have to compile its sources again.
    """
    zips = [
        path for path in sys.path if path.endswith(os.path.join("pyspark", "python", "lib", "pyspark.zip"))
    ]
    rest = [path for path in sys.path if path not in zips]
    installed = PathFinder.find_spec("pyspark", rest)
    if zips and installed and zips[0].startswith(os.path.dirname(installed.origin or "") + os.sep):
        sys.path[:] = rest


if __name__ == "__main__":
    _prefer_installed_pyspark()
    from pyspark.daemon import manager

    os.register_at_fork(after_in_child=tune_process)
    manager()
