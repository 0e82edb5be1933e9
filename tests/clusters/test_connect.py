"""A real Spark Connect server. A client needs its own process, since PySpark has one mode at a time."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
from airflow.sdk.exceptions import AirflowException

import packline
from packline.airflow import ExportOperator, TokenizeOperator
from tests.clusters.servers import TOKEN, connect_server, oldest_spark
from tests.processes import have_ended, stuck_recipe, stuck_workers, wait_for
from tests.support import chat, messy_lines, read_lines, run, version_bytes, write_recipe
from tests.support import packline as command

pytestmark = pytest.mark.slow

SMALL = {"shards": {"source_size": 6000, "group_tokens": 2000}, "max_rejected": 0.5}


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    with connect_server(tmp_path_factory.mktemp("connect")) as address:
        yield address


@pytest.fixture(params=["newest client", "oldest client"])
def any_client(request, remote, spark, monkeypatch):
    """The address for a child process. The oldest release's server is a jar that its PySpark lacks."""
    if request.param == "newest client":
        return remote
    monkeypatch.setenv("PYTHONPATH", oldest_spark())
    # This client sends `token` only over TLS, but passes any other parameter on as a header.
    return remote.replace("token=", "authorization=Bearer%20")


def stored_text(folder):
    return b"".join(
        path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".yaml"
    )


def test_connect_gives_the_local_bytes_with_no_java_and_keeps_its_token(tmp_path, any_client, monkeypatch):
    lines, _ = messy_lines(80)
    query = "SELECT concat('Why ', id) AS prompt, 'So' AS completion, id FROM range(:count)"
    sources = [{"path": "data"}, {"sql": query, "args": {"count": 150}, "order_by": "id"}]
    local = run(tmp_path / "a", lines, sources=sources, **SMALL)
    recipe = write_recipe(tmp_path / "b", lines, sources=sources, engine={"master": any_client}, **SMALL)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))

    done = command("run", recipe, "--json")

    assert done.returncode == 0, done.stderr
    result = SimpleNamespace(**json.loads(done.stdout))
    assert version_bytes(result) == version_bytes(local)
    assert len(read_lines(result.rejects)) == len(read_lines(local.rejects))
    assert TOKEN not in done.stdout + done.stderr and TOKEN.encode() not in stored_text(tmp_path)


def test_a_wrong_token_is_refused_and_not_shown(tmp_path, any_client):
    done = command("run", write_recipe(tmp_path, [chat("Q", "A")], engine={"master": f"{any_client}-wrong"}))

    assert done.returncode == 1
    assert "UNAUTHENTICATED" in done.stderr and TOKEN not in done.stderr


@pytest.mark.parametrize(
    ("key", "name", "what"),
    [
        ("store", "store", "the store"),
        ("output.path", "out", "the output"),
        ("sources.0.path", "data", "sources[0]"),
    ],
)
def test_a_path_that_executors_do_not_see_stops_the_run_before_any_work(tmp_path, remote, key, name, what):
    recipe = write_recipe(tmp_path, [chat("Q", "A")], engine={"master": remote})

    # In any other process, this path leads to that process's working folder.
    done = command("run", recipe, f"--set={key}=/proc/self/cwd/{name}", cwd=tmp_path)

    assert done.returncode == 2
    assert f"does not see {what}" in done.stderr and "every machine mounts" in done.stderr
    assert not list(tmp_path.glob("*/export"))


def test_executors_with_another_packline_stop_the_run_before_any_work(tmp_path, remote, monkeypatch):
    copy = shutil.copytree(Path(packline.__file__).parent, tmp_path / "newer" / "packline")
    with (copy / "packing" / "best_fit.py").open("a") as file:
        file.write("# a later commit of the same release\n")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))

    done = command("run", write_recipe(tmp_path, [chat("Q", "A")], engine={"master": remote}))

    assert done.returncode == 2
    assert "has another packline than the driver" in done.stderr and "Install the driver's" in done.stderr
    assert not list(tmp_path.glob("*/export"))


def test_killing_an_airflow_task_cancels_its_job_and_a_retry_goes_on(tmp_path, remote):
    recipe = stuck_recipe(tmp_path, engine={"master": remote})
    operator, workers = ExportOperator(task_id="export", recipe=recipe), []

    def kill_when_working():
        try:
            workers.extend(wait_for("two tasks", lambda: stuck_workers(tmp_path), 120))
        finally:
            operator.on_kill()

    threading.Thread(target=kill_when_working).start()
    with pytest.raises(AirflowException, match="was stopped"):
        operator.execute({})

    assert wait_for("the server's tasks to end", lambda: workers and have_ended(workers), 30)
    (tmp_path / "go").touch()
    tokenized = TokenizeOperator(task_id="tokenize", upstream=operator.execute({})).execute({})
    assert tokenized["counts"]["records"] == 40
    assert TOKEN not in json.dumps(tokenized)


SCRIPT = """
import json, sys, packline
from packline.engines.base import Progress
from packline.engines.spark import SparkEngine
from packline.frames.ordering import first_lines
from pyspark.sql import SparkSession

frame = SparkSession.builder.getOrCreate().range(12, numPartitions=4)
assert first_lines(frame, 2) == [b'{"id":0}', b'{"id":1}']

Progress.update = (done := []).append
SparkEngine.of(frame.sparkSession).exchange("test", iter, [[], []], slice, "abc")
assert done[-3:] == [3, 4, 5], done
assert SparkEngine.of(frame.sparkSession).exchange("test", iter, [], slice, "a") == [slice("a", [])]

files = packline.export(frame, sys.argv[1])
ranks = [list(packline.stream(frame, seed=1, rank=rank, world_size=2)) for rank in range(2)]
print(json.dumps([[file.path for file in files], ranks]))
"""


def test_export_and_stream_take_a_dataframe_of_connect(tmp_path, any_client, spark):
    said = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, tmp_path], env=os.environ | {"SPARK_REMOTE": any_client}
    )

    files, ranks = json.loads(said)
    assert [n for file in files for n in pa.ipc.open_stream(file).read_all()["id"].to_pylist()] == list(
        range(12)
    )
    frame = spark.range(12, numPartitions=4)
    assert ranks == [list(packline.stream(frame, seed=1, rank=rank, world_size=2)) for rank in range(2)]
