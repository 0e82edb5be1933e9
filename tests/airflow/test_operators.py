"""The operators, with no scheduler and no database."""

import json
import re
import threading
from contextlib import nullcontext
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowException, AirflowFailException

import packline
from packline.airflow import (
    CurateOperator,
    ExportOperator,
    PackOperator,
    PipelineOperator,
    TokenizeOperator,
    VerifyOperator,
    WriteOperator,
    build_dag,
    operators,
)
from packline.airflow.child import Child
from packline.cli.handoff import cut_to_fit
from packline.pipeline import STAGES
from packline.runs.setup.start import resume
from packline.storage import place_of
from tests.support import (
    built,
    chat,
    need_spark,
    random_chats,
    version_bytes,
    write_lines,
    write_recipe,
)

LOCAL = {"engine.kind": "local"}
LATER = [CurateOperator, TokenizeOperator, PackOperator, WriteOperator, VerifyOperator]
SECRET = "hunter2-hunter2"


def execute(operator, upstream):
    return operator(task_id="task", upstream=json.loads(json.dumps(upstream))).execute({})


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """What each operator returned, and what the output folder held at that point."""
    folder = tmp_path_factory.mktemp("chain")
    records = [*random_chats(27, most_words=8), "{", chat("Q", "A"), chat("Q", "A"), chat("Leak", "A")]
    evaluation = write_lines(folder / "eval.jsonl", [{"question": "Leak"}])
    curate = {"dedup": "exact", "decontaminate": [{"path": str(evaluation)}]}
    settings = {"max_rejected": 0.1, "shards": {"source_size": 2000}, "curate": curate}
    direct = packline.run(write_recipe(folder / "direct", records, pack={"length": 200}, **settings))
    recipe = write_recipe(folder, records, engine={"conf": {"spark.my.password": SECRET}}, **settings)
    export = ExportOperator(
        task_id="export", recipe=recipe, overrides=LOCAL | {"pack.length": "{{ params.n }}"}
    )
    export.render_template_fields({"params": {"n": 200}})
    results = {"export": export.execute({"run_id": "manual__2026-01-01T00:00:00+00:00"})}
    # The run is frozen, so none of these may reach it.
    evaluation.unlink()
    write_lines(folder / "data" / "late.jsonl", [chat("Q", "A")])
    recipe.write_text(recipe.read_text().replace('"chatml"', '"gone.jinja"'))
    published = {}
    for operator in LATER:
        results[operator._stage] = execute(operator, list(results.values())[-1])
        published[operator._stage] = (folder / "out" / "latest.json").exists()
    return SimpleNamespace(folder=folder, published=published, direct=direct, **results)


def test_export_passes_on_its_manifest_and_shards(chain):
    shards = chain.export["shards"]

    assert (
        json.loads(Path(chain.export["manifest"]).read_text())["fingerprint"] == chain.export["fingerprint"]
    )
    assert chain.export["counts"] == {"shards": len(shards), "records": 30, "built": len(shards), "reused": 0}
    assert len(shards) > 1
    assert all(Path(shard["uri"]).is_file() for shard in shards)
    assert ":" not in chain.export["run_id"]


def test_curate_makes_a_mask_for_each_exported_shard(chain):
    assert (len(chain.curate["shards"]), chain.curate["counts"]["records"]) == (
        len(chain.export["shards"]),
        28,
    )
    assert chain.verify["records"]["filtered"] == {"contaminated": 1, "duplicate": 1}


def test_tokenize_curates_first_if_the_dag_has_no_task_for_that(chain):
    mask_list = Path(chain.curate["manifest"])
    mask_list.unlink()

    execute(TokenizeOperator, chain.export)

    assert json.loads(mask_list.read_text())["fingerprint"] == chain.curate["fingerprint"]


def test_tokenize_makes_one_shard_for_each_exported(chain):
    assert [s["records"] for s in chain.tokenize["shards"]] == [s["records"] for s in chain.export["shards"]]
    assert "/tokenize/" in chain.tokenize["shards"][0]["uri"]


def test_pack_gathers_the_samples_into_a_group(chain):
    assert chain.pack["counts"] == {"shards": 1, "records": 28, "built": 1, "reused": 0}


def test_write_makes_the_files_but_publishes_nothing(chain):
    assert [shard["uri"] for shard in chain.write["shards"]] == chain.verify["splits"]["train"]["files"]
    assert not chain.published["write"]


def test_verify_publishes_what_one_call_would_have(chain):
    assert chain.published["verify"]
    assert chain.verify["records"] == chain.direct.records
    assert version_bytes(SimpleNamespace(**chain.verify)) == version_bytes(chain.direct)


