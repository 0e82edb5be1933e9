"""Have other projects' programs start and end quickly, since the tests run hundreds of them for little work.

conftest.py puts this folder on the PYTHONPATH. packline's own commands are left as a user would have them.
"""

import atexit
import gc
import os
import sys
from importlib.machinery import PathFinder

# The script, or the module after -m.
program = os.path.basename(next((word for word in sys.orig_argv[1:] if not word.startswith("-")), ""))

if program in ("airflow", "pip") or program.endswith("_judge.py"):
    # Their imports make millions of objects that live to the end. Python would search them all for garbage,
    # again and again, and several times more at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

if program == "pyspark.daemon":
    gc.set_threshold(100_000)  # it collects after each task anyway
    # Each worker would compile PySpark from a zip again, and Spark 3.5 lists the zip and a jar for each task.
    rest = [path for path in sys.path if not path.endswith(("pyspark.zip", ".jar"))]
    if PathFinder.find_spec("pyspark", rest):
        sys.path[:] = rest
