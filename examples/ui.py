"""Run Airflow on loopback, with the DAGs and the report tab, until Ctrl-C. `make ui` calls this.

`airflow standalone` would also open its log servers to the whole network.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress

import psutil
from local_airflow import AIRFLOW, HOME, settings

PASSWORDS = HOME / "passwords.json"


def free_port() -> int:
    port = os.environ.get("PORT") or "8080"
    try:
        socket.create_server(("127.0.0.1", int(port))).close()
    except (OSError, ValueError, OverflowError) as error:
        sys.exit(f"Can't listen on port {port}: {error}. Name another, as in `make ui PORT=8081`.")
    return int(port)


def password() -> str:
    if not PASSWORDS.exists():
        PASSWORDS.touch(mode=0o600)
        PASSWORDS.write_text(json.dumps({"admin": secrets.token_urlsafe(12)}))
    return json.loads(PASSWORDS.read_text())["admin"]


def is_healthy(address: str, part: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"{address}/api/v2/monitor/health", timeout=10) as response:
        return json.load(response)[part]["status"] == "healthy"
    return False


def start(command: list[str], environment: dict[str, str]) -> psutil.Popen:
    with (HOME / f"{command[0]}.log").open("w") as log:
        return psutil.Popen([*AIRFLOW, *command], env=environment, stdout=log, stderr=subprocess.STDOUT)


def watch(processes: list[psutil.Popen], until: Callable[[], bool]) -> None:
    while True:
        ended = [process for process in processes if process.poll() is not None]
        if until():
            return
        if ended:
            log = HOME / f"{ended[0].args[len(AIRFLOW)]}.log"
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
            sys.exit(f"{tail}\n\n`airflow {log.stem}` ended. The whole log is {log}")
        time.sleep(0.5)


def stop_children() -> None:
    family = psutil.Process().children(recursive=True)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    for process in psutil.wait_procs(family, timeout=10)[1]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def main() -> None:
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    environment = settings() | {
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": address,  # tasks call back there
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(PASSWORDS),
        "AIRFLOW__CORE__PARALLELISM": "4",  # each is a process, even when idle
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "60",  # on a busy machine, five seconds would fail tasks
    }
    login = f"Log in as admin, with the password {password()}"
    print("Starting Airflow...", flush=True)
    migration = start(["db", "migrate"], environment)
    watch([migration], until=lambda: migration.poll() == 0)
    services = [start([name], environment) for name in ("api-server", "dag-processor")]
    watch(services, until=lambda: is_healthy(address, "dag_processor"))
    # A task fails if it starts before the API server answers.
    services.append(start(["scheduler", "--skip-serve-logs"], environment))
    watch(services, until=lambda: is_healthy(address, "scheduler"))
    print(f"Airflow is at {address}\n{login}\nIts logs are in {HOME}. Ctrl-C stops it.", flush=True)
    watch(services, until=lambda: False)


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            main()
    finally:
        stop_children()
