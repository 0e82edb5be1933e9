"""Airflow operators, DAGs made from recipes, and a plugin that shows each run's report.

Airflow 3.2 moved its exceptions and `conf`, so they are imported from Airflow's `common.compat` provider.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from packline.airflow.dags.dag import build_dag
    from packline.airflow.dags.folder import build_dags
    from packline.airflow.operators import (
        CurateOperator,
        ExportOperator,
        PackOperator,
        PipelineOperator,
        TokenizeOperator,
        VerifyOperator,
        WriteOperator,
    )
    from packline.airflow.plugin import PacklinePlugin

__all__ = [
    "CurateOperator",
    "ExportOperator",
    "PackOperator",
    "PacklinePlugin",
    "PipelineOperator",
    "TokenizeOperator",
    "VerifyOperator",
    "WriteOperator",
    "build_dag",
    "build_dags",
]

_HOMES = {"build_dag": "dags.dag", "build_dags": "dags.folder", "PacklinePlugin": "plugin"}


def __getattr__(name: str) -> Any:
    """Import each public name on first use.

    Airflow imports `provider` while Airflow is itself being imported, so importing this package must load
    nothing else.
    """
    if name not in __all__:
        raise AttributeError(f"module 'packline.airflow' has no attribute {name!r}")
    return getattr(import_module(f"packline.airflow.{_HOMES.get(name, 'operators')}"), name)
