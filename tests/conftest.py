import gc
import logging
import os
import tempfile

import pytest

from tests import jvm
from tests.hub_server import hub  # noqa: F401
from tests.s3_server import bucket, point_aws_at_loopback, s3  # noqa: F401
from tests.storage.clouds import azurite, folder, gcs  # noqa: F401
from tests.support import ROOT, need_spark

# Airflow reads these when it is first imported. It must never touch the developer's own home or database.
_home = tempfile.TemporaryDirectory(prefix="airflow-home-")
for _name in [name for name in os.environ if name.startswith("AIRFLOW")]:
    del os.environ[_name]
os.environ["AIRFLOW_HOME"] = _home.name
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
os.environ["JAVA_TOOL_OPTIONS"] = jvm.OPTIONS
os.environ["OMP_NUM_THREADS"] = "1"  # other tests keep the cores busy, so a judge's threads would only spin
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each child process would compile packline again
_paths = [os.environ.get("PYTHONPATH"), str(ROOT / "tests" / "startup")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))
point_aws_at_loopback()  # now, so that Spark's workers inherit it
for _name in [
    name for name in os.environ if name.startswith(("AZURE_", "GOOGLE_", "CLOUDSDK_", "PACKLINE_AWS"))
]:
    del os.environ[_name]
# The same for Google and Azure: their libraries may ask no metadata server, and no real service.
os.environ |= {"STORAGE_EMULATOR_HOST": os.environ["AWS_ENDPOINT_URL"], "NO_GCE_CHECK": "true"}
os.environ["AZURE_TOKEN_CREDENTIALS"] = "EnvironmentCredential"
logging.getLogger("py4j").setLevel(logging.WARNING)  # it logs at exit, when pytest has closed the streams


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One JVM for all tests. The spark engine uses a session that is already running."""
    need_spark()
    from pyspark.sql import SparkSession

    from packline.engines.spark import SparkEngine
    from packline.engines.spark.sessions import Settings

    home = tmp_path_factory.mktemp("spark")
    conf = {
        "spark.sql.warehouse.dir": home / "warehouse",
        "spark.sql.shuffle.partitions": 4,
        "spark.driver.extraJavaOptions": f"-Dderby.stream.error.file={home}/derby.log",
    }
    engine = SparkEngine(Settings(workers=2, conf=conf))
    engine.map("start", abs, [0])
    yield SparkSession.getActiveSession()
    engine.close()


@pytest.fixture(autouse=True)
def fast_path_for_any_number_of_chats(monkeypatch):
    """Tests have few chats, and would otherwise never reach the fast path."""
    monkeypatch.setattr("packline.chat.fast_path.shapes.FEWEST_TO_FILL", 1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # the imports make many objects, and little garbage
    try:
        return (yield)
    finally:
        gc.freeze()  # or each full collection would go through all of Airflow's objects
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """The slow tests end with short files, so that no long one is left to run alone on one core."""
    long = ("tests/airflow/", "tests/clusters/", "tests/storage/", "tests/trainers/", "tests/test_")
    if config.option.markexpr == "slow":
        items.sort(key=lambda item: not item.nodeid.startswith(long))
