"""A damaged store, a full disk, and Ctrl-C."""

import json
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import packline
from packline import PacklineError, Recipe
from packline.engines.spark.error_messages import explained
from packline.pipeline import STAGES, begin, open_engine, run_stage
from packline.runs.outcome.result import finish
from packline.runs.setup.start import resume
from packline.store.shards import KINDS, ShardWriter
from tests.processes import have_ended, stop, stuck_recipe, stuck_workers, wait_for
from tests.support import (
    SMALL,
    built,
    chat,
    messy_lines,
    need_spark,
    random_chats,
    read_lines,
    run,
    version_bytes,
    write_recipe,
)


def flip_a_bit(path):
    """As a failing disk does, which changes neither size nor time."""
    data, stat = bytearray(path.read_bytes()), path.stat()
    data[random.Random(path.name).randrange(len(data) // 2, len(data))] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


HARMS = {
    "flipped": flip_a_bit,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "gone": Path.unlink,
}


@pytest.mark.parametrize("files", ["*.arrow", "*.notes.arrow", "*.json"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_store_is_built_again(tmp_path, harm, files):
    first = run(tmp_path, messy_lines(40)[0], **SMALL)
    expected, rejects = version_bytes(first), read_lines(first.rejects)
    for kind in KINDS:
        for path in list(tmp_path.glob(f".packline/{kind}/*/{files}")):
            HARMS[harm](path)
    shutil.rmtree(first.output)

    again = run(tmp_path, **SMALL)

    assert (version_bytes(again), read_lines(again.rejects)) == (expected, rejects)
    assert again.stages["export"]["why"] == "it was missing or damaged"
    assert built(run(tmp_path, **SMALL)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("engine", [{"workers": 2}, {"kind": "spark"}])
def test_one_damaged_shard_is_named_and_is_all_that_is_made_again(tmp_path, caplog, request, engine):
    if "kind" in engine:
        request.getfixturevalue("spark")
    lines = random_chats(40, most_words=8)
    run(tmp_path, lines, **SMALL)
    flip_a_bit(path := min(tmp_path.glob(".packline/tokenize/*/*.arrow")))

    again = run(tmp_path, pack={"seed": 1}, engine=engine, **SMALL)

    assert f"{path} is damaged" in caplog.text
    assert (again.stages["export"]["built"], again.stages["tokenize"]["built"]) == (0, 1)
    assert version_bytes(again) == version_bytes(run(tmp_path / "b", lines, pack={"seed": 1}, **SMALL))


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_record_file_is_written_again(tmp_path, harm):
    first = run(tmp_path, random_chats(20, most_words=8), output={"max_shard_size": "10KB"})
    expected = version_bytes(first)
    HARMS[harm](Path(first.splits["train"]["files"][1]))

    again = run(tmp_path, output={"max_shard_size": "10KB"})

    assert (again.stages["write"]["built"], version_bytes(again)) == (1, expected)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"read": 1', '"read": 2'), ('"train"', '"trbin"'), ('"rows": 1', '"rows": 3'), ("{", "")],
)
def test_a_damaged_manifest_is_written_again(tmp_path, old, new):
    first = run(tmp_path, [chat("Q", "A")])
    expected, manifest = version_bytes(first), Path(first.manifest)
    manifest.write_text(manifest.read_text().replace(old, new))

    again = run(tmp_path)

    assert (again.records, version_bytes(again)) == (first.records, expected)


def in_separate_tasks(recipe, between):
    """As the operators do it, with a fault before the stages that follow export."""
    started = begin(Recipe.load(recipe), None)
    with open_engine(started) as engine:
        run_stage("export", started, engine)
        between()
        for stage in list(STAGES)[1:]:
            run_stage(stage, resume(started.path_of("export"), {}), engine)
    return finish(started, list(STAGES))


def test_a_later_task_makes_again_what_was_lost_since_export(tmp_path, monkeypatch):
    expected = version_bytes(run(tmp_path / "a", [chat("Q", "A")]))

    def lose():
        monkeypatch.setattr("packline.runs.setup.frozen_tokenizer._loaded", {})
        for kind in ("export", "tokenizer"):
            shutil.rmtree(tmp_path / ".packline" / kind)

    assert version_bytes(in_separate_tasks(write_recipe(tmp_path, [chat("Q", "A")]), lose)) == expected


def test_a_later_task_fails_rather_than_mix_in_a_changed_source(tmp_path):
    def lose_and_edit():
        shutil.rmtree(tmp_path / ".packline" / "export")
        write_recipe(tmp_path, [chat("Q", "B")])

    with pytest.raises(PacklineError, match="a source changed during the run"):
        in_separate_tasks(write_recipe(tmp_path, [chat("Q", "A")]), lose_and_edit)


@pytest.mark.slow
def test_a_later_task_says_that_it_cannot_read_a_table_again(tmp_path, spark):
    recipe = write_recipe(tmp_path, sources=[{"sql": "SELECT 'Q' AS prompt, 'A' AS completion"}])

    with pytest.raises(PacklineError, match="only that task can read a table again"):
        in_separate_tasks(recipe, lambda: shutil.rmtree(tmp_path / ".packline" / "export"))


def test_a_disk_that_damages_everything_fails_the_run(tmp_path, monkeypatch):
    run(tmp_path, [chat("Q", "A")])
    commit = ShardWriter.commit

    def commit_badly(writer, *arguments, **more):
        shard = commit(writer, *arguments, **more)
        flip_a_bit(writer._store.files(shard)[0].path)
        return shard

    monkeypatch.setattr(ShardWriter, "commit", commit_badly)

    with pytest.raises(PacklineError, match="is damaged, even after it was built again"):
        run(tmp_path, [chat("Q", "B")])


def cli(*arguments):
    return [sys.executable, "-m", "packline", *map(str, arguments)]


@pytest.mark.parametrize(
    ("most_bytes", "change", "place"),
    [
        (100, "pack.seed=1", "out/runs"),
        (20_000, "chat.train_on=all", ".packline/tokenize"),
        (15_000, "pack.seed=1", ".packline/shuffle"),
        (20_000, "output.format=mindrecord", "out/"),
        (None, "output.path=/proc/none/out", "/proc/none"),
        (None, "store=data/chats.jsonl/store", "data/chats.jsonl/store"),
    ],
)
@pytest.mark.slow
def test_a_write_that_the_disk_refuses_is_named_and_leaves_the_last_output(
    tmp_path, most_bytes, change, place
):
    """A limit on the size of files fails a write in the middle, as a full disk does."""
    good = run(tmp_path, random_chats(170, most_words=8))
    expected = version_bytes(good)

    done = subprocess.run(
        cli("run", tmp_path / "recipe.yaml", "--set", change),
        capture_output=True,
        text=True,
        preexec_fn=most_bytes
        and (lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))),
    )

    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"packline: {tmp_path / place}")
    assert "free space" in done.stderr and "Traceback" not in done.stderr
    assert json.loads((tmp_path / "out" / "latest.json").read_text())["fingerprint"] == good.fingerprint
    assert version_bytes(good) == expected
    assert not list(tmp_path.rglob(".partial-*"))


@pytest.mark.slow
def test_ctrl_c_cancels_the_job_in_a_callers_session_and_leaves_that_running(tmp_path, spark):
    recipe, workers = stuck_recipe(tmp_path, engine={"kind": "spark"}), []

    def interrupt_when_working():
        try:
            workers.extend(wait_for("two tasks", lambda: stuck_workers(tmp_path), 120))
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_when_working).start()
    with pytest.raises(KeyboardInterrupt):
        packline.run(recipe)
    signal.signal(signal.SIGINT, usual)

    assert wait_for("the tasks to end", lambda: workers and have_ended(workers), 30)
    assert spark.range(3).count() == 3


