"""How the web server finds a DAG run's report: by an XCom that the last task leaves, or the one that fails.

Whoever may edit a DAG's runs can write any XCom there. So the report itself names the run that owns it.
"""

from collections.abc import Sequence
from typing import Any

KEY = "packline_report"

_MOST_LINES, _MOST_CHARACTERS = 20, 1000


def owner_of(dag_id: str, run_id: str) -> str:
    return f"{dag_id}/{run_id}"  # no DAG's id holds a slash


def leave_pointer(context: Any, earlier_tasks: Sequence[str], **content: Any) -> None:
    """`content` is `report` and `storage_conn_id`, or for a task that could write no report, `error`.

    Airflow keeps a cleared task's XCom until the task starts again. So the pointer also says which try left
    it, and which tasks that try depended on.
    """
    if task_instance := context.get("ti"):
        this_try = {"try": str(getattr(task_instance, "id", "")), "after": list(earlier_tasks)}
        task_instance.xcom_push(key=KEY, value=content | this_try)


def lines_of(error: BaseException) -> list[str]:
    return [line[:_MOST_CHARACTERS] for line in str(error).splitlines()[:_MOST_LINES]]
