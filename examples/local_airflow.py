"""The Airflow that `make demo` and `make ui` share: SQLite, in this clone's `.airflow` folder."""

import os
import sys
from pathlib import Path

from packline import RecipeError
from packline.engines.spark.sessions import Settings, require_spark

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".airflow"
AIRFLOW = [sys.executable, "-m", "airflow"]


def settings() -> dict[str, str]:
    """Its environment. Settings that point at the user's own Airflow must not reach this one."""
    HOME.mkdir(mode=0o700, exist_ok=True)
    return {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")} | {
        "AIRFLOW_HOME": str(HOME),
        # Several processes share the file. SQLite fails a writer that has waited five seconds for another.
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{HOME / 'airflow.db'}?timeout=50",
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(ROOT / "plugins"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "PACKLINE_RECIPES": str(ROOT / "recipes"),
        "PACKLINE_ENGINE": os.environ.get("PACKLINE_ENGINE") or _engine(),
    }


def _engine() -> str:
    try:
        require_spark(Settings())
    except RecipeError:
        print("Spark needs Java 17 or later, and there is none here. Using the local engine instead.")
        return "local"
    return ""  # each recipe's own
