"""How the web server finds a DAG run's report: by an XCom that the last task leaves.

Whoever may edit a DAG's runs can write any XCom there. So the report itself names the run that owns it.
"""

from collections.abc import Mapping
from typing import Any

KEY = "packline_report"


def owner_of(dag_id: str, run_id: str) -> str:
    return f"{dag_id}/{run_id}"  # no DAG's id holds a slash


def leave_pointer(context: Any, result: Mapping[str, Any]) -> None:
    if task_instance := context.get("ti"):
        task_instance.xcom_push(key=KEY, value={key: result[key] for key in ("report", "storage_conn_id")})
