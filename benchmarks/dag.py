"""A recipe's DAG under a real scheduler, beside an earlier commit's DAG and the command line."""

import argparse
import io
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import httpx
from harness import ROOT, add_tokenizer, pin_cores, run_packline, tokenizer_folder, write_recipe

FOLDERS = ("src", "dags", "plugins", "examples")
RUN = "/api/v2/dags/benchmark/dagRuns"


def copy_code(commit: str | None, target: Path) -> None:
    """Without a commit, the working tree's."""
    if commit:
        archive = subprocess.check_output(["git", "archive", commit, *FOLDERS], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(target, filter="data")
    else:
        for name in FOLDERS:
            shutil.copytree(ROOT / name, target / name)
    subprocess.run([sys.executable, "-m", "compileall", "-q", target / "src"], check=True)


@contextmanager
def airflow_in(clone: Path) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"PORT": str(port), "PYTHONPATH": str(clone / "src")}
    command = [sys.executable, clone / "examples" / "ui.py"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            password = next(
                found[1] for line in process.stdout if (found := re.search(r"password (\S+)", line))
            )
            api = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)
            login = api.post("/auth/token", json={"username": "admin", "password": password})
            api.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
            while not api.get("/api/v2/dags/benchmark").is_success:
                time.sleep(1)
            time.sleep(10)  # until the services have finished starting
            yield api
        finally:
            process.terminate()


def run_dag(commit: str | None, corpus: Path, tokenizer: Path) -> dict[str, float]:
    """The seconds of the run and of each task, as Airflow has them."""
    with tempfile.TemporaryDirectory() as scratch:
        copy_code(commit, clone := Path(scratch))
        (clone / "recipes").mkdir()
        recipe = write_recipe(clone / "recipes", corpus, tokenizer)
        keys = json.loads(recipe.read_text())
        del keys["engine"]["kind"]
        recipe.write_text(json.dumps(keys))
        with airflow_in(clone) as api:
            run = api.post(RUN, json={"dag_run_id": "run", "logical_date": None}).raise_for_status().json()
            while run["state"] not in ("success", "failed"):
                time.sleep(2)
                run = api.get(f"{RUN}/run").json()
            tasks = api.get(f"{RUN}/run/taskInstances?order_by=start_date").json()["task_instances"]
    if run["state"] == "failed":
        sys.exit(f"The DAG of {commit or 'the working tree'} failed.")
    start, end = (datetime.fromisoformat(run[key]) for key in ("start_date", "end_date"))
    return {"run": (end - start).total_seconds()} | {task["task_id"]: task["duration"] for task in tasks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of chats")
    parser.add_argument("--against", default="2268d89", help="a commit (default: release 0.1.0)")
    parser.add_argument("--runs", type=int, default=3)
    add_tokenizer(parser)
    options = parser.parse_args()
    pin_cores()
    corpus, tokenizer = options.corpus.resolve(), tokenizer_folder(options.tokenizer)
    sides = {
        f"the DAG of {options.against}": lambda: run_dag(options.against, corpus, tokenizer),
        "the DAG": lambda: run_dag(None, corpus, tokenizer),
        "the command line": lambda: {"run": run_packline(corpus, tokenizer, []).seconds},
    }
    rounds = [{name: side() for name, side in sides.items()} for _ in range(options.runs)]

    medians = []
    for name in sides:
        seconds = {key: statistics.median(each[name][key] for each in rounds) for key in rounds[0][name]}
        whole = sorted(each[name]["run"] for each in rounds)
        medians.append(seconds.pop("run"))
        tasks = ", ".join(f"{task} {each:.1f}" for task, each in seconds.items())
        print(f"{name}: {medians[-1]:.1f} s ({whole[0]:.1f} to {whole[-1]:.1f}) {tasks}")
    earlier, now, command_line = medians
    print(f"{now / earlier:.2f} of the earlier DAG's time, {now / command_line:.1f} times the command line's")


if __name__ == "__main__":
    main()
