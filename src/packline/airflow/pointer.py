"""The pointer: an XCom that tells the web server where a DAG run's report is.

The last task pushes the pointer, or the task that fails does. Anyone who may edit a DAG's runs can write any
XCom there, so the report itself names the run that owns it.
"""

from collections.abc import Sequence
from typing import Any

KEY = "packline_report"

_MAX_LINES, _MAX_CHARACTERS = 20, 1000


def owner_of(dag_id: str, run_id: str) -> str:
    return f"{dag_id}/{run_id}"  # unambiguous, since a DAG id can't contain a slash


def leave_pointer(context: Any, earlier_tasks: Sequence[str], **content: Any) -> None:
    """Push the pointer. `content` is `report` and `storage_conn_id`, or `error` if there is no report.

    Airflow keeps a cleared task's XCom until the task starts again. So that a stale pointer can be
    recognized, it also says which try pushed it, and which tasks that try depended on.
    """
    if task_instance := context.get("ti"):
        this_try = {"try": str(getattr(task_instance, "id", "")), "after": list(earlier_tasks)}
        task_instance.xcom_push(key=KEY, value=content | this_try)


def lines_of(error: BaseException) -> list[str]:
    return [line[:_MAX_CHARACTERS] for line in str(error).splitlines()[:_MAX_LINES]]
