"""Run the example's DAG once under Airflow, with SQLite and local Spark. `make demo` calls this."""

import re
import subprocess
import sys
from pathlib import Path

from local_airflow import AIRFLOW, HOME, ROOT, settings

LOG = HOME / "demo.log"


def airflow(environment: dict[str, str], *arguments: str) -> None:
    """Airflow's own log is long, so it goes to a file, and only the stages' lines are shown."""
    with (
        LOG.open("a", encoding="utf-8") as log,
        subprocess.Popen(
            [*AIRFLOW, *arguments],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        for line in process.stdout or []:
            log.write(line)
            if stage := re.search(r"\w+: [\d,]+ built, [\d,]+ reused, [\d.]+ s", line):
                print(f"  {stage[0]}", flush=True)
    if process.returncode:
        tail = "\n".join(LOG.read_text(encoding="utf-8").splitlines()[-30:])
        sys.exit(f"{tail}\n\n`airflow {' '.join(arguments)}` failed. The whole log is {LOG}")


def main() -> None:
    environment = settings()
    kind = environment["PACKLINE_ENGINE"]
    engine = f"on the {kind} engine" if kind else "with export on Spark"
    LOG.unlink(missing_ok=True)
    print("Setting up Airflow's database...", flush=True)
    airflow(environment, "db", "migrate")
    print(f"Running the DAG `example` {engine} (Airflow's log: {LOG})...", flush=True)
    airflow(environment, "dags", "test", "example")

    path = [sys.executable, "-m", "packline", "path", str(ROOT / "out" / "example")]
    version = Path(subprocess.check_output(path, text=True).strip())
    print(f"\nThe records are in {version}")
    for file in sorted(version.glob("train-*")):
        print(f"  {file.name}")
    report = max((version.parent / "runs").glob("*/report.html"))
    print(f"The report, with the one chat that was rejected, is {report}")


if __name__ == "__main__":
    main()
