"""After a customer's records are excluded, one `packline gc` leaves no trace of their text."""

import os
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest

import packline
from packline import PacklineError, Recipe
from packline.cli import main
from packline.errors import TransientError
from packline.pipeline import STAGES, begin, run_stages
from packline.runs.manifests import Trigger
from packline.runs.outcome.result import finish
from tests.processes import stop, stuck_recipe, stuck_workers, wait_for
from tests.support import SMALL, age, built, chat, random_chats, run, version_bytes, write_lines, write_recipe
from tests.traces import files_with

MARKER = "Zebulon7Quax"
RECORDS = [
    chat(f"I am {MARKER} today", f"So {MARKER} it is", id=n, customer="acme")
    if n % 10 == 0
    else record | {"customer": "other"}
    for n, record in enumerate(random_chats(30, most_words=6))
]
WITHOUT = {"sources": [{"path": "data", "where": {"customer": {"not": "acme"}}}]}


def traces(folder):
    return [path.relative_to(folder) for path in files_with(MARKER, folder / "out", folder / ".packline")]


def fail(folder, **changes):
    with pytest.raises(PacklineError, match="too long"):
        run(folder, pack={"length": 8, "overflow": "error"}, **changes)


@pytest.mark.parametrize(
    ("exclusion", "flags"),
    [
        (WITHOUT, ["--forget"]),
        ({"curate": {"filters": [{"pattern": MARKER}], "redact": ["email"]}}, ["--keep", 1, "--expiry", 0]),
        pytest.param({"records": RECORDS[1:10]}, ["--forget"], marks=pytest.mark.slow),
    ],
)
def test_no_file_in_the_store_or_the_output_keeps_the_text(tmp_path, gc, exclusion, flags):
    shards = SMALL["shards"] | {"compression": "zstd"}
    run(tmp_path, RECORDS, shards=shards, output={"compression": "zstd"}, curate={"dedup": "near"})
    fail(tmp_path, chat={"train_on": "last"})
    last = run(tmp_path, shards=shards, **exclusion)
    before = version_bytes(last)
    assert {path.parts[1] for path in traces(tmp_path)} >= {"export", "tokenize", "pack"}
    assert ".parquet" in {path.suffix for path in traces(tmp_path)}

    said = gc(tmp_path / "recipe.yaml", *flags)

    assert traces(tmp_path) == [] and "Not forgotten" not in said
    assert version_bytes(last) == before and Path(last.report).exists()
    again = packline.run(tmp_path / "recipe.yaml")
    # A filter comes after the store, so the shards that held its records had to go.
    assert set(built(again)) == ({"export", "curate"} if "curate" in exclusion else set())
    assert ("The next run stores the records" in said) == ("curate" in exclusion)


@pytest.mark.slow
def test_whatever_still_holds_the_records_is_named(tmp_path, gc):
    run(tmp_path, RECORDS[1:5])
    main(["tag", str(tmp_path / "out"), "clean"])
    tagged = run(tmp_path, RECORDS)
    main(["tag", str(tmp_path / "out"), "v1"])
    other = run(tmp_path, output={"path": "elsewhere"})
    fail(tmp_path, **WITHOUT)
    for _ in range(2):
        assert "is not from the last run, so it may still hold" in gc(tmp_path / "out", "--forget")
    run(tmp_path, **WITHOUT)

    said = gc(tmp_path / "out", "--forget")

    [line] = [line for line in said.splitlines() if line.startswith("Not forgotten")]
    assert line.startswith(f"Not forgotten: {tagged.fingerprint}, tagged v1, still holds 3 records")
    assert f"Not checked: {Path(other.output).parent}," in said and "last run" not in said
    main(["tag", str(tmp_path / "out"), "v1", "--delete"])
    run(tmp_path, output={"path": "elsewhere"}, **WITHOUT)
    for output in ("elsewhere", "out"):
        gc(tmp_path / output, "--forget")
    assert traces(tmp_path) == []


