import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

import packline
from packline import PacklineError, Recipe
from packline.cleanup import Sweep, outputs, stores
from packline.output.history import lease
from packline.pipeline import STAGES, begin, open_engine, run_stage
from packline.runs.outcome.result import finish
from packline.storage import Place
from packline.storage.disk import DiskPlace
from tests.processes import wait_for
from tests.support import age, built, chat, random_chats, run, version_bytes, write_lines, write_recipe

pytestmark = pytest.mark.slow


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def shards(store):
    return {name for name in files(store) if name.endswith(".arrow")}


def versions(folder, *replies, **changes):
    return [run(folder, [chat("Q", reply), "{"], max_rejected=0.5, **changes) for reply in replies]


def until(stage, recipe):
    """A run that has done the stages before this one, as between two Airflow tasks."""
    started = begin(Recipe.load(recipe), None)
    go_on(started, list(STAGES)[: list(STAGES).index(stage)])
    return started


def go_on(started, stages):
    with open_engine(started) as engine:
        for stage in stages:
            run_stage(stage, started, engine)


def test_keep_leaves_the_newest_versions_and_just_the_shards_that_they_need(tmp_path, gc):
    first, _, third, again = versions(tmp_path, "A", "B", "C", "A")
    assert "Would delete" in gc(tmp_path / "recipe.yaml", "--dry-run")
    gc(tmp_path / "recipe.yaml")
    assert len(list(tmp_path.glob("out/*/manifest.json"))) == 3

    said = gc(tmp_path / "recipe.yaml", "--keep", 2)

    assert "keeps 2 versions" in said
    assert {path.name for path in tmp_path.glob("out/[!.]*")} == {
        *("latest.json", "runs", first.fingerprint, third.fingerprint)
    }
    assert {path.parent for path in tmp_path.glob("out/runs/*/*")} == {
        Path(each.report).parent for each in (first, third, again)
    }
    versions(tmp_path / "fresh", "C", "A")
    assert shards(tmp_path / ".packline") == shards(tmp_path / "fresh" / ".packline")
    assert gc(tmp_path / "out", "--keep", 2).startswith("Nothing to delete")
    assert [built(each) for each in versions(tmp_path, "C", "A")] == [{}, {}]


@pytest.mark.parametrize("name", ["megatron", "mds"])
def test_an_old_version_goes_with_all_its_files(tmp_path, gc, name):
    old, new = (run(tmp_path, [{"text": text}], output={"format": name}) for text in ("so", "why"))

    gc(tmp_path / "recipe.yaml", "--keep", 1)

    assert [Path(each.output).exists() for each in (old, new)] == [False, True]


def test_a_dry_run_deletes_nothing_and_says_what_a_real_one_does(tmp_path, gc):
    old, _ = versions(tmp_path, "A", "B")
    before = files(tmp_path)

    said = gc(tmp_path / "recipe.yaml", "--keep", 1, "--dry-run")

    assert files(tmp_path) == before and old.output in said
    assert gc(tmp_path / "recipe.yaml", "--keep", 1) == said.replace("Would delete", "Deleted")
    assert sum(int(line.split(": ")[1].split()[0]) for line in said.splitlines() if " file" in line) == len(
        before - files(tmp_path)
    )


def test_the_latest_stays_when_a_backfill_is_newer(tmp_path, gc):
    for day in ("2026-01-01", "2026-01-02"):
        write_lines(tmp_path / day / "chats.jsonl", [chat("Q", day)])
    recipe = write_recipe(tmp_path, sources=[{"path": "{{ ds }}"}])
    latest, _ = (packline.run(recipe, date=day) for day in ("2026-01-02", "2026-01-01"))

    gc(recipe, "--keep", 1)

    assert [str(path) for path in tmp_path.glob("out/*/manifest.json")] == [latest.manifest]


@pytest.mark.parametrize(
    "move", ["nothing", "everything", "the store", "the store into a project", "this output"]
)
def test_every_recipes_versions_are_honoured(tmp_path, gc, move):
    root, store, output = tmp_path / "root", "../store", "out"
    versions(root / "a", "A", "B", store=store)
    versions(root / "b", "C", "D", store=store)
    before = shards(root / "store")
    if move == "everything":
        root = root.rename(tmp_path / "moved")
    elif move == "the store":
        store = str((root / "store").rename(tmp_path / "moved"))
    elif move == "the store into a project":  # from where each output seems to be this project's
        (root / "b" / "b").symlink_to(root / "a")
        store = str((root / "store").rename(root / "b" / "store"))
    elif move == "this output":
        output = str((root / "a" / "out").rename(tmp_path / "moved"))

    gc(root / "a" / "recipe.yaml", "--keep", 1, f"--set=store={store}", f"--set=output.path={output}")

    assert shards(root / "a" / store) < before
    assert [built(each) for each in versions(root / "b", "C", "D", store=store)] == [{}, {}]
    assert built(*versions(root / "a", "B", store=store, output={"path": output})) == {}


