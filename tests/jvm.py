"""The tests start many JVMs for little work each, so have them start quickly rather than run quickly.

Run as a script, this saves the classes that Spark loads, which nearly halves each later start.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

CLASSES = Path(__file__).resolve().parents[1] / ".venvs" / "spark.jsa"
# A JVM ignores an archive that is missing or stale. It would say so on stdout, which spark-class reads.
_QUICK = (
    "-XX:+IgnoreUnrecognizedVMOptions -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xlog:disable "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
OPTIONS = f"{_QUICK} -XX:SharedArchiveFile='{CLASSES}'" if CLASSES.exists() else _QUICK


def save_classes():
    from pyspark.sql import SparkSession

    os.environ["JAVA_TOOL_OPTIONS"] = f"{_QUICK} -XX:ArchiveClassesAtExit='{CLASSES}'"
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
    with tempfile.TemporaryDirectory() as folder:
        spark.range(9).repartition(2, "id").sortWithinPartitions("id").write.parquet(f"{folder}/table")
        spark.read.parquet(f"{folder}/table").mapInArrow(lambda batches: batches, "id long").toArrow()
    jvm = spark.sparkContext._gateway.proc
    spark.stop()
    jvm.stdin.close()
    jvm.wait()


if __name__ == "__main__" and shutil.which("java"):
    save_classes()
