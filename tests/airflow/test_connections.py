import json

import pytest
from airflow.providers.common.compat.sdk import AirflowFailException

from packline.airflow import CurateOperator, ExportOperator, PipelineOperator
from packline.airflow.child import Child
from packline.airflow.connections import spark_overrides
from packline.airflow.pointer import owner_of
from packline.airflow.storage_connections import environment_with, storage_variables
from tests.s3_server import KEY, SECRET
from tests.storage.clouds import ACCOUNT, ACCOUNT_KEY, CLOUDS, google_key, on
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
    with pytest.raises(AirflowFailException, match=r"can't follow assume_role_kwargs\.Policy or host"):
        storage_variables(connect("a", "aws", host="a", extra={"assume_role_kwargs": {"Policy": "{}"}}))
    with pytest.raises(AirflowFailException, match="can't follow key_secret_name"):
        storage_variables(connect("b", "google_cloud_platform", extra={"key_secret_name": "a"}))
    with pytest.raises(AirflowFailException, match="second connection to one cloud"):
        storage_variables([connect("c", "wasb", login="c"), connect("d", "adls", host="d")])


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        (
            "aws",
            {
                "extra": {
                    "role_arn": "arn",
                    "assume_role_kwargs": {"ExternalId": "id", "DurationSeconds": 900},
                }
            },
            {"PACKLINE_AWS_ROLE_ARN": "arn", "PACKLINE_AWS_EXTERNAL_ID": "id"},
        ),
        (
            "google_cloud_platform",
            {
                "extra": {
                    "extra__google_cloud_platform__key_path": "/k",
                    "project": "p",
                    "is_anonymous": False,
                    "impersonation_chain": ["a", "b"],
                }
            },
            {"GOOGLE_APPLICATION_CREDENTIALS": "/k", "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT": "a,b"},
        ),
        ("wasb", {"login": "a", "password": "k"}, {"PACKLINE_AZURE_SECRET": "AccountName=a;AccountKey=k"}),
        (
            "wasb",
            {"extra": {"sas_token": "https://a.blob.core.windows.net/?sig=s"}},
            {
                "PACKLINE_AZURE_SECRET": "BlobEndpoint=https://a.blob.core.windows.net/;SharedAccessSignature=sig=s"
            },
        ),
        (
            "adls",
            {"host": "a", "login": "id", "password": "s", "extra": {"tenant_id": "t"}},
            {
                "PACKLINE_AZURE_SECRET": "AccountName=a",
                "AZURE_TENANT_ID": "t",
                "AZURE_CLIENT_ID": "id",
                "AZURE_CLIENT_SECRET": "s",
            },
        ),
    ],
)
def test_each_clouds_fields_mean_what_its_provider_takes_them_for(connect, kind, fields, expected):
    assert storage_variables(connect("bucket", kind, **fields)) == expected


@pytest.mark.slow
@on(*CLOUDS)
def test_the_task_and_the_report_tab_reach_a_bucket_by_the_connection(
    tmp_path, folder, connect, monkeypatch, capfd
):
    from packline.airflow.reports import _read

    url = f"http://127.0.0.1:{folder.proxy.server_port}"
    key = google_key(f"{url}/token")
    connect("s3", "aws", login=KEY, password=SECRET, extra={"endpoint_url": url})
    connect("gs", "google_cloud_platform", extra={"keyfile_dict": key})
    connect("az", "wasb", host=f"{url}/{ACCOUNT}", login=ACCOUNT, password=ACCOUNT_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING", raising=False)
    folder.proxy.fault = lambda request: (
        request.give_token() or "Authorization" in request.headers or request.refuse(401, "No")
    )
    settings = {"output": {"path": folder.uri}, "engine": {"kind": "local"}}
    recipe = write_recipe(tmp_path, [chat("Q", "A")], airflow={"storage_conn_id": list(CLOUDS)}, **settings)
    task = PipelineOperator(task_id="all", recipe=recipe)

    result = task.execute({"run_id": "a"})

    assert result["manifest"].startswith(folder.uri) and result["records"]["kept"] == 1
    logged = "".join(capfd.readouterr())
    assert folder.uri in logged
    assert not any(each in json.dumps(result) + logged for each in (SECRET, ACCOUNT_KEY, "PRIVATE KEY"))
    assert b"<h1>test</h1>" in _read(result, owner_of(task.dag_id, "a"))
    assert _read(result | {"storage_conn_id": None}, owner_of(task.dag_id, "a")) is None
