"""An Airflow DAG for each recipe in recipes/: a task for each stage.

PACKLINE_RECIPES names another folder of recipes. PACKLINE_ENGINE=local runs them without Spark.
PACKLINE_SPARK_CONN_ID names the connection for recipes that name neither one nor a master.
"""

import os

from packline.airflow import build_dags

globals().update(
    build_dags(
        os.environ.get("PACKLINE_RECIPES") or "../recipes",
        overrides={"engine.kind": engine} if (engine := os.environ.get("PACKLINE_ENGINE")) else None,
        default_args={"spark_conn_id": os.environ.get("PACKLINE_SPARK_CONN_ID")},
        strict=False,  # packline_recipe_errors.py tells of the broken ones
    )
)
