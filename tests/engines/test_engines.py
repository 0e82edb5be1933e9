import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from operator import truediv

import psutil
import pytest

from packline import PacklineError, Recipe
from packline.engines.base import Progress
from packline.engines.local import LocalEngine
from packline.engines.spark import SparkEngine
from packline.engines.spark.partitioning import repartition_by_number
from packline.engines.spark.sessions import Settings
from packline.errors import TransientError
from packline.output.history.names import find_version
from packline.pipeline import begin, open_engine
from tests.processes import have_ended, wait_for
from tests.support import ROOT, random_chats, write_recipe


@pytest.fixture(params=["inline", "workers", pytest.param("spark", marks=pytest.mark.slow)])
def engine(request, tmp_path):
    if request.param == "spark":
        request.getfixturevalue("spark")
        made = SparkEngine(Settings())
    else:
        made = LocalEngine(1 if request.param == "inline" else 2, tmp_path / "shuffle")
    with closing(made):
        yield made


# Tasks are built from the standard library and packline, which every executor can import.


def test_map_gives_results_in_the_order_of_its_tasks(engine):
    assert engine.map("test", partial(truediv, 12), [1, 2, 3, 4]) == [12, 6, 4, 3]
    assert engine.map("test", abs, []) == []


def test_parcels_arrive_by_sender_and_then_in_the_order_sent(engine):
    senders = [[(2, b"z"), (0, b"\x00\xff"), (2, b"a")], [], [(2, b"m"), (0, b"")]]

    received = engine.exchange("test", iter, senders, slice, ["first", "gets nothing", "last"])

    assert [(each.start, each.stop) for each in received] == [
        ("first", [b"\x00\xff", b""]),
        ("gets nothing", []),
        ("last", [b"z", b"a", b"m"]),
    ]
    assert engine.exchange("test", iter, [], slice, ["alone"]) == [slice("alone", [])]


@pytest.mark.slow
def test_spark_runs_several_tasks_in_a_partition_when_there_are_many(spark, monkeypatch):
    monkeypatch.setattr("packline.engines.spark.MAX_PARTITIONS", 2)
    engine, senders = SparkEngine(Settings()), [[(n % 5, bytes([s, n])) for n in range(9)] for s in range(5)]

    received = engine.exchange("test", iter, senders, slice, list("abcdef"))

    assert engine.map("test", abs, range(0, -7, -1)) == list(range(7))
    assert [(each.start, each.stop) for each in received] == [
        (name, [content for parcels in senders for to, content in parcels if to == number])
        for number, name in enumerate("abcdef")
    ]


@pytest.mark.slow
def test_spark_gives_each_task_a_partition_of_its_own_on_a_cluster(spark):
    from pyspark.sql.functions import spark_partition_id

    own_partition = "__import__('pyspark').TaskContext.get().partitionId()"
    engine, rows = SparkEngine(Settings()), spark.range(2000)
    placed = repartition_by_number(rows, 300, rows["id"]).select("id", spark_partition_id()).collect()

    assert engine.map("test", eval, [own_partition] * 7) == [0, 1, 2, 3, 0, 1, 2]
    engine.is_one_machine = False
    assert engine.map("test", eval, [own_partition] * 7) == list(range(7))
    assert sorted(map(tuple, placed)) == [(number, number % 300) for number in range(2000)]


def test_a_task_error_arrives_with_its_own_message(engine):
    with pytest.raises(PacklineError, match=f"^{ROOT} holds no finished output"):
        engine.map("test", find_version, [ROOT] * 2)
    with pytest.raises(PacklineError, match=f"^{ROOT} holds no finished output"):
        engine.exchange("test", find_version, [ROOT], slice, [0, 1])


@pytest.mark.slow
def test_spark_runs_tasks_on_its_executors(spark):
    [pid] = SparkEngine(Settings()).map("test", partial(sys.call_tracing, os.getpid), [()])

    assert "java" in [parent.name() for parent in psutil.Process(pid).parents()]


@pytest.mark.slow
def test_a_callers_session_is_left_running_by_an_engine_in_another_thread(spark):
    def work():
        with closing(SparkEngine(Settings())) as engine:
            return engine.map("test", abs, [-1])

    with ThreadPoolExecutor(1) as other:
        assert other.submit(work).result() == [1]
    assert spark.range(3).count() == 3


@pytest.mark.slow
def test_local_spark_listens_on_loopback_only(spark):
    [java] = [child for child in psutil.Process().children() if child.name() == "java"]

    addresses = {each.laddr.ip for each in java.net_connections() if each.status == "LISTEN"}

    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_a_worker_that_dies_fails_the_run_and_leaves_no_other_behind(tmp_path):
    before = psutil.Process().children()

    with pytest.raises(TransientError, match="worker process ended"):
        LocalEngine(2, tmp_path).map("test", os._exit, [1, 1])

    assert psutil.Process().children() == before


def test_forked_workers_run_tasks_and_end_with_their_driver(tmp_path):
    script = f"""if True:
        import os, pathlib, time
        from packline.engines.local import LocalEngine
        def pid(_):  # only a fork can run a function of the main script
            return os.getpid()
        engine = LocalEngine(3, pathlib.Path({str(tmp_path)!r}), fork=True)
        print(*engine.map("test", pid, [0, 1, 2]), flush=True)
        engine.map("test", time.sleep, [60] * 3)
    """
    with psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as driver:
        workers = [psutil.Process(int(pid)) for pid in driver.stdout.readline().split()]
        driver.kill()

    assert len(set(workers)) == 3
    wait_for("the workers to end", lambda: have_ended(workers), 10)


@pytest.mark.parametrize(
    ("is_ours", "source", "expected"),
    [(True, {}, True), (False, {}, False), (True, {"transform": "own:same"}, False)],
)
def test_workers_are_forked_only_where_no_foreign_code_has_run(
    tmp_path, monkeypatch, is_ours, source, expected
):
    (tmp_path / "own.py").write_text("def same(record):\n    return record\n")
    monkeypatch.setattr("packline.engines.process.is_ours", is_ours)
    recipe = Recipe.load(write_recipe(tmp_path, random_chats(1), sources=[{"path": "data"} | source]))

    with open_engine(begin(recipe, None)) as engine:
        assert engine._fork == (expected and sys.platform == "linux")


def test_a_long_step_reports_progress_once_a_second(monkeypatch, caplog):
    clock = iter([0, 0.5, 1.2, 1.9])
    monkeypatch.setattr("packline.engines.base.monotonic", lambda: next(clock))
    caplog.set_level("INFO", "packline")
    progress = Progress("tokenize", 9)

    for done in (1, 2, 3):
        progress.update(done)

    assert caplog.messages == ["tokenize: 2 of 9 tasks, 1 s"]
