"""Run the example's DAG once under Airflow, with SQLite and local Spark. `make demo` calls this."""

import os
import re
import subprocess
import sys
from pathlib import Path

from packline import RecipeError
from packline.engines.spark.sessions import Settings, require_spark

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".airflow"
LOG = HOME / "demo.log"


def airflow(environment: dict[str, str], *arguments: str) -> None:
    """Airflow's own log is long, so it goes to a file, and only the stages' lines are shown."""
    with (
        LOG.open("a", encoding="utf-8") as log,
        subprocess.Popen(
            [sys.executable, "-m", "airflow", *arguments],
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
    try:
        require_spark(Settings())
        engine = "spark"
    except RecipeError:
        print("Spark needs Java 17 or later, and there is none here. Using the local engine instead.")
        engine = "local"
    # Settings that point at the user's own Airflow must not reach this one.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")} | {
        "AIRFLOW_HOME": str(HOME),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "PACKLINE_RECIPES": str(ROOT / "recipes"),
        "PACKLINE_ENGINE": engine,
    }
    HOME.mkdir(exist_ok=True)
    LOG.unlink(missing_ok=True)
    print("Setting up Airflow's database...", flush=True)
    airflow(environment, "db", "migrate")
    print(f"Running the DAG `example` on the {engine} engine (Airflow's log: {LOG})...", flush=True)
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