def test_spark_settings_reach_neither_xcom_nor_any_stored_file(chain):
    stored = [
        path for name in ("out", ".packline") for path in (chain.folder / name).rglob("*") if path.is_file()
    ]

    assert SECRET not in repr(vars(chain))
    assert not [path for path in stored if SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize("operator", LATER)
def test_an_operator_refuses_the_wrong_upstream(chain, operator):
    with pytest.raises(AirflowFailException, match=f"{operator._follows[0].title()}Operator"):
        execute(operator, chain.verify)


@pytest.mark.slow
def test_bad_data_and_a_bad_recipe_fail_without_retries(tmp_path):
    recipe = write_recipe(tmp_path, ["{"])
    with pytest.raises(AirflowFailException, match="Did you mean length"):
        ExportOperator(task_id="a", recipe=recipe, overrides={"pack.lenght": 1}).execute({})

    with pytest.raises(AirflowFailException, match=r"chats\.jsonl, line 1") as caught:
        ExportOperator(task_id="b", recipe=recipe, overrides=LOCAL).execute({})
    assert "clear the run from export" not in str(caught.value)

    write_recipe(tmp_path, [chat("Q", "chain " * 300)])
    exported = ExportOperator(task_id="c", recipe=recipe, overrides=LOCAL).execute({})
    with pytest.raises(AirflowFailException, match=r"(?s)too_long.*clear the run from export"):
        execute(PackOperator, execute(TokenizeOperator, exported))


@pytest.mark.slow
def test_fields_that_do_not_go_together_fail_before_any_work_and_name_the_form(tmp_path):
    dag = build_dag(write_recipe(tmp_path, pack={"strategy": "in_order", "shuffle": False}))

    with pytest.raises(
        AirflowFailException, match=r"(?s)always shuffles.*form set pack\.strategy to best_fit"
    ):
        dag.get_task("export").execute({"params": {"strategy": "best_fit"}})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "conn_id", "stays_on_spark"),
    [
        ({}, None, False),
        ({"kind": "spark"}, None, True),
        ({"master": "local[1]"}, None, True),
        ({"conf": {"spark.master": "local[1]"}}, None, True),
        ({}, "cluster", True),
    ],
)
def test_the_later_stages_need_no_jvm_unless_a_cluster_is_named(
    tmp_path, monkeypatch, engine, conn_id, stays_on_spark
):
    need_spark()
    monkeypatch.setenv("AIRFLOW_CONN_CLUSTER", json.dumps({"conn_type": "spark", "extra": {"spark.x": "1"}}))
    recipe = write_recipe(tmp_path, [chat("Q", "A")], engine=engine)
    packline.run(packline.Recipe.load(recipe, LOCAL | {"chat.train_on": "all"}))  # so export starts no JVM
    exported = ExportOperator(task_id="a", recipe=recipe, spark_conn_id=conn_id).execute({})
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))

    with pytest.raises(AirflowException) if stays_on_spark else nullcontext():
        assert execute(TokenizeOperator, exported)["counts"]["built"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("conf", [{}, {"spark.my.password": SECRET}])
def test_a_typo_saved_after_export_matters_only_to_a_task_that_needs_sparks_secrets(tmp_path, conf):
    need_spark()
    recipe = write_recipe(tmp_path, [chat("Q", "A")], engine={"kind": "spark", "conf": conf})
    packline.run(packline.Recipe.load(recipe, LOCAL))
    exported = ExportOperator(task_id="a", recipe=recipe).execute({})
    recipe.write_text("name: [")

    with pytest.raises(AirflowException, match="once the recipe is sound") if conf else nullcontext():
        assert execute(TokenizeOperator, exported)["counts"]["reused"] == 1


def test_publish_takes_what_a_template_gives_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(Child, "run", lambda _, request, *__: request["trigger"]["why_unpublished"])
    export = partial(ExportOperator, task_id="a", recipe=write_recipe(tmp_path))

    assert [not export(publish=each).execute({}) for each in (True, "True", False, "False")] == [1, 1, 0, 0]
    with pytest.raises(AirflowFailException, match="Give True or False"):
        export(publish="no").execute({})


def test_the_operators_import_only_modules_that_every_supported_airflow_offers_to_tasks():
    folder = Path(operators.__file__).parent
    sources = [path.read_text() for path in folder.rglob("*.py") if path.stem not in ("plugin", "reports")]

    imported = {
        name for source in sources for name in re.findall(r"(?m)^(?:from|import) (airflow\S*)", source)
    }

    assert imported == {
        "airflow.providers.common.compat.sdk",  # for the names that Airflow 3.1's SDK lacks
        "airflow.sdk",
        "airflow.sdk.execution_time.context",
        "airflow.timetables.interval",
    }


@pytest.mark.slow
def test_a_fault_of_the_machine_is_left_to_retry(tmp_path):
    recipe = write_recipe(tmp_path, [chat("Q", "A")], store="recipe.yaml/store")

    with pytest.raises(AirflowException, match="Not a directory") as caught:
        ExportOperator(task_id="export", recipe=recipe, overrides=LOCAL).execute({})

    assert not isinstance(caught.value, AirflowFailException)


@pytest.mark.slow
def test_export_reads_the_day_of_its_run_and_uses_spark_unless_told(tmp_path, monkeypatch):
    write_lines(tmp_path / "2026-03-04.jsonl", [chat("Q", "A")])
    recipe = write_recipe(tmp_path, sources=[{"path": "{{ ds }}.jsonl"}])
    context = {"logical_date": datetime(2026, 3, 4, 5, tzinfo=UTC)}
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))

    assert (
        ExportOperator(task_id="a", recipe=recipe, overrides=LOCAL).execute(context)["counts"]["records"] == 1
    )
    with pytest.raises(AirflowFailException, match="spark engine needs"):
        ExportOperator(task_id="b", recipe=recipe).execute(context)