@pytest.mark.slow
def test_a_running_job_is_left_alone_and_a_killed_one_is_cleared_at_once(tmp_path, gc):
    run(tmp_path, RECORDS)
    recipe = stuck_recipe(tmp_path, engine={"workers": 2})
    write_lines(tmp_path / "data" / "chats.jsonl", RECORDS)
    command = [sys.executable, "-m", "packline", "run", str(recipe)]
    # Another test's gc would clear the shared temporary folder of the lock that shows the run to be dead.
    (temporary := tmp_path / "temporary").mkdir()
    for is_killed in (False, True):
        process = psutil.Popen([*command, "--rebuild", "export"], env=os.environ | {"TMPDIR": str(temporary)})
        try:
            wait_for("the workers", lambda: stuck_workers(tmp_path))
            age(tmp_path / ".packline" / "runs", 1)  # as if the machine had slept

            assert "Not forgotten: the work of the run" in gc(recipe, "--forget")

            if not is_killed:
                (tmp_path / "go").touch()
                assert process.wait(60) == 0 and main(["verify", str(tmp_path / "out")]) == 0
        finally:
            stop(process)
        for path in [*tmp_path.glob("*.pid"), *tmp_path.glob("go")]:
            path.unlink()
    assert list(tmp_path.glob(".packline/export/*/.partial-*"))
    run(tmp_path, **WITHOUT)

    assert "Not forgotten" not in gc(recipe, "--forget")
    assert traces(tmp_path) == [] and not list(tmp_path.rglob(".partial-*"))


@pytest.mark.slow
@pytest.mark.parametrize("error", [None, TransientError, PacklineError])
def test_a_dag_run_is_kept_between_its_tasks_unless_one_has_failed_for_good(tmp_path, gc, monkeypatch, error):
    recipe = Recipe.load(write_recipe(tmp_path, RECORDS, engine={"kind": "local"}))
    waiting = begin(recipe, None, trigger=Trigger(dag_run="dag/run"))
    run_stages(waiting, ["export", "curate", "tokenize"])
    if error:
        with monkeypatch.context() as patch, pytest.raises(error):
            patch.setattr("packline.stages.pack.limit_shards", Mock(side_effect=error("No")))
            run_stages(waiting, ["pack"])
    for folder in ("out", ".packline"):
        age(tmp_path / folder, 5)
    run(tmp_path, **WITHOUT)

    said = gc(tmp_path / "out", "--forget")

    assert (waiting.job.run_id in said) == bool(traces(tmp_path)) == (error is not PacklineError)
    if error is TransientError:
        run_stages(waiting, ["pack", "write", "verify"])
        assert finish(waiting, list(STAGES)).records["kept"] == len(RECORDS)
    else:
        gc(tmp_path / "out", "--forget", "--expiry", 0.1)
        assert traces(tmp_path) == []


@pytest.mark.slow
def test_a_source_that_is_switched_off_is_forgotten_too(tmp_path, gc):
    write_lines(tmp_path / "acme.jsonl", RECORDS[:1])
    for repeat in (1, 0):
        run(tmp_path, RECORDS[1:5], sources=[{"path": "data"}, {"path": "acme.jsonl", "repeat": repeat}])

    gc(tmp_path / "out", "--forget")

    assert traces(tmp_path) == []


@pytest.mark.slow
def test_so_are_a_recipe_that_was_not_run_an_earlier_store_and_another_outputs_failed_run(tmp_path, gc):
    run(tmp_path, RECORDS, store="earlier")
    fail(tmp_path, output={"path": "failed"})
    run(tmp_path)
    os.utime(recipe := write_recipe(tmp_path, **WITHOUT), (time.time() + 1,) * 2)

    said = gc(recipe, "--forget")

    assert "is not from the recipe as it is now" in said
    assert (
        f"Not checked: the store {tmp_path / 'earlier'}," in said
        and f"Not checked: {tmp_path / 'failed'}," in said
    )
    run(tmp_path, **WITHOUT)
    gc(recipe, "--forget", "--set", "store=earlier")
    assert files_with(MARKER, tmp_path / "earlier") == []
