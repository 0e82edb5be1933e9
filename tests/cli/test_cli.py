import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.support import chat, packline, random_chats, write_recipe


def test_json_is_one_object_with_absolute_paths_and_progress_goes_to_stderr(tmp_path):
    write_recipe(tmp_path / "job", [chat("Q", "A")])

    done = packline("run", "job/recipe.yaml", "--set", "pack.length=64", "--json", cwd=tmp_path)

    result = json.loads(done.stdout)
    assert done.returncode == 0
    assert list(result) == [
        *["name", "fingerprint", "output", "manifest", "rejects", "report"],
        *["is_latest", "publication", "splits", "records", "stages"],
    ]
    assert list(result["splits"]["train"]) == ["files", "rows", "samples", "tokens", "trained_tokens"]
    assert list(result["stages"]) == ["export", "curate", "tokenize", "pack", "write", "verify"]
    assert result["output"] == str(tmp_path / "job" / "out" / result["fingerprint"])
    assert result["splits"]["train"]["files"] == [f"{result['output']}/train-00000-of-00001.parquet"]
    assert all(Path(result[key]).is_file() for key in ("manifest", "rejects", "report"))
    assert json.loads(Path(result["manifest"]).read_text())["settings"]["pack"]["length"] == 64
    assert "tokenize: 1 built" in done.stderr
    for output in ("job/out", result["output"]):
        assert packline("path", output, cwd=tmp_path).stdout == result["output"] + "\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "missing.yaml"], 2, "missing.yaml: No such file"),
        (["run", "recipe.yaml", "--set", "pack.lenght=1"], 2, "Did you mean length?"),
        (["run", "recipe.yaml", "--set", "length"], 2, "KEY=VALUE"),
        (["run", "recipe.yaml", "--date", "soon"], 2, "not a date"),
        (["run", "recipe.yaml", "--set", "pack.length=4"], 1, "too_long"),
        (["run", "recipe.yaml", "--set", "output.path=recipe.yaml/out"], 1, "Not a directory"),
        (["path", "data"], 1, "holds no finished output"),
    ],
)
@pytest.mark.slow
def test_a_failure_has_its_exit_status_and_no_traceback(tmp_path, arguments, status, message):
    write_recipe(tmp_path, [chat("Q", "A")])

    done = packline(*arguments, cwd=tmp_path)

    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_spark_without_java_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))

    done = packline("run", write_recipe(tmp_path, [chat("Q", "A")], engine={"kind": "spark"}))

    assert done.returncode == 2
    assert "engine.kind to local" in done.stderr
    assert not (tmp_path / ".packline").exists()


@pytest.mark.slow
def test_ctrl_c_stops_the_workers_and_publishes_nothing(tmp_path):
    recipe = write_recipe(tmp_path, random_chats(3000), engine={"workers": 2}, shards={"source_size": 2000})
    command = [sys.executable, "-m", "packline", "run", recipe]
    # A test run that a shell started in the background passes on an ignored SIGINT.
    hear_it = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear_it) as process:
        while "built" not in (line := process.stderr.readline()):
            assert line
        workers = psutil.Process(process.pid).children()

        os.kill(process.pid, signal.SIGINT)

        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert len(workers) == 2
    assert not any(worker.is_running() for worker in workers)
    assert not (tmp_path / "out" / "latest.json").exists()


def test_a_file_that_a_transform_leaves_open_is_written_out_when_the_command_ends(tmp_path):
    code = "seen = open('seen.txt', 'w')\ndef keep(record):\n    seen.write('one')\n    return record\n"
    (tmp_path / "fix.py").write_text(code)
    write_recipe(tmp_path, [chat("Q", "A")], sources=[{"path": "data", "transform": "fix:keep"}])

    assert packline("run", "recipe.yaml", cwd=tmp_path).returncode == 0

    assert (tmp_path / "seen.txt").read_text() == "one"
