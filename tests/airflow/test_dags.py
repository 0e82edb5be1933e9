"""Recipes as DAGs, and their trigger form. No task's child is started."""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from airflow.dag_processing.dagbag import DagBag
from airflow.models.asset import AssetModel
from airflow.providers_manager import ProvidersManager
from airflow.sdk import Asset
from airflow.sdk.exceptions import AirflowFailException, ParamValidationError
from airflow.timetables.interval import CronDataIntervalTimetable

from packline import RecipeError
from packline.airflow import PipelineOperator, build_dag, build_dags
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
    assert "length: 99" in bag.dags["good"].doc_md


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


def test_no_assets_uri_has_what_airflows_database_refuses(tmp_path):
    schedule = ["données", {"name": "brut", "uri": "s3://b/été"}]

    dag = build_dag(drop(tmp_path, "a.yaml", name="données", airflow={"schedule": schedule}))

    [own] = dag.get_task("verify").outlets
    assert (own.name, own.uri) == ("packline/données", "packline/donn%C3%A9es")
    assert [AssetModel.from_serialized(each).uri for each in dag.schedule] == [
        "donn%C3%A9es",
        "s3://b/%C3%A9t%C3%A9",
    ]


def test_recipes_in_subfolders_are_dags_and_other_yaml_there_is_passed_over(tmp_path):
    drop(tmp_path / "team" / "sft", "a.yaml", name="deep")
    drop(tmp_path / "_archive", "a.yaml", name="archived")
    (tmp_path / "team" / "dataset_info.yaml").write_text("name: data\nsources: [web]")

    assert list(build_dags(tmp_path)) == ["deep"]

    drop(tmp_path, "z.yaml", name="deep")
    (tmp_path / "team" / "typo.yaml").write_text("sources: [\ntokenizer:\npack:\n")
    with pytest.raises(
        RecipeError, match=r"(?s)typo\.yaml, line.*z\.yaml: name: team/sft/a\.yaml makes the DAG deep too"
    ):
        build_dags(tmp_path)


@pytest.mark.parametrize(
    ("code", "clashes"),
    [
        ("with DAG('sft'): pass", True),
        ("NAME = 'sft'\ndag = sdk.DAG(dag_id=NAME)", True),
        ("@dag(schedule=None)\ndef sft(): pass\nsft()", True),
        ("@dag\ndef sft(): pass\nsft()", True),
        ("@dag('sft')\ndef other(): pass\nother()", True),
        ("own = build_dag('../recipes/a.yaml')", True),
        ("own = build_dag('../recipes/a.yaml', overrides={'pack.length': 9})", True),
        ("own = build_dag('../recipes/a.yaml', overrides={'name': 'own'})", False),
        ("own = build_dag('../recipes/a.yaml', dag_id='own')", False),
        ("@dag('other')\ndef sft(): pass\nsft()", False),
        ("with DAG('train', schedule=[sdk.Asset('packline/sft')], tags=['sft']): pass", False),
    ],
)
def test_a_recipe_gives_way_to_another_files_dag_of_its_name(tmp_path, monkeypatch, code, clashes):
    dags = shutil.copytree(ROOT / "dags", tmp_path / "dags")
    imports = (
        "from airflow import sdk\nfrom airflow.sdk import DAG, dag\nfrom packline.airflow import build_dag\n"
    )
    (dags / "theirs.py").write_text(imports + code)
    drop(tmp_path / "recipes", "a.yaml", name="sft")

    bag = DagBag(str(dags))

    assert Path(bag.dags["sft"].fileloc).name == ("theirs.py" if clashes else "packline_recipes.py")
    assert ["theirs.py makes the DAG sft too" in each for each in bag.import_errors.values()] == [
        True
    ] * clashes


def test_a_copy_never_takes_over_a_recipes_dag_and_where_that_is_unclear_no_run_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(Child, "run", lambda _, request, *__: request["passed_on"]["recipe"])
    original = drop(tmp_path / "team", "live.yaml", name="sft")
    build_dags(tmp_path)
    drop(tmp_path, "sft.yaml", name="sft")
    drop(tmp_path, "a.yaml", name="twin")
    drop(tmp_path, "b.yaml", name="twin")

    for _ in range(2):
        dags = build_dags(tmp_path, strict=False)

        assert dags["sft"].get_task("export").execute({}) == str(original)
        with pytest.raises(AirflowFailException, match="makes the DAG twin too"):
            dags["twin"].get_task("export").execute({})


def test_a_cleared_experiment_stays_one_though_the_recipe_has_its_value_by_now(tmp_path, monkeypatch):
    monkeypatch.setattr(Child, "run", lambda _, request, *__: request["trigger"]["why_unpublished"])
    export = build_dag(drop(tmp_path, "a.yaml", pack={"length": 128})).get_task("export")

    assert export.execute({"params": {"length": 128}, "dag_run": SimpleNamespace(clear_number=1)})