def test_an_output_on_another_machine_is_honoured_until_it_is_known_to_be_gone(tmp_path, gc, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "elsewhere")
        versions(tmp_path / "b", "C", store="../store")
    versions(tmp_path / "a", "A", store="../store")
    before = shards(tmp_path / "store")
    for name in "ab":
        shutil.rmtree(tmp_path / name / "out")

    assert "can't be seen from here" in gc(tmp_path / "a" / "recipe.yaml")
    assert set() < shards(tmp_path / "store") < before
    gc(tmp_path / "b" / "recipe.yaml")
    assert files(tmp_path / "store") == set()


@pytest.mark.parametrize("place", ["apart", "together"])
def test_only_what_packline_wrote_is_deleted(tmp_path, gc, place):
    store, output = (".packline", "out") if place == "apart" else (".", ".")
    old, new = versions(tmp_path, "A", "B", store=store, output={"path": output})
    store, output, key = tmp_path / store, tmp_path / output, "ab" * 16
    shutil.copytree(old.output, output / ("f" * 16))
    theirs = [
        *(Path(old.output, name) for name in ["notes.txt", "origins/mine", "train-00007-of-00009.parquet"]),
        Path(old.report).with_name("notes.txt"),
        *(output / name for name in ["a" * 16 + "/train-00000-of-00001.parquet", "runs/mine/run.json"]),
        *(output / name for name in [".partial-mine/a", "runs/20260101T000000-abcdef12/report.html"]),
        *(store / "export" / name for name in ["notes.json", "ab/mine.arrow", f"cd/{key}.json"]),
        *(store / name for name in [f"other/ab/{key}.json", "shuffle/mine/0", "runs/mine/job.json"]),
        tmp_path / "linked" / f"{key}.json",
    ]
    for path in theirs:
        write_lines(path, ["{}"])
    (store / "limit" / "ab").symlink_to(tmp_path / "linked")
    age(tmp_path, hours=999)

    gc(tmp_path / "recipe.yaml", "--keep", 1)

    assert [path for path in theirs if not path.exists()] == []
    assert files(Path(old.output)) == {"notes.txt", "origins/mine", "train-00007-of-00009.parquet"}
    assert len(files(output / ("f" * 16))) == len(files(Path(new.output)))
    assert Path(new.rejects).exists() and not Path(old.rejects).exists()


@pytest.mark.parametrize("stage", list(STAGES)[1:])
def test_an_unfinished_runs_work_stays_until_it_expires(tmp_path, gc, stage):
    versions(tmp_path, "A")
    clean = files(tmp_path)
    started = until(stage, write_recipe(tmp_path, [chat("Q", "B")]))
    for folder in ("out", ".packline/pack/ab"):
        write_lines(tmp_path / folder / f".partial-{'0' * 32}" / "half", ["{"])
    unfinished = files(tmp_path)
    age(tmp_path, hours=23)

    assert "1 unfinished run" in gc(tmp_path / "recipe.yaml", "--keep", 1)
    assert files(tmp_path) == unfinished
    gc(tmp_path / "recipe.yaml", "--expiry", 22)
    assert files(tmp_path) == clean
    with pytest.raises(PacklineError, match="Start the run again"):
        go_on(started, [stage])


@pytest.mark.parametrize("stage", list(STAGES)[1:])
def test_a_running_job_keeps_what_it_reuses_from_a_version_that_gc_drops(tmp_path, gc, stage):
    old, _ = versions(tmp_path, "A", "B")
    expected, done = version_bytes(old), list(STAGES).index(stage)
    started = until(stage, write_recipe(tmp_path, [chat("Q", "A"), "{"], max_rejected=0.5))

    gc(tmp_path / "recipe.yaml", "--keep", 1)
    go_on(started, list(STAGES)[done:])

    result = finish(started, list(STAGES))
    assert version_bytes(result) == expected
    assert not built(result).keys() & list(STAGES)[:done]


