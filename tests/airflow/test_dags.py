"""Recipes as DAGs, and their trigger form. No task's child is started."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.providers_manager import ProvidersManager
from airflow.sdk import Asset, CronDataIntervalTimetable
from airflow.sdk.exceptions import AirflowFailException, ParamValidationError

from packline import RecipeError
from packline.airflow import build_dag, build_dags
from packline.airflow.child import Child
from tests.support import ROOT, write_recipe


def drop(folder, file, **changes):
    """Its data and its tokenizer don't exist, so parsing can't have read them."""
    return write_recipe(folder, tokenizer={"path": "gone.model"}, **changes).rename(folder / file)


@pytest.fixture
def trigger(tmp_path, monkeypatch):
    """What the first task asks of its child, when a run has this conf."""
    monkeypatch.setattr(Child, "run", lambda _, request, *__: request)

    def run(conf, overrides=None, **changes):
        dag = build_dag(drop(tmp_path, "test.yaml", **changes), overrides=overrides)
        dag.params.update({name: value for name, value in conf.items() if name in dag.params})
        context = {"params": dag.params.validate(), "dag_run": SimpleNamespace(conf=conf)}
        return dag.get_task("export").execute(context)

    return run


def test_the_examples_dag_chains_the_six_stages_and_starts_the_training_dag():
    bag = DagBag(str(ROOT / "dags"))

    assert bag.import_errors == {}
    assert [(task.task_id, task.upstream_task_ids) for task in bag.dags["example"].tasks] == [
        ("export", set()),
        ("curate", {"export"}),
        ("tokenize", {"curate"}),
        ("pack", {"tokenize"}),
        ("write", {"pack"}),
        ("verify", {"write"}),
    ]
    assert bag.dags["example"].get_task("verify").outlets == bag.dags["example_training"].schedule


def test_the_airflow_section_sets_up_the_dag(tmp_path):
    section = {"schedule": "0 3 * * 1", "start_date": "2026-01-05", "catchup": True, "tags": ["sft"]}
    section |= {"retries": 5, "retry_delay": 7, "spark_conn_id": "cluster", "storage_conn_id": "bucket"}

    dag = build_dag(drop(tmp_path, "a.yaml", airflow=section), default_args={"owner": "data"})

    assert dag.timetable == CronDataIntervalTimetable("0 3 * * 1", timezone="UTC")
    assert (dag.start_date, dag.catchup) == (datetime(2026, 1, 5, tzinfo=UTC), True)
    assert dag.tags == {"packline", "sft"}
    assert {(t.retries, t.retry_delay, t.owner) for t in dag.tasks} == {(5, timedelta(seconds=7), "data")}
    assert (dag.tasks[0].spark_conn_id, dag.tasks[0].storage_conn_id) == ("cluster", "bucket")


def test_a_schedule_of_assets_takes_names_uris_and_both(tmp_path):
    schedule = ["raw", "s3://bucket/raw", {"name": "chats", "uri": "s3://bucket/chats"}]

    dag = build_dag(drop(tmp_path, "a.yaml", airflow={"schedule": schedule}))

    assert dag.schedule == [Asset("raw"), Asset("s3://bucket/raw"), Asset("chats", "s3://bucket/chats")]


def test_the_default_connection_is_not_for_a_recipe_with_a_master(tmp_path):
    drop(tmp_path, "a.yaml", name="a")
    drop(tmp_path, "b.yml", name="b", engine={"master": "local[1]"})

    dags = build_dags(tmp_path, default_args={"spark_conn_id": "cluster"})

    assert {name: dag.tasks[0].spark_conn_id for name, dag in dags.items()} == {"a": "cluster", "b": None}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"pack": {"lenght": 1}}, "Did you mean length"),
        ({"airflow": {"schedule": "daily"}}, "airflow.schedule: expected cron's five fields"),
        ({"airflow": {"schedule": "@dayly"}}, "Did you mean @daily"),
        ({"airflow": {"schedule": "0 25 * * *"}}, "airflow.schedule is not valid cron"),
        ({"airflow": {"schedule": "0 0 31 4 *"}}, "names no day that exists"),
        ({"airflow": {"schedule": ["raw\ud800"]}}, "can't be printed"),
        ({"airflow": {"tags": ["a\0"]}}, "can't be printed"),
        ({"a\0\ud800": 1}, "line "),
        ({"airflow": {"schedule": []}}, "airflow.schedule"),
        ({"airflow": {"schedule": [{"name": "raw"}]}}, "airflow.schedule"),
        ({"airflow": {"schedule": ["airflow://raw"]}}, "Airflow can't make a DAG"),
        ({"airflow": {"schedule": "@daily", "catchup": True}}, "catchup needs"),
        ({"airflow": {"retries": -1}}, "airflow.retries"),
        ({"name": "good"}, "good.yaml makes the DAG good too"),
    ],
)
def test_a_broken_recipe_is_an_import_error_and_leaves_the_others(tmp_path, monkeypatch, changes, said):
    drop(tmp_path, "good.yaml", name="good", pack={"length": 99})
    drop(tmp_path, "broken.yaml", **changes)
    monkeypatch.setenv("PACKLINE_RECIPES", str(tmp_path))

    bag = DagBag(str(ROOT / "dags"))

    [error] = bag.import_errors.values()
    assert "broken.yaml" in error and said in error and b"\0" not in error.encode()
    assert sorted(bag.dags) == ["example_training", "good"]
    assert bag.dags["good"].params["length"] == 99


@pytest.mark.parametrize("value", ["!!bool maybe", "!!timestamp soon", "!!float ''"])
def test_a_value_that_yaml_cannot_build_is_a_broken_recipe(tmp_path, value):
    (tmp_path / "a.yaml").write_text(f"name: {value}")

    with pytest.raises(RecipeError, match="can't be read"):
        build_dag(tmp_path / "a.yaml")


@pytest.mark.parametrize("preset", ["@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly"])
def test_each_preset_is_a_schedule(tmp_path, preset):
    dag = build_dag(drop(tmp_path, "a.yaml", airflow={"schedule": preset}))

    assert dag.timetable == CronDataIntervalTimetable(preset, timezone="UTC")


def test_a_task_that_gets_its_dag_late_has_its_own_asset(tmp_path):
    (tmp_path / "late.py").write_text(
        "from airflow.sdk import DAG\nfrom packline.airflow import PipelineOperator\n"
        "dag = DAG('late')\ndag.add_task(PipelineOperator(task_id='all', recipe='r.yaml'))"
    )

    assert DagBag(str(tmp_path)).dags["late"].get_task("all").outlets == [Asset("packline/late/all")]


def test_a_dags_id_is_the_recipes_name_however_its_accents_are_saved(tmp_path):
    assert build_dag(drop(tmp_path, "a.yaml", name="cafe\u0301 chats")).dag_id == "caf\u00e9_chats"


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(RecipeError, match="gone is not a folder"):
        build_dags(tmp_path / "gone")


@pytest.mark.slow
def test_parsing_loads_neither_spark_nor_a_tokenizer(tmp_path):
    drop(tmp_path, "a.yaml", sources=[{"sql": "SELECT 1"}, {"path": "s3://gone/{{ ds }}"}])
    check = (
        f"import runpy, sys; print('test' in runpy.run_path({str(ROOT / 'dags' / 'packline_recipes.py')!r}));"
        "print(sorted({'pyspark', 'tokenizers', 'sentencepiece', 'boto3'} & set(sys.modules)))"
    )
    environment = os.environ | {"PACKLINE_RECIPES": str(tmp_path)}

    assert subprocess.check_output([sys.executable, "-P", "-c", check], env=environment).endswith(
        b"True\n[]\n"
    )


def test_airflow_lists_packline_as_a_provider():
    assert ProvidersManager().providers["packline"].data["package-name"] == "packline"


def test_each_field_is_described_and_is_a_number_or_a_choice(tmp_path):
    params = build_dag(drop(tmp_path, "a.yaml", pack={"seed": 7})).params

    assert list(params) == ["length", "strategy", "overflow", "seed", "trainer", "format", "rebuild"]
    assert (params["length"], params["seed"], params["trainer"]) == (256, 7, "generic")
    for param in map(params.get_param, params):
        assert param.description and ("enum" in param.schema or "integer" in param.schema["type"])


def test_only_the_fields_that_changed_replace_keys(trigger):
    conf = {"length": 512, "seed": 0, "overflow": "truncate", "format": None, "rebuild": "tokenize"}

    request = trigger(conf, {"pack.length": 128, "pack.strategy": "none"})

    assert request["overrides"] == {"pack.length": 512, "pack.strategy": "none", "pack.overflow": "truncate"}
    assert request["rebuild"] == ["tokenize"]
    assert len(trigger({"rebuild": "all"})["rebuild"]) == 6


def test_a_whole_number_may_be_written_with_a_decimal_point(trigger):
    overrides = trigger({"length": 512.0, "seed": 1e3})["overrides"]

    assert json.dumps(overrides) == '{"pack.length": 512, "pack.seed": 1000}'


@pytest.mark.parametrize("name", ["length", "strategy", "overflow", "seed", "trainer", "format", "rebuild"])
def test_no_field_takes_a_template_a_path_or_a_mapping(trigger, name):
    for value in ("{{ 7 * 7 }}", "/tmp/x", {"path": "x"}, ["x"], True, 1.5):
        with pytest.raises(ParamValidationError):
            trigger({name: value})


@pytest.mark.parametrize("name", ["lenght", "recipe", "overrides", "output.path", "sources", "chat.template"])
def test_any_other_name_in_the_conf_fails_the_run(trigger, name):
    with pytest.raises(AirflowFailException, match="This run's conf"):
        trigger({name: "x"})


def test_fields_that_do_not_go_together_fail_before_any_work(trigger):
    with pytest.raises(AirflowFailException, match="best_fit always shuffles"):
        trigger({"strategy": "best_fit"}, pack={"strategy": "in_order", "shuffle": False})


def test_a_key_that_airflow_renders_has_no_field(tmp_path):
    dag = build_dag(drop(tmp_path, "a.yaml"), overrides={"pack.seed": "{{ ds_nodash }}"})

    assert "seed" not in dag.params and "length" in dag.params
