"""Airflow operators, one for each stage, and a DAG that chains them. They hold no logic of their own."""

from packline.airflow.dag import build_dag
from packline.airflow.operators import (
    CurateOperator,
    ExportOperator,
    PackOperator,
    TokenizeOperator,
    VerifyOperator,
    WriteOperator,
)

__all__ = [
    "CurateOperator",
    "ExportOperator",
    "PackOperator",
    "TokenizeOperator",
    "VerifyOperator",
    "WriteOperator",
    "build_dag",
]
