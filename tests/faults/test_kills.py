"""Whole or absent, and the same bytes after any crash: SIGKILL at seeded points of every stage."""

import json
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import packline
from packline import Recipe
from packline.cleanup import Sweep, clear
from packline.storage import place_of
from tests.processes import have_ended, stop, wait_for
from tests.support import age, messy_lines, random_chats, version_bytes, write_lines, write_recipe

pytestmark = pytest.mark.slow

KILLED = [sys.executable, Path(__file__).with_name("killed.py")]
PHASES = ["export", "curate", "tokenize", "pack", "write", "verify", "report"]
SETTINGS = {
    "shards": {"source_size": 4000, "group_tokens": 1500},
    "output": {"format": "mindrecord", "max_shard_size": "70KB"},  # each file has a companion
    "max_rejected": 0.5,
    "curate": {"dedup": "exact", "splits": {"validation": 0.2}},
}


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A folder with an old output, whose data has been replaced since, and what the two versions hold."""
    folder = tmp_path_factory.mktemp("story")
    recipe = write_recipe(folder / "first", random_chats(9, seed=9, most_words=3), **SETTINGS)
    shutil.copytree(folder / "first" / "data", folder / "old")
    old = version_bytes(packline.run(recipe))
    (folder / "first").rename(folder / "start")  # so that its copies can't see the output that it records
    write_lines(folder / "start" / "data" / "chats.jsonl", messy_lines(80)[0])
    shutil.copytree(folder / "start", folder / "undisturbed")
    steps = killed(-1, 0, "run", folder / "undisturbed" / "recipe.yaml")
    new = packline.run(folder / "undisturbed" / "recipe.yaml")
    assert min(stage["reused"] for stage in new.stages.values()) >= 2
    return SimpleNamespace(folder=folder, old=old, new=version_bytes(new), steps=steps)


@pytest.fixture
def recipe(story, tmp_path):
    shutil.copytree(story.folder / "start", tmp_path, dirs_exist_ok=True)
    return tmp_path / "recipe.yaml"


def killed(phase, step, *arguments):
    done = subprocess.run([*KILLED, *map(str, [phase, step, *arguments])], capture_output=True, text=True)
    assert done.returncode == (-signal.SIGKILL if phase >= 0 else 0), done.stderr
    return phase < 0 and json.loads(done.stdout.splitlines()[-1])


def latest_bytes(output):
    output = place_of(output)
    version = output / json.loads((output / "latest.json").read_bytes())["fingerprint"]
    return {entry.name: (version / entry.name).read_bytes() for entry in version.walk()}


def receipts(folder, kind):
    return len(list(folder.glob(f".packline/{kind}/*/*.json")))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("phase", PHASES)
def test_a_killed_run_leaves_a_whole_output_and_a_rerun_keeps_its_shards(story, recipe, phase, seed):
    folder, number = recipe.parent, PHASES.index(phase)
    kinds = {
        "export": "export",
        "curate": "assignments",
        "tokenize": "tokenize",
        "pack": "pack",
        "write": "files",
    }
    before = {kind: receipts(folder, kind) for kind in kinds.values()}

    killed(number, random.Random(f"{phase} {seed}").randrange(story.steps[number]), "run", recipe)

    assert latest_bytes(folder / "out") in (story.old, story.new)
    finished = {stage: receipts(folder, kind) - before[kind] for stage, kind in kinds.items()}
    rerun = packline.run(recipe)
    assert version_bytes(rerun) == latest_bytes(folder / "out") == story.new
    assert {stage: rerun.stages[stage]["reused"] for stage in kinds} == finished

    age(folder, hours=25)
    clear(place_of(folder / "out"), None, 1, Sweep(24, dry_run=False))
    assert not list(folder.rglob(".partial-*"))
    assert {kind: receipts(folder, kind) for kind in kinds.values()} == {
        kind: rerun.stages[stage]["built"] + rerun.stages[stage]["reused"] for stage, kind in kinds.items()
    }


@pytest.mark.parametrize("seed", range(4))
def test_workers_end_with_a_killed_driver(story, recipe, seed):
    command = [sys.executable, "-m", "packline", "run", recipe, "--set", "engine.workers=2"]
    with psutil.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as driver:
        workers = wait_for("two workers", lambda: len(found := driver.children()) == 2 and found, 20)
        next(line for line in driver.stderr if line.startswith(f"{PHASES[seed]}:"))
        time.sleep(random.Random(seed).uniform(0, 0.02))
        driver.kill()

    wait_for("the workers to end", lambda: have_ended(workers), 10)
    assert latest_bytes(recipe.parent / "out") in (story.old, story.new)
    assert version_bytes(packline.run(recipe)) == story.new


@pytest.mark.parametrize("phase", PHASES[:-1])
def test_a_run_killed_beside_a_second_run_and_gc_harms_neither(story, recipe, phase):
    number, output, done = PHASES.index(phase), place_of(recipe.parent / "out"), threading.Event()

    def collect():
        while not done.is_set():
            clear(output, None, 1, Sweep(24, dry_run=False))

    # The other run may do most of the work, so only the steps that every run takes are sure to come.
    step = random.Random(phase).randrange(10)
    with ThreadPoolExecutor() as threads, ExitStack() as cleanup:
        cleanup.callback(done.set)
        collector, second = threads.submit(collect), threads.submit(killed, -1, 0, "run", recipe)
        killed(number, step, "run", recipe)
        second.result()
    collector.result()

    assert latest_bytes(str(output)) == story.new
    rerun = packline.run(recipe)
    assert version_bytes(rerun) == story.new
    assert not any(stage["built"] for stage in rerun.stages.values())


@pytest.mark.parametrize("seed", range(4))
def test_a_killed_gc_leaves_the_latest_whole_and_the_next_finishes(story, recipe, seed):
    folder = recipe.parent
    packline.run(recipe)
    shutil.copytree(folder, twin := folder.with_name(f"{folder.name}-twin"))
    [steps] = killed(-1, 0, "gc", twin / "recipe.yaml", "--keep", 1)

    # Half of the points fall in the old version, which goes first.
    killed(0, random.Random(seed).randrange(4, [12, steps][seed % 2]), "gc", recipe, "--keep", 1)

    assert latest_bytes(folder / "out") == story.new
    back = packline.run(Recipe.load(recipe, {"sources.0.path": str(story.folder / "old")}))
    assert version_bytes(back) == story.old
    packline.run(recipe)
    age(folder, hours=25)
    killed(-1, 0, "gc", recipe, "--keep", 1)
    assert {path.name for path in (folder / "out").iterdir()} == {
        path.name for path in (twin / "out").iterdir()
    }


@pytest.fixture(scope="module")
def s3_steps(story, s3):
    places = {"store": "s3://tests/counted/store", "output.path": "s3://tests/counted/out"}
    return killed(-1, 0, "run", story.folder / "start" / "recipe.yaml", *flags(places))


def flags(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


@pytest.mark.parametrize("phase", ["export", "write", "verify"])  # the stages between write as export does
def test_a_run_killed_while_writing_to_s3_leaves_a_whole_output(story, recipe, bucket, s3_steps, phase):
    places, number = {"store": f"{bucket}/store", "output.path": f"{bucket}/out"}, PHASES.index(phase)
    packline.run(Recipe.load(recipe, places | {"sources.0.path": str(story.folder / "old")}))
    # With the tokenizer in the store already, there are a few steps fewer than were counted.
    step = random.Random(phase).randrange(s3_steps[number] - 8 * (phase == "export"))

    killed(number, step, "run", recipe, *flags(places))

    assert latest_bytes(places["output.path"]) in (story.old, story.new)
    clear(place_of(places["output.path"]), None, 1, Sweep(24, dry_run=False))
    rerun = packline.run(Recipe.load(recipe, places))
    assert latest_bytes(places["output.path"]) == story.new
    assert not any(rerun.stages[stage]["built"] for stage in PHASES[:number])

    clear(place_of(places["output.path"]), None, 1, Sweep(24, dry_run=False))
    left = {entry.name.split("/")[0] for entry in place_of(places["output.path"]).walk()}
    assert left == {"latest.json", "runs", rerun.fingerprint}
    assert not any(stage["built"] for stage in packline.run(Recipe.load(recipe, places)).stages.values())


@pytest.mark.parametrize("lengths", [(256, 256, 256), (256, 200, 300)], ids=["alike", "different"])
def test_runs_at_once_on_one_store_and_output_all_end_whole(story, recipe, lengths):
    with ExitStack() as cleanup:
        runs = []
        for length, compression in zip(lengths, ["none", "zstd", "none"], strict=True):
            settings = flags({"pack.length": length, "shards.compression": compression})
            command = [sys.executable, "-m", "packline", "run", recipe, "--json", *settings]
            runs.append(psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
            cleanup.callback(stop, runs[-1])
        results = [json.loads(each.communicate()[0]) for each in runs]

    versions = [version_bytes(SimpleNamespace(**each)) for each in results]
    alone = {"store": "alone/store", "output.path": "alone/out"}
    assert versions == [
        version_bytes(packline.run(Recipe.load(recipe, alone | {"pack.length": length})))
        for length in lengths
    ]
    assert latest_bytes(recipe.parent / "out") in versions
