import logging
import os
import tempfile

import pytest

from tests.support import need_spark

# Airflow reads these when it is first imported. It must never touch the developer's own home or database.
_home = tempfile.TemporaryDirectory(prefix="airflow-home-")
for _name in [name for name in os.environ if name.startswith("AIRFLOW")]:
    del os.environ[_name]
os.environ["AIRFLOW_HOME"] = _home.name
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
logging.getLogger("py4j").setLevel(logging.WARNING)  # it logs at exit, when pytest has closed the streams


@pytest.fixture(scope="session")
def spark():
    """One JVM for all tests. The spark engine uses a session that is already running."""
    need_spark()
    from pyspark.sql import SparkSession

    from packline.engines.spark import SparkEngine

    engine = SparkEngine("tests", None, 2, {})
    engine.map("start", abs, [0])
    yield SparkSession.getActiveSession()
    engine.close()
