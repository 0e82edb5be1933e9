"""Refuse a Spark that packline can't use. These are `RecipeError`s, since a retry would not help."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from packline.errors import RecipeError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

OLDEST = "3.5"


def require_client() -> None:
    import pyspark

    _require_recent(f"The PySpark in {Path(pyspark.__file__).parent}", pyspark.__version__)


def require_cluster(spark: "SparkSession") -> None:
    require_client()
    _require_recent("The cluster's Spark", spark.version)


def require_matching_home() -> None:
    """Check the Spark that PySpark is about to start. With another release, PySpark fails obscurely."""
    import pyspark

    home = os.environ.get("SPARK_HOME")
    for jar in Path(home).glob("jars/spark-core_*-*.jar") if home else []:
        version = jar.stem.split("-", 2)[2]
        _require_recent(f"The Spark in SPARK_HOME ({home})", version)
        if _release(version) != _release(pyspark.__version__):
            raise RecipeError(
                f"The Spark in SPARK_HOME ({home}) is {version}, but the PySpark in "
                f"{Path(pyspark.__file__).parent} is {pyspark.__version__}. To use that Spark, uninstall "
                "this PySpark, and put Spark's own on PYTHONPATH. Otherwise unset SPARK_HOME."
            )


def _require_recent(what: str, version: str) -> None:
    if _release(version) < _release(OLDEST):
        raise RecipeError(
            f"{what} is version {version}, and packline needs Spark {OLDEST} or later. Use a newer cluster, "
            "or read files with engine.kind set to local."
        )


def _release(version: str) -> tuple[int, ...]:
    """The major and the minor number. Vendors add to the rest, as in 3.5.1-amzn-0."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
