"""The operators, with no scheduler and no database."""

import json
import subprocess
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from airflow.dag_processing.dagbag import DagBag
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowException, AirflowFailException

import packline
from packline.airflow import (
    CurateOperator,
    ExportOperator,
    PackOperator,
    TokenizeOperator,
    VerifyOperator,
    WriteOperator,
)
from packline.cli.stage import _cut_short
from tests.support import ROOT, chat, need_spark, random_chats, version_bytes, write_lines, write_recipe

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
        results[operator.stage] = execute(operator, list(results.values())[-1])
        published[operator.stage] = (folder / "out" / "latest.json").exists()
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


def test_a_long_list_of_shards_is_cut_short_for_xcom():
    shards = [{"uri": f"/数据/{n:0100}.arrow", "bytes": 10**9, "records": 10**6} for n in range(10_000)]

    assert 10_000 < len(json.dumps(_cut_short(shards))) <= 16_000


@pytest.mark.parametrize("operator", LATER)
def test_an_operator_refuses_the_wrong_upstream(chain, operator):
    with pytest.raises(AirflowFailException, match=f"{operator.follows[0].title()}Operator"):
        execute(operator, chain.verify)


@pytest.mark.slow
def test_bad_data_and_a_bad_recipe_fail_without_retries(tmp_path):
    recipe = write_recipe(tmp_path, ["{"])
    with pytest.raises(AirflowFailException, match="Did you mean length"):
        ExportOperator(task_id="a", recipe=recipe, overrides={"pack.lenght": 1}).execute({})

    exported = ExportOperator(task_id="b", recipe=recipe, overrides=LOCAL).execute({})
    with pytest.raises(AirflowFailException, match=r"chats\.jsonl, line 1"):
        execute(PackOperator, execute(TokenizeOperator, exported))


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


def test_a_connection_gives_every_stage_its_master_and_settings(monkeypatch):
    connection = {
        "conn_type": "spark",
        "host": "127.0.0.1",
        "port": 7077,
        "extra": {"spark.x": SECRET, "queue": 1},
    }
    monkeypatch.setenv("AIRFLOW_CONN_CLUSTER", json.dumps(connection))
    with DAG("test"):
        export = ExportOperator(task_id="export", recipe="r.yaml", spark_conn_id="cluster")
        tokenize = TokenizeOperator(task_id="tokenize", upstream=export.output)
        pack = PackOperator(task_id="pack", upstream=tokenize.output)

    assert pack._spark_settings() == {
        "engine.master": "spark://127.0.0.1:7077",
        "engine.conf.spark.x": SECRET,
    }


@pytest.mark.slow
def test_killing_a_task_stops_its_child_and_the_workers(tmp_path):
    recipe = write_recipe(tmp_path, random_chats(5000), engine={"workers": 2}, shards={"source_size": 100})
    operator = ExportOperator(task_id="export", recipe=recipe, overrides=LOCAL)
    family, ended = [], threading.Event()

    def kill_when_working():
        while len(family) < 3 and not ended.wait(0.02):
            if operator._child:
                child = psutil.Process(operator._child.pid)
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


def test_the_dag_chains_the_six_stages():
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


@pytest.mark.slow
def test_parsing_the_dag_loads_neither_spark_nor_a_tokenizer():
    check = (
        f"import runpy, sys; runpy.run_path({str(ROOT / 'dags' / 'packline_recipes.py')!r});"
        "print(sorted({'pyspark', 'tokenizers', 'sentencepiece'} & set(sys.modules)))"
    )

    assert subprocess.check_output([sys.executable, "-P", "-c", check], text=True).endswith("[]\n")


@pytest.mark.slow
def test_the_operators_take_a_query_through_a_store_in_s3(tmp_path, bucket):
    need_spark()
    source = {"sql": "SELECT :said AS text WHERE :token != ''", "args": {"said": "One", "token": SECRET}}
    recipe = write_recipe(tmp_path, sources=[source], store=f"{bucket}/store", output={"path": bucket})

    results = [ExportOperator(task_id="export", recipe=recipe, overrides=LOCAL).execute({"run_id": "a"})]
    for operator in LATER:
        results.append(execute(operator, results[-1]))

    assert all(result["manifest"].startswith(bucket) for result in results)
    assert results[-1]["records"]["kept"] == 1
    assert SECRET not in json.dumps(results)