def test_a_recipe_that_was_sound_keeps_its_dag_while_it_has_a_typo(tmp_path):
    path = drop(tmp_path, "a.yaml", name="sft", airflow={"schedule": "@daily"})
    sound = build_dags(tmp_path)["sft"]
    path.write_text("name: [")

    kept = build_dags(tmp_path, strict=False)["sft"]

    assert (kept.task_ids, kept.timetable) == (sound.task_ids, sound.timetable)
    with pytest.raises(RecipeError, match="not valid YAML"):
        build_dags(tmp_path)
    with pytest.raises(AirflowFailException, match="not valid YAML"):
        kept.get_task("export").execute({})
    path.unlink()
    assert build_dags(tmp_path) == {}


def test_the_dags_page_shows_the_recipe_and_neither_it_nor_the_outline_has_a_secret(tmp_path):
    engine = {"master": "sc://host:1/;token=hunter2", "conf": {"spark.password": "hunter2"}}
    sources = [{"sql": "SELECT 'hunter2'", "args": {"key": "hunter2"}}, {"path": "a\n```\n<img>"}]
    path = drop(tmp_path, "a.yaml", engine=engine, sources=sources, pack={"length": 777})
    path.write_text("# hunter2\n" + path.read_text())

    page = build_dags(tmp_path)["test"].doc_md

    fence, *lines, end = page.splitlines()
    shown = yaml.safe_load("\n".join(lines))
    assert (fence, end) == ("````yaml", "````")
    assert (shown["pack"], shown["engine"]["master"]) == ({"length": 777}, "sc://host:1/")
    remembered = [each.read_text() for each in Path(os.environ["AIRFLOW_HOME"], "packline").glob("*.json")]
    assert "777" in str(remembered) and "hunter2" not in page + str(remembered)


@pytest.mark.parametrize("key", ["store", "output.path"])
def test_a_place_in_a_dag_bundle_is_refused(tmp_path, monkeypatch, key):
    monkeypatch.setenv("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH", str(tmp_path / "bundles"))
    path = drop(tmp_path / "bundles" / "repo" / "versions" / "abc", "a.yaml")
    lasting = {"store": "s3://bucket/store", "output.path": str(tmp_path / "out")}
    overrides, said = lasting | {key: "relative"}, f"Set {key} to a bucket's URI, or to an absolute path"

    assert build_dag(path, overrides=lasting).dag_id == "test"
    with pytest.raises(RecipeError, match=said):
        build_dag(path, overrides=overrides)
    with pytest.raises(AirflowFailException, match=said):
        PipelineOperator(task_id="all", recipe=path, overrides=overrides).execute({})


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


def test_each_field_is_described_and_is_a_number_a_choice_or_a_switch(tmp_path):
    params = build_dag(drop(tmp_path, "a.yaml", pack={"seed": 7})).params

    assert list(params) == [
        "length",
        "strategy",
        "overflow",
        "seed",
        "trainer",
        "format",
        "publish",
        "rebuild",
    ]
    assert params.get_param("seed").description.endswith("The recipe has 7.")
    for param in map(params.get_param, params):
        assert param.description and (
            "enum" in param.schema or param.schema["type"][0] in ("integer", "boolean")
        )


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


@pytest.mark.parametrize(
    ("conf", "publishes"),
    [
        ({}, True),
        ({"length": 256, "trainer": "generic"}, True),  # as the recipe has them
        ({"rebuild": "export"}, True),
        ({"length": 512}, False),
        ({"strategy": "best_fit"}, False),  # without it, the run may choose another for the model
        ({"length": 512, "publish": False}, False),
        ({"length": 512, "publish": True}, True),
        ({"publish": False}, False),
    ],
)
def test_a_run_with_changed_fields_publishes_only_if_it_is_told_to(trigger, conf, publishes):
    assert (not trigger(conf)["trigger"]["why_unpublished"]) == publishes


def test_an_untouched_form_does_not_override_a_later_edit_of_the_recipe(trigger, tmp_path):
    sent_by_a_browser = build_dag(drop(tmp_path, "a.yaml")).params.dump()

    request = trigger(sent_by_a_browser, pack={"length": 999, "seed": 5}, output={"trainer": "trl"})

    assert (request["overrides"], request["trigger"]["why_unpublished"]) == ({}, "")


def test_a_key_that_airflow_renders_has_no_field(tmp_path):
    dag = build_dag(drop(tmp_path, "a.yaml"), overrides={"pack.seed": "{{ ds_nodash }}"})

    assert "seed" not in dag.params and "length" in dag.params
