"""The DAG under a real scheduler. `airflow dags test` hides faults that only a scheduled task has."""

import json
import os
import secrets
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

import packline
from tests.processes import free_port, stop, wait_for
from tests.support import ROOT, messy_lines, need_spark, version_bytes, write_recipe

pytestmark = pytest.mark.slow


@pytest.fixture
def api(tmp_path):
    """Starts Airflow on loopback with the recipes in tmp_path/recipes, and gives a way to call it."""
    port = free_port()
    password = secrets.token_hex(8)
    (tmp_path / "passwords.json").write_text(json.dumps({"admin": password}))
    environment = os.environ | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(tmp_path / "passwords.json"),
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
        "PACKLINE_RECIPES": str(tmp_path / "recipes"),
    }
    airflow = [sys.executable, "-m", "airflow"]
    headers = {"Content-Type": "application/json"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}{path}", body and json.dumps(body).encode(), headers
        )
        with direct.open(request, timeout=60) as response:
            return json.load(response)

    def start():
        subprocess.run([*airflow, "db", "migrate"], env=environment, check=True, capture_output=True)
        for service in (["api-server"], ["dag-processor"], ["scheduler", "--skip-serve-logs"]):
            log = services.enter_context((tmp_path / f"{service[0]}.log").open("w"))
            services.callback(
                stop, psutil.Popen([*airflow, *service], env=environment, stdout=log, stderr=log)
            )
        login = wait_for(
            "the API", lambda: call("/auth/token", {"username": "admin", "password": password}), 180
        )
        headers["Authorization"] = f"Bearer {login['access_token']}"
        return call

    with ExitStack() as services:
        yield start


def test_the_dag_runs_on_spark_and_gives_the_bytes_of_a_local_run(tmp_path, api):
    need_spark()
    lines, _ = messy_lines(60)
    shards = {"source_size": 4000, "group_tokens": 1500}
    settings = {"max_rejected": 0.5, "shards": shards, "curate": {"dedup": "exact"}}
    write_recipe(tmp_path / "recipes", lines, engine={"workers": 2}, **settings)
    call = api()

    wait_for("the DAG", lambda: call("/api/v2/dags/test"), 120)
    call("/api/v2/dags/test/dagRuns", {"dag_run_id": "first", "logical_date": None})
    run = "/api/v2/dags/test/dagRuns/first"
    wait_for("the run", lambda: call(run)["state"] in ("success", "failed"), 480)

    logs = {
        path.parent.name: path.read_text() for path in tmp_path.glob("airflow/logs/dag_id=test/*/*/*.log")
    }
    assert call(run)["state"] == "success", logs
    assert [name for name, log in logs.items() if "Spark" not in log] == []
    assert len(logs) == 6

    def xcom(task):
        return call(f"{run}/taskInstances/{task}/xcomEntries/return_value?deserialize=true&stringify=false")[
            "value"
        ]

    local = packline.run(write_recipe(tmp_path / "local", lines, **settings))
    assert len(xcom("export")["shards"]) == local.stages["export"]["built"] > 1
    assert xcom("verify")["records"] == local.records
    assert version_bytes(SimpleNamespace(**xcom("verify"))) == version_bytes(local)
