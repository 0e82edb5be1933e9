"""An Airflow DAG for each recipe in recipes/: a task for each stage, on Spark.

PACKLINE_RECIPES names another folder of recipes. PACKLINE_ENGINE=local runs them without Spark.
"""

import os
from pathlib import Path

from packline.airflow import build_dag

folder = Path(os.environ.get("PACKLINE_RECIPES") or Path(__file__).parent.parent / "recipes")
engine = os.environ.get("PACKLINE_ENGINE")

for recipe in sorted(folder.glob("*.y*ml")):
    globals()[recipe.name] = build_dag(recipe, overrides={"engine.kind": engine} if engine else None)
