"""The web app behind the Report tab. It serves a DAG run's own report to users who may read that run."""

import re
from html import escape
from typing import Any, NamedTuple
from urllib.parse import urlencode

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.providers.common.compat.sdk import AirflowFailException
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from packline.airflow import __all__ as public_names
from packline.airflow.pointer import KEY, owner_of
from packline.airflow.storage_connections import environment_with, storage_variables
from packline.errors import PacklineError
from packline.output.history.folder import RUN_ID
from packline.report import POLICY, REPORT, start_of_page
from packline.report.contents import Failure
from packline.report.page import render_failure
from packline.storage import place_of
from packline.storage.remote.client import connected_with

_HEADERS = {
    "Content-Security-Policy": f"sandbox allow-same-origin; {POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MAX_REPORT_BYTES = 32 << 20
_ENDED = ("success", "failed", "skipped")
_OPERATORS = [name for name in public_names if name.endswith("Operator")]

# The login check covers only our own routes, so FastAPI's built-in documentation pages are turned off.
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.RUN))])


class _Pointer(NamedTuple):
    value: Any
    state: str  # the state of the task that pushed the pointer


@app.get("/dags/{dag_id}/runs/{run_id:path}/report")
def report(dag_id: str, run_id: str, task: str | None = None) -> HTMLResponse:
    tries, owner = _tries(dag_id, run_id), owner_of(dag_id, run_id)
    pointers = _pointers(dag_id, run_id, tries)
    if task is None and len(pointers) > 1:
        links = (f'<li><a href="?{urlencode({"task": name})}">{escape(name)}</a></li>' for name in pointers)
        return _notice(200, f"This run has a report from each of these tasks:<ul>{''.join(links)}</ul>")
    task = task or next(iter(pointers), "")
    if task not in pointers:
        return _without_pointer(dag_id, owner, tries)
    value, state = pointers[task]
    if isinstance(lines := value.get("error"), list):
        return _failure(Failure(dag_id, task, list(map(str, lines)), is_skipped=state == "skipped"), owner)
    if (page := _read(value, owner)) is None:
        return _notice(
            404,
            "This run's report can't be read. Either <code>packline gc</code> has cleared it, or Airflow's "
            f"API server does not see the output. The task's XCom <code>{KEY}</code> says where it was.",
        )
    return HTMLResponse(page, headers=_HEADERS)


def _tries(dag_id: str, run_id: str) -> dict[tuple[str, int], Any]:
    """Return the current try of each task, keyed by task id and map index."""
    names = "id", "task_id", "map_index", "state", "queued_dttm", "operator"
    wanted = TaskInstance.dag_id == dag_id, TaskInstance.run_id == run_id
    with create_session(scoped=False) as session:
        rows = session.execute(select(*(getattr(TaskInstance, name) for name in names)).where(*wanted)).all()
    return {(row.task_id, row.map_index): row for row in rows}


def _pointers(dag_id: str, run_id: str, tries: dict[tuple[str, int], Any]) -> dict[str, _Pointer]:
    """Return the run's current pointers, keyed by task. A mapped task's key has its index in brackets."""
    columns = XComModel.task_id, XComModel.map_index, XComModel.value
    wanted = XComModel.dag_id == dag_id, XComModel.run_id == run_id, XComModel.key == KEY
    with create_session(scoped=False) as session:
        rows = session.execute(select(*columns).where(*wanted).order_by(*columns[:2])).all()
    return {
        _name(task, index): _Pointer(value, own.state)
        for task, index, value in rows
        if isinstance(value, dict) and (own := tries.get((task, index))) and _is_current(value, own, tries)
    }


def _name(task: str, map_index: int) -> str:
    return task if map_index < 0 else f"{task}[{map_index}]"


def _is_current(pointer: dict[str, Any], own: Any, tries: dict[tuple[str, int], Any]) -> bool:
    """Whether neither the pointer's task nor a task before it has been cleared since the pointer was pushed.

    Each try has its own id, so a pointer with another id comes from an earlier try.
    """
    if own.state not in _ENDED or pointer.get("try", str(own.id)) != str(own.id):  # 0.1.0 stored none
        return False
    after = pointer.get("after")
    for task in map(str, after if isinstance(after, list) else []):
        earlier = tries.get((task, own.map_index)) or tries.get((task, -1))
        if earlier and earlier.state != "success":
            return False
        if earlier and earlier.queued_dttm and own.queued_dttm and earlier.queued_dttm > own.queued_dttm:
            return False
    return True


def _without_pointer(dag_id: str, owner: str, tries: dict[tuple[str, int], Any]) -> HTMLResponse:
    ours = {_name(*key): each.state for key, each in tries.items() if each.operator in _OPERATORS}
    if failed := [name for name, state in ours.items() if state == "failed"]:
        said = "The task was killed or marked as failed before it could write a report. Its log may say more."
        return _failure(Failure(dag_id, failed[0], [said]), owner)
    if waiting := [name for name, state in ours.items() if state == "up_for_retry"]:
        return _notice(
            404, f"The task {escape(waiting[0])} failed, and will be tried again. Its log says why."
        )
    return _notice(
        404,
        "This run has no packline report yet. There is one when its last task has passed, or a task has "
        "failed. If you cleared a task alone, the last report is out of date: clear the tasks after it too.",
    )


def _failure(failure: Failure, owner: str) -> HTMLResponse:
    return HTMLResponse(render_failure(failure, owner), headers=_HEADERS)


def _read(pointer: dict[str, Any], owner: str) -> bytes | None:
    """Return the report that the pointer names, or None if it can't be read or belongs to another run.

    The pointer is not trusted. Every failure looks the same, so a forged pointer can't probe for files.
    """
    location = pointer.get("report")
    if not isinstance(location, str) or not re.search(rf"/runs/{RUN_ID}/{re.escape(REPORT)}\Z", location):
        return None
    try:
        place = place_of(location)
        with connected_with(environment_with(storage_variables(pointer.get("storage_conn_id")))):
            state = place.state()
            page = place.read_bytes() if state and state.size <= _MAX_REPORT_BYTES else b""
    except (OSError, ValueError, PacklineError, AirflowFailException):
        return None
    return page if page.startswith(start_of_page(owner)) else None


def _notice(status: int, markup: str) -> HTMLResponse:
    style = "color-scheme: light dark; font: 14px/1.5 system-ui, sans-serif"
    page = f'<!doctype html><html lang="en" style="{style}"><title>packline</title><div>{markup}</div></html>'
    return HTMLResponse(page, status, _HEADERS)
