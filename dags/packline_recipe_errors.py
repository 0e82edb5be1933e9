"""Shows broken recipes as an import error.

It has no DAG of its own, since Airflow disables every DAG of a file that fails.
"""

import os

from packline.airflow import build_dags

build_dags(os.environ.get("PACKLINE_RECIPES") or "../recipes")
