"""The oldest Spark that packline supports, and the ones that it refuses."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException

import packline
from packline import RecipeError
from packline.airflow import ExportOperator
from packline.engines.spark import SparkEngine, sessions, versions
from tests.clusters.servers import oldest_spark
from tests.support import ROOT, chat, need_spark, write_recipe
from tests.support import packline as command


@pytest.mark.slow
def test_the_engine_tables_and_dataframes_work_on_the_oldest_spark(tmp_path):
    need_spark()
    environment = os.environ | {"PYTHONPATH": oldest_spark()}
    tests = ["tests/engines/test_engines.py", "tests/frames", "tests/stages/export/test_queries.py"]

    def python(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)

    done = python("-m", "pytest", "-m", "slow", "-p", "no:cacheprovider", f"--basetemp={tmp_path}", *tests)

    assert python("-c", "import pyspark; print(pyspark.__version__)").stdout == f"{versions.OLDEST}.0\n"
    assert done.returncode == 0, done.stdout[-10_000:]


def test_an_older_pyspark_fails_an_airflow_task_for_good_before_any_work(tmp_path, monkeypatch):
    (tmp_path / "old" / "pyspark").mkdir(parents=True)
    (tmp_path / "old" / "pyspark" / "__init__.py").write_text("__version__ = '3.4.4'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "old"), prepend=os.pathsep)
    recipe = write_recipe(tmp_path, [chat("Q", "A")], engine={"kind": "spark"})

    with pytest.raises(AirflowFailException, match=r"is version 3\.4\.4, .* needs Spark 3\.5 or later"):
        ExportOperator(task_id="export", recipe=recipe).execute({})

    assert not list(tmp_path.glob("*/export"))


def test_an_older_cluster_is_refused_before_any_job(tmp_path):
    session = SimpleNamespace(version="3.4.1-amzn-2")  # any other use of it would fail
    frame = SimpleNamespace(sparkSession=session)

    for use in (
        lambda: SparkEngine.of(session).map("test", abs, [1]),
        lambda: packline.export(frame, tmp_path),
        lambda: packline.stream(frame),
    ):
        with pytest.raises(RecipeError, match=r"Spark is version 3\.4\.1-amzn-2, .* Spark 3\.5 or later"):
            use()


@pytest.mark.parametrize(
    ("version", "said"),
    [("3.3.2-amzn-0", "is version 3.3.2-amzn-0, and packline needs"), ("3.10.1", "uninstall this PySpark")],
)
def test_a_spark_home_of_another_release_is_not_started(tmp_path, monkeypatch, version, said):
    need_spark()
    (tmp_path / "jars").mkdir()
    (tmp_path / "jars" / f"spark-core_2.12-{version}.jar").touch()
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))

    done = command("run", write_recipe(tmp_path, [chat("Q", "A")], engine={"kind": "spark"}))

    assert done.returncode == 2 and said in done.stderr


@pytest.mark.parametrize("missing", ["pandas", "grpc_status"])
def test_beside_a_clusters_pyspark_no_remedy_installs_another(monkeypatch, missing):
    monkeypatch.setattr(sessions, "find_spec", lambda name: name != missing)

    with pytest.raises(RecipeError, match="Install") as caught:
        sessions.require_spark(sessions.Settings(master="sc://localhost"))

    assert "`spark` extra" not in str(caught.value)
