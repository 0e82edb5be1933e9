"""A real master with two workers. Each run is a process of its own, since a process has one SparkSession."""

import json
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

import packline
from packline import Recipe, RecipeError
from tests.clusters.servers import oldest_spark, standalone
from tests.processes import free_port, stop, stuck_recipe, stuck_workers, wait_for
from tests.support import EXAMPLE_MODEL, chat, need_spark, version_bytes, write_recipe
from tests.support import packline as command

pytestmark = pytest.mark.slow

EAGER_SPECULATION = {
    "spark.speculation": True,
    "spark.speculation.interval": "10ms",
    "spark.speculation.minTaskRuntime": "1ms",
    "spark.speculation.multiplier": 0.01,
    "spark.speculation.quantile": 0.01,
    "spark.speculation.efficiency.enabled": False,
}


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    with standalone(tmp_path_factory.mktemp("standalone")) as address:
        yield address


def local_bytes(recipe):
    settings = {"engine": {"workers": 1}, "store": "local/store", "output.path": "local/out"}
    return version_bytes(packline.run(Recipe.load(recipe, settings)))


def test_a_cluster_gives_the_local_bytes_without_seeing_the_tokenizer_or_the_transform(tmp_path, master):
    (tmp_path / "go").touch()
    (tmp_path / "tokenizer.model").write_bytes(EXAMPLE_MODEL.read_bytes())
    recipe = stuck_recipe(tmp_path, engine={"master": master})
    # In any other process, these paths lead to that process's working folder.
    private = [
        *("--set", "tokenizer.path=/proc/self/cwd/tokenizer.model"),
        *("--set", "sources.0.transform=/proc/self/cwd/stuck.py:wait"),
    ]

    done = command("run", recipe, "--json", *private, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert version_bytes(SimpleNamespace(**json.loads(done.stdout))) == local_bytes(recipe)


def test_so_it_does_with_speculation_and_an_executor_killed_in_the_middle_of_a_stage(tmp_path, master):
    (events := tmp_path / "events").mkdir()
    log = {"enabled": True, "dir": str(events), "compress": False, "rolling.enabled": False}
    conf = EAGER_SPECULATION | {f"spark.eventLog.{key}": value for key, value in log.items()}
    recipe = stuck_recipe(
        tmp_path, engine={"master": master, "conf": conf}, output={"max_shard_size": "20KB"}
    )
    call = [sys.executable, "-m", "packline", "run", recipe, "--json"]
    driver = psutil.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        busy = wait_for("a task on each executor", lambda: stuck_workers(tmp_path), 180)[0]
        stop(next(parent for parent in busy.parents() if parent.name() == "java"))
        (tmp_path / "go").touch()
        result, said = driver.communicate(timeout=400)
    finally:
        stop(driver)

    assert driver.returncode == 0, said
    assert version_bytes(SimpleNamespace(**json.loads(result))) == local_bytes(recipe)
    happened = next(events.glob("app-*")).read_text()
    assert '"Speculative":true' in happened and '"Reason":"ExecutorLostFailure"' in happened


def test_an_executor_without_packline_is_told_apart_from_a_failed_job(tmp_path, spark, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    monkeypatch.setattr(spark.sparkContext, "pythonExec", str(tmp_path / "bare" / "bin" / "python"))

    with pytest.raises(RecipeError, match=r"An executor can't run packline: .* PYSPARK_PYTHON"):
        packline.run(write_recipe(tmp_path, [chat("Q", "A")], engine={"kind": "spark"}))


@pytest.mark.parametrize(("scheme", "is_oldest"), [("spark", False), ("sc", False), ("sc", True)])
def test_an_address_where_nothing_answers_is_named_at_once(tmp_path, monkeypatch, scheme, is_oldest):
    need_spark()
    if is_oldest:
        monkeypatch.setenv("PYTHONPATH", oldest_spark())
    address = f"{scheme}://127.0.0.1:{free_port()}"

    started = time.monotonic()
    done = command("run", write_recipe(tmp_path, [chat("Q", "A")], engine={"master": address}))

    assert time.monotonic() - started < 50
    assert done.returncode == 1
    assert address in done.stderr and len(done.stderr.splitlines()) == 2  # the first names the report
