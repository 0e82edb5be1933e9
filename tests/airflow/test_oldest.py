"""The oldest Airflow that packline supports, with a real scheduler. test_ui.py does more with the newest."""

import tomllib

import pytest

from tests.airflow.api import Api, make_ui
from tests.support import ROOT, chat, copy_working_tree, python_of, write_recipe

pytestmark = pytest.mark.slow

OWN_DAG = """
from airflow.sdk import DAG
from packline.airflow import PipelineOperator

with DAG("own"):
    PipelineOperator(task_id="all", recipe="own/recipe.yaml", overrides={"engine.kind": "local"})
"""


@pytest.fixture(scope="module")
def ui(tmp_path_factory):
    python, clone = python_of("oldest-airflow"), copy_working_tree(tmp_path_factory.mktemp("oldest"))
    for example in [*clone.glob("recipes/*.yaml"), clone / "dags" / "example_training.py"]:
        example.unlink()  # their runs would only take time
    not_yet = {"schedule": "@daily", "start_date": "2100-01-01"}
    write_recipe(clone / "recipes" / "team", [chat("Q", "A")], name="team", airflow=not_yet)
    write_recipe(clone / "dags" / "own", [chat("Q", "A")])
    (clone / "dags" / "own.py").write_text(OWN_DAG)
    with make_ui(clone, python) as running:
        yield running


def test_it_is_the_oldest_that_the_extra_allows(ui):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    assert f"apache-airflow>={ui.api.call('version')['version']},<4" in extras["airflow"]


def test_a_recipes_dag_runs_with_its_form_and_has_a_report_tab(ui):
    ui.api.trigger("team", "run", length=320)
    ui.api.succeeded("team", 1)

    report = ui.api.report("team", "run")
    [plugin] = [each for each in ui.api.call("plugins")["plugins"] if each["name"] == "packline"]
    assert [view["destination"] for view in plugin["external_views"]] == ["dag_run"]
    assert report.status_code == 200 and "the trigger form changed the recipe" in report.text
    assert Api(ui.address, None).report("team", "run").status_code == 401
    assert not ui.api.events("team") and not ui.api.call("importErrors")["import_errors"]


def test_a_version_is_announced_once(ui):
    for count in (1, 2):
        ui.api.trigger("own", f"run{count}")
        ui.api.succeeded("own", count)

    assert [event["output"] for event in ui.api.events("own")] == [
        ui.api.result("own", "run2", "all")["output"]
    ]