@pytest.mark.parametrize(
    ("engine", "number"),
    [
        ("local", signal.SIGINT),
        ("local", signal.SIGKILL),
        pytest.param("spark", signal.SIGINT, marks=pytest.mark.slow),
    ],
    ids=["Ctrl-C", "SIGKILL", "Ctrl-C on Spark"],
)
@pytest.mark.slow
def test_stopping_the_command_stops_workers_in_the_middle_of_a_task(tmp_path, engine, number):
    if engine == "spark":
        need_spark()
    recipe = stuck_recipe(tmp_path, engine={"kind": engine, "workers": 2})
    driver = psutil.Popen(cli("run", recipe), stderr=subprocess.PIPE, text=True, start_new_session=True)
    family = []
    try:
        workers = wait_for("two tasks", lambda: stuck_workers(tmp_path), 120)
        family = driver.children(recursive=True)

        # A terminal signals the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)

        wait_for("every process to end", lambda: have_ended([driver, *family, *workers]), 30)
        said = driver.communicate()[1]
    finally:
        for process in [driver, *family]:
            stop(process)
    if number == signal.SIGINT:
        assert (driver.returncode, said.splitlines()[-1][:17]) == (130, "packline: stopped")
        assert "Traceback" not in said


def test_ctrl_c_stays_ctrl_c_when_py4j_then_trips_over_a_closed_socket():
    need_spark()
    with pytest.raises(KeyboardInterrupt), explained("export", {}):
        try:
            raise KeyboardInterrupt
        finally:
            with socket.socket() as unconnected:
                unconnected.getpeername()
