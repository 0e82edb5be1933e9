"""When `latest` moves, and whose output a folder is."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import packline
from packline import PacklineError, Recipe, RecipeError
from packline.output.history.folder import Output
from packline.output.history.names import find_version, tag
from packline.pipeline import STAGES, begin, run_stages
from packline.recipe.dates import Interval
from packline.runs.manifests import Trigger
from packline.runs.outcome.result import finish
from packline.storage import place_of
from tests.support import chat, run, write_lines, write_recipe

NOW = datetime.now(UTC)
DAY = timedelta(days=1)


def latest(folder):
    return find_version(folder / "out").name


def dag_run(folder, reply, name, asked, *, interval=None, is_cleared=False):
    recipe = Recipe.load(write_recipe(folder, [chat("Q", reply)], engine={"kind": "local"}))
    started = begin(recipe, interval, trigger=Trigger(dag_run=name, asked=asked, is_cleared=is_cleared))
    run_stages(started, list(STAGES))
    return finish(started, list(STAGES))


def test_a_run_that_does_not_publish_makes_its_version_and_leaves_latest(tmp_path):
    first = run(tmp_path, [chat("Q", "A")])

    trial = packline.run(write_recipe(tmp_path, [chat("Q", "B")]), publish=False)

    assert (first.is_latest, trial.is_latest, latest(tmp_path)) == (True, False, first.fingerprint)
    assert f"latest stays at {first.fingerprint}" in trial.publication
    assert len(list(packline.Reader(trial.output, batch_size=1))) == 1
    assert run(tmp_path).publication == f"This version became the latest, after {first.fingerprint}."
    assert run(tmp_path).publication == "This version was the latest already."


def test_an_output_that_nothing_has_published_says_so(tmp_path):
    packline.run(write_recipe(tmp_path, [chat("Q", "A")]), publish=False)

    with pytest.raises(PacklineError, match="no run has published one"):
        packline.Reader(tmp_path / "out", batch_size=1)


@pytest.mark.parametrize("kind", ["no date", "manual", "scheduled"])
def test_clearing_an_old_run_never_makes_it_the_latest_but_clearing_the_newest_does(tmp_path, kind):
    def go(reply, minutes_ago, **more):
        asked = NOW - timedelta(minutes=minutes_ago)
        logical = asked if kind == "manual" else asked - DAY
        interval = None if kind == "no date" else Interval(logical, asked - DAY, asked)
        return dag_run(tmp_path, reply, f"run{minutes_ago}", asked, interval=interval, **more)

    go("Old", 20)
    new = go("New", 10)

    assert not go("Old again", 20, is_cleared=True).is_latest
    assert latest(tmp_path) == new.fingerprint
    assert go("New, corrected", 10, is_cleared=True).is_latest


def test_going_back_holds_against_cleared_runs_and_backfills_but_not_against_a_new_run(tmp_path):
    good = dag_run(tmp_path, "Good", "a", NOW - 3 * DAY)
    dag_run(tmp_path, "Bad", "b", NOW - 2 * DAY)

    tag(Output(place_of(tmp_path / "out")), "latest", good.fingerprint)

    assert "packline tag" in dag_run(tmp_path, "Bad", "b", NOW - 2 * DAY, is_cleared=True).publication
    assert not packline.run(write_recipe(tmp_path, [chat("Q", "Backfill")]), date="2020-01-01").is_latest
    assert latest(tmp_path) == good.fingerprint
    assert dag_run(tmp_path, "Was due while the DAG was paused", "c", NOW - DAY).is_latest


def other_recipe(folder, **changes):
    write_lines(folder / "other.jsonl", [chat("Q", "Other")])
    changes |= {"name": "other", "sources": [{"path": "../other.jsonl"}]}
    return write_recipe(folder / "b", output={"path": "../out"} | changes.pop("output", {}), **changes)


@pytest.mark.parametrize("publish", [True, False])
def test_another_recipes_output_is_refused_before_any_work(tmp_path, publish):
    first = run(tmp_path, [chat("Q", "A")])

    with pytest.raises(RecipeError, match=r"belongs to the recipe 'test'.*output\.replaces to 'test'"):
        packline.run(other_recipe(tmp_path), publish=publish)

    assert (latest(tmp_path), len(list(tmp_path.glob("out/runs/*")))) == (first.fingerprint, 1)


def test_a_recipe_that_replaces_another_takes_its_output_for_good(tmp_path):
    run(tmp_path, [chat("Q", "A")])

    assert packline.run(other_recipe(tmp_path, output={"replaces": "test"})).is_latest

    assert packline.run(other_recipe(tmp_path)).is_latest
    with pytest.raises(RecipeError, match="belongs to the recipe 'other'"):
        run(tmp_path)


def test_of_two_recipes_that_start_on_an_empty_folder_the_second_to_end_fails(tmp_path):
    late = begin(Recipe.load(other_recipe(tmp_path)), None)
    first = run(tmp_path, [chat("Q", "A")])

    with pytest.raises(RecipeError, match="belongs to the recipe 'test'"):
        run_stages(late, list(STAGES))

    assert latest(tmp_path) == first.fingerprint


def test_a_recipe_that_is_renamed_in_its_file_keeps_its_output(tmp_path):
    run(tmp_path, [chat("Q", "A")])

    assert run(tmp_path, [chat("Q", "B")], name="renamed").is_latest
    assert json.loads(Path(tmp_path, "out", "latest.json").read_text())["recipe"] == "renamed"
