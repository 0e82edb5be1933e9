import json
import os

import pytest
from airflow.sdk.exceptions import AirflowFailException

from packline.airflow import CurateOperator, ExportOperator, PipelineOperator
from packline.airflow.child import Child
from packline.airflow.connections import environment_with, spark_overrides, storage_settings
from packline.airflow.pointer import owner_of
from tests.s3_server import KEY, SECRET
from tests.support import chat, write_recipe


@pytest.fixture
def connect(monkeypatch):
    def add(conn_id, conn_type, **fields):
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps({"conn_type": conn_type, **fields}))
        return conn_id

    return add


@pytest.mark.parametrize(
    ("kind", "fields", "master"),
    [
        ("spark", {"host": "head", "port": 7077}, "spark://head:7077"),
        ("spark", {"host": "spark://head", "port": 7077}, "spark://head:7077"),
        ("spark", {"host": "yarn"}, "yarn"),
        ("spark", {"host": "local[2]"}, "local[2]"),
        ("spark", {"host": "k8s://https://head", "port": 443}, "k8s://https://head:443"),
        ("spark_connect", {"host": "head", "port": 15002}, "sc://head:15002"),
        (
            "spark_connect",
            {"host": "head", "port": 443, "password": "a;b=c", "extra": {"use_ssl": True}},
            "sc://head:443/;token=a%3Bb%3Dc;use_ssl=true",
        ),
    ],
)
def test_a_connection_names_the_master(connect, kind, fields, master):
    assert spark_overrides(connect("cluster", kind, **fields)) == {"engine.master": master}


def test_every_task_reads_the_connections_anew_and_passes_on_only_their_ids(tmp_path, connect, monkeypatch):
    monkeypatch.setattr(Child, "run", lambda _, request, environment, show: request | {"env": environment})
    connect("cluster", "spark", host="head", port=7077, extra={"spark.x": "old", "queue": "a"})
    connect("bucket", "aws", login="key", password="old")
    recipe = write_recipe(tmp_path, airflow={"spark_conn_id": "cluster", "storage_conn_id": "unused"})
    first = ExportOperator(task_id="export", recipe=recipe, storage_conn_id="bucket").execute({})
    connect("cluster", "spark", host="head", port=7077, extra={"spark.x": "new", "queue": "a"})
    connect("bucket", "aws", login="key", password="new")

    upstream = first["passed_on"] | {"stage": "export", "manifest": "export.json"}
    second = CurateOperator(task_id="curate", upstream=upstream).execute({})

    assert first["passed_on"] == {
        "recipe": str(recipe),
        "spark_conn_id": "cluster",
        "storage_conn_id": "bucket",
    }
    assert second["env"]["AWS_SECRET_ACCESS_KEY"] == "new"
    assert second["overrides"] == {
        "engine.master": "spark://head:7077",
        "engine.conf.spark.x": "new",
        "engine.conf.spark.executorEnv.AWS_ACCESS_KEY_ID": "key",
        "engine.conf.spark.executorEnv.AWS_SECRET_ACCESS_KEY": "new",
    }


def test_two_identities_are_never_mixed(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "the worker's")

    assert "AWS_SESSION_TOKEN" not in environment_with({"AWS_ACCESS_KEY_ID": "key"})
    assert "AWS_SESSION_TOKEN" in environment_with({"AWS_DEFAULT_REGION": "eu-west-1"})


def test_a_connection_that_is_missing_or_cannot_be_followed_fails_without_retries(connect):
    with pytest.raises(AirflowFailException, match="spark_conn_id: Airflow has no connection 'gone'"):
        spark_overrides("gone")
    with pytest.raises(AirflowFailException, match="can't follow role_arn"):
        storage_settings(connect("bucket", "aws", extra={"role_arn": "arn:aws:iam::1:role/a"}))


@pytest.mark.slow
def test_the_task_and_the_report_tab_reach_s3_by_the_connection(
    tmp_path, bucket, connect, monkeypatch, capfd
):
    from packline.airflow.reports import _read

    connect(
        "bucket", "aws", login=KEY, password=SECRET, extra={"endpoint_url": os.environ["AWS_ENDPOINT_URL"]}
    )
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    settings = {"store": f"{bucket}/store", "output": {"path": bucket}, "engine": {"kind": "local"}}
    recipe = write_recipe(tmp_path, [chat("Q", "A")], airflow={"storage_conn_id": "bucket"}, **settings)
    task = PipelineOperator(task_id="all", recipe=recipe)

    result = task.execute({"run_id": "a"})

    assert result["manifest"].startswith(bucket) and result["records"]["kept"] == 1
    logged = "".join(capfd.readouterr())
    assert bucket in logged and SECRET not in json.dumps(result) + logged
    assert b"<h1>test</h1>" in _read(result, owner_of(task.dag_id, "a"))
    assert _read(result | {"storage_conn_id": None}, owner_of(task.dag_id, "a")) is None