def test_a_run_that_starts_in_the_middle_of_gc_keeps_the_shards_that_it_found(
    tmp_path, gc, monkeypatch, caplog
):
    old, _ = versions(tmp_path, "A", "B")
    expected, started = version_bytes(old), []
    recipe = write_recipe(tmp_path, [chat("Q", "A"), "{"], max_rejected=0.5)
    clear_kind = stores._clear_kind

    def start_first(*arguments):
        started.extend([] if started else [until("write", recipe)])
        clear_kind(*arguments)

    monkeypatch.setattr(stores, "_clear_kind", start_first)
    gc(recipe, "--keep", 1)
    go_on(*started, ["write", "verify"])

    result = finish(*started, list(STAGES))
    assert (list(built(result)), version_bytes(result)) == (["write", "verify"], expected)
    assert "Checking the store" not in caplog.text


@pytest.mark.parametrize("moment", ["write_json", "_delete_unless_rewritten"])
def test_a_version_that_a_run_publishes_while_gc_is_deleting_it_ends_whole(tmp_path, gc, monkeypatch, moment):
    old, _ = versions(tmp_path, "A", "B")
    expected, step, results = version_bytes(old), getattr(outputs, moment), []
    age(tmp_path / "out", hours=1)
    monkeypatch.setattr(DiskPlace, "locked", Place.locked)  # as in S3

    def run_first(*arguments):
        results.extend([] if results else versions(tmp_path, "A"))
        step(*arguments)

    monkeypatch.setattr(outputs, moment, run_first)
    gc(tmp_path / "recipe.yaml", "--keep", 1)

    assert json.loads((tmp_path / "out" / "latest.json").read_text())["fingerprint"] == old.fingerprint
    assert version_bytes(*results) == expected
    assert built(*versions(tmp_path, "A")) == {}


def test_on_a_disk_a_run_waits_for_a_gc_that_stalls_just_before_it_deletes(tmp_path, gc, monkeypatch):
    old, _ = versions(tmp_path, "A", "B")
    expected, delete, runs = version_bytes(old), Sweep.delete, []

    def stall(sweep, what, folder, entries):
        if not runs and any(entry.name.startswith("train") for entry in entries):
            runs.append(threads.submit(versions, tmp_path, "A"))
            wait(runs, timeout=1)
        delete(sweep, what, folder, entries)

    monkeypatch.setattr(Sweep, "delete", stall)
    with ThreadPoolExecutor() as threads:
        gc(tmp_path / "recipe.yaml", "--keep", 1)

    assert version_bytes(*runs[0].result()) == expected


def test_the_folders_of_a_run_that_is_just_starting_stay(tmp_path, gc):
    versions(tmp_path, "A")
    folders = [tmp_path / name / "runs" / "20260101T000000-abcdef12" for name in ("out", ".packline")]
    for folder in folders:
        folder.mkdir()

    gc(tmp_path / "recipe.yaml")
    assert all(map(Path.exists, folders))
    age(tmp_path, hours=25)
    gc(tmp_path / "recipe.yaml")
    assert not any(map(Path.exists, folders))


def test_a_shard_that_was_built_again_in_another_form_is_kept_once(tmp_path, gc):
    versions(tmp_path, "A")
    age(tmp_path / ".packline", hours=1)
    plain = shards(tmp_path / ".packline")
    packline.run(Recipe.load(tmp_path / "recipe.yaml", {"shards.compression": "zstd"}), rebuild=list(STAGES))

    gc(tmp_path / "recipe.yaml")

    assert len(plain) == len(left := shards(tmp_path / ".packline")) and plain != left
    assert built(*versions(tmp_path, "A")) == {}


def test_a_long_stage_renews_its_lease(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.01)
    started = begin(Recipe.load(write_recipe(tmp_path, random_chats(3))), None)
    paths = [*tmp_path.glob("out/runs/*/.lease.json"), *tmp_path.glob(".packline/runs/*/lease.json")]

    with started.lease.renewed():
        for path in paths:
            os.utime(path, (0, 0))
        assert wait_for("the leases", lambda: all(path.stat().st_mtime for path in paths), 10)
    assert len(paths) == 2


def test_a_wrong_call_is_refused(tmp_path, gc):
    assert "not a recipe, nor an output folder" in gc(tmp_path, status=2)
    for flags in (["--keep", 0], ["--keep", -1], ["--expiry", 0.01], ["--expiry", "nan"]):
        with pytest.raises(SystemExit, match="2"):
            gc(tmp_path, *flags)