@pytest.mark.slow
def test_killing_a_task_stops_its_child_and_the_workers(tmp_path):
    recipe = write_recipe(tmp_path, random_chats(5000), engine={"workers": 2}, shards={"source_size": 100})
    operator = ExportOperator(task_id="export", recipe=recipe, overrides=LOCAL)
    family, ended = [], threading.Event()

    def kill_when_working():
        while len(family) < 3 and not ended.wait(0.02):
            if operator._child and operator._child.process:
                child = psutil.Process(operator._child.process.pid)
                family[:] = [child, *child.children()]
        operator.on_kill()

    threading.Thread(target=kill_when_working).start()
    try:
        with pytest.raises(AirflowException, match="was stopped"):
            operator.execute({})
    finally:
        ended.set()

    _, alive = psutil.wait_procs(family, timeout=2)
    assert len(family) == 3
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_later_task_follows_a_master_that_has_moved(chain):
    run = resume(place_of(chain.export["manifest"]), {"master": "sc://moved:1/;token=new"})

    assert run.recipe.engine.master == "sc://moved:1/;token=new"


def test_the_operators_know_the_stages():
    assert list(operators.STAGES) == list(STAGES) == [each._stage for each in (ExportOperator, *LATER)]


@pytest.mark.parametrize("splits", [1, 16])
def test_xcom_stays_small_with_ten_thousand_shards_and_files(chain, splits):
    paths = [f"/数据/{n:0100}.parquet" for n in range(10_000)]
    handoff = json.loads(json.dumps(chain.verify))
    handoff["shards"] = [{"uri": path, "bytes": 10**9, "records": 10**6} for path in paths]
    handoff["splits"] = {f"s{n}": handoff["splits"]["train"] | {"files": paths} for n in range(splits)}
    for stage in handoff["stages"].values():
        stage["why"] = "数据 changed, " * 10_000

    small = cut_to_fit(handoff)

    assert len(json.dumps(small)) < 48_000
    assert small["shards"][0]["uri"] == small["splits"]["s0"]["files"][0] == paths[0]


@pytest.mark.slow
def test_one_task_runs_every_stage_with_templated_fields_and_logs_a_summary(tmp_path, capfd):
    recipe = write_recipe(tmp_path, random_chats(9, most_words=8))
    direct = packline.run(packline.Recipe.load(recipe, {"pack.length": 300}))
    with DAG("own"):
        task = PipelineOperator(
            task_id="all",
            recipe="{{ params.folder }}/recipe.yaml",
            overrides=LOCAL | {"pack.length": "{{ params.n }}"},
            rebuild="{{ params.stage }}",
        )
    task.render_template_fields({"params": {"folder": str(tmp_path), "n": 300, "stage": "pack"}})

    result = task.execute({})

    assert result["fingerprint"] == direct.fingerprint
    assert built(SimpleNamespace(**result)).keys() == {"pack"}
    logged = "".join(capfd.readouterr())
    assert "tokenize: 0 built, 1 reused" in logged and "Read 9 records: 9 kept" in logged
    assert [asset.name for asset in task.outlets] == ["packline/own/all"]
