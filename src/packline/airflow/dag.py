"""A recipe as a DAG of one task for each stage."""

import inspect
import os
import re
from collections.abc import Mapping
from typing import Any

from airflow.sdk import DAG

from packline.airflow.operators import (
    CurateOperator,
    ExportOperator,
    PackOperator,
    TokenizeOperator,
    VerifyOperator,
    WriteOperator,
)


def build_dag(
    recipe: str | os.PathLike[str], *, overrides: Mapping[str, Any] | None = None, **options: Any
) -> DAG:
    """The DAG is named after the recipe, and runs when triggered. `options` go to Airflow's `DAG`.

    The recipe is checked now, so a mistake shows as an import error. No data is read.
    """
    from packline.recipe import Recipe

    dag_file = os.path.abspath(inspect.stack(0)[1].filename)
    path = os.path.join(os.path.dirname(dag_file), os.path.expanduser(recipe))
    name = re.sub(r"[^\w.-]", "_", Recipe.load(path).name)
    options = {"dag_id": name, "schedule": None, "tags": {"packline"}} | options
    with DAG(**options) as dag:
        dag.fileloc = dag_file  # Airflow would take this module for the DAG's file
        previous: Any = ExportOperator(task_id="export", recipe=path, overrides=overrides)
        for operator in (CurateOperator, TokenizeOperator, PackOperator, WriteOperator, VerifyOperator):
            previous = operator(task_id=operator.stage, upstream=previous.output)
    return dag
