"""A running Airflow, through its REST API."""

import os
import re
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import psutil

from tests.processes import free_port, stop, wait_for


@contextmanager
def make_ui(clone, python):
    """Run what `make ui` runs, with the Airflow of this Python."""
    environment = os.environ | {"PORT": str(free_port()), "PACKLINE_ENGINE": "local"}
    del environment["AWS_ACCESS_KEY_ID"], environment["AWS_SECRET_ACCESS_KEY"]  # a connection has them
    # By default, each DAG file is parsed again every 30 seconds. A test that needs that asks for it.
    (clone / ".airflow").mkdir(exist_ok=True)
    with (clone / ".airflow" / "airflow.cfg").open("a") as file:
        file.write("[dag_processor]\nmin_file_process_interval = 900\n")
    printed, logs = clone / "printed", clone / ".airflow" / "logs"
    with printed.open("w") as file:
        command = [python, clone / "examples" / "ui.py"]
        process = psutil.Popen(command, env=environment, stdout=file, stderr=subprocess.STDOUT)
    try:
        wait_for("Airflow", lambda: "password" in printed.read_text() or process.poll() is not None, 240)
        said = re.search(r"is at (\S+)\n.* the password (\S+)", printed.read_text())
        assert said, printed.read_text()
        address, password = said.groups()
        api = Api(address, logs, "admin", password)
        yield SimpleNamespace(clone=clone, process=process, address=address, password=password, api=api)
    finally:
        stop(process)


class Api(httpx.Client):
    def __init__(self, address, logs, user=None, password=None):
        super().__init__(base_url=address, timeout=60, trust_env=False)
        self.logs = logs
        if user:
            login = self.post("/auth/token", json={"username": user, "password": password})
            self.headers["Authorization"] = f"Bearer {login.raise_for_status().json()['access_token']}"

    def call(self, path, body=None, method=None):
        for _ in range(10):
            response = self.request(method or ("POST" if body else "GET"), f"/api/v2/{path}", json=body)
            # SQLite was locked, and Airflow has undone the request. Only backfills say so with a 503.
            if response.status_code != 503 and '"Database error"' not in response.text:
                break
            time.sleep(1)
        assert response.is_success, response.text
        return response.json()

    def trigger(self, dag, run_id, **conf):
        wait_for(f"the DAG {dag}", lambda: self.get(f"/api/v2/dags/{dag}").is_success, 120)
        self.call(f"dags/{dag}/dagRuns", {"dag_run_id": run_id, "logical_date": None, "conf": conf})

    def runs(self, dag):
        return self.call(f"dags/~/dagRuns?order_by=id&dag_id_pattern={dag}")["dag_runs"]

    def succeeded(self, dag, count):
        """The ids of a DAG's runs, oldest first, once so many have ended well."""

        def ended():
            runs = [run for run in self.runs(dag) if run["dag_id"] == dag]
            assert "failed" not in [run["state"] for run in runs], self.log_of(dag)
            return sum(run["state"] == "success" for run in runs) >= count and runs

        return [run["dag_run_id"] for run in wait_for(f"{count} runs of {dag}", ended, 400)]

    def ended(self, dag, run_id):
        """The run's state, once it has ended."""
        path = f"dags/{dag}/dagRuns/{quote(run_id)}"
        return wait_for(path, lambda: {self.call(path)["state"]} & {"success", "failed"}, 400).pop()

    def states(self, dag, run_id):
        tasks = self.call(f"dags/{dag}/dagRuns/{quote(run_id)}/taskInstances")["task_instances"]
        return {task["task_id"]: task["state"] for task in tasks}

    def clear(self, dag, run_id, task, *, downstream=True):
        which = {
            "dag_run_id": run_id,
            "task_ids": [task],
            "include_downstream": downstream,
            "only_failed": False,
        }
        self.call(f"dags/{dag}/clearTaskInstances", which | {"dry_run": False})

    def parse_again(self, dag):
        before = self.call(f"dags/{dag}")
        self.call(f"parseDagFile/{before['file_token']}", method="PUT")
        wait_for(
            f"{dag} to be parsed",
            lambda: self.call(f"dags/{dag}")["last_parsed_time"] != before["last_parsed_time"],
            240,
        )

    def pause(self, dag, is_paused):
        self.call(f"dags/{dag}", {"is_paused": is_paused}, "PATCH")

    def task(self, dag, run_id, task):
        return f"dags/{dag}/dagRuns/{quote(run_id)}/taskInstances/{task}"

    def result(self, *task):
        return self.call(f"{self.task(*task)}/xcomEntries/return_value?deserialize=true&stringify=false")[
            "value"
        ]

    def events(self, dag):
        found = self.call(f"assets/events?source_dag_id={dag}&order_by=timestamp")["asset_events"]
        return [event["extra"] for event in found]

    def report(self, dag, run_id):
        return self.get(f"/packline/dags/{dag}/runs/{quote(run_id)}/report")

    def log_of(self, dag, task="*"):
        return "".join(path.read_text() for path in self.logs.glob(f"dag_id={dag}/*/task_id={task}/*.log"))
