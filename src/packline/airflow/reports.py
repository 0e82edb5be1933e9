"""The web app behind the tab. Its one route serves a DAG run's own report to those who may read the run."""

import re
from html import escape
from typing import Any
from urllib.parse import urlencode

from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.models.xcom import XComModel
from airflow.sdk.exceptions import AirflowFailException
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI
from fastapi.responses import HTMLResponse
from sqlalchemy import select

from packline.airflow.connections import storage_settings
from packline.airflow.pointer import KEY, owner_of
from packline.errors import PacklineError
from packline.places import place_of
from packline.places.s3_client import connected_with
from packline.report import POLICY, REPORT, start_of_page
from packline.store.lease import RUN_ID

_HEADERS = {
    "Content-Security-Policy": f"sandbox allow-same-origin; {POLICY}; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MOST_BYTES = 32 << 20

# The login guards routes alone, so the pages that FastAPI adds by itself are off.
app = FastAPI(openapi_url=None, dependencies=[Depends(requires_access_dag("GET", DagAccessEntity.RUN))])


@app.get("/dags/{dag_id}/runs/{run_id:path}/report")
def report(dag_id: str, run_id: str, task: str | None = None) -> HTMLResponse:
    pointers = _pointers(dag_id, run_id)
    if task is None and len(pointers) > 1:
        links = (f'<li><a href="?{urlencode({"task": name})}">{escape(name)}</a></li>' for name in pointers)
        return _notice(200, f"This run has a report from each of these tasks:<ul>{''.join(links)}</ul>")
    pointer = next(iter(pointers.values()), None) if task is None else pointers.get(task)
    if pointer is None:
        return _notice(
            404,
            "This run has no packline report. There is one once a run has published its records. If a task "
            "failed or was skipped, its log says why.",
        )
    if (page := _read(pointer, owner_of(dag_id, run_id))) is None:
        return _notice(
            404,
            "This run's report can't be read. Either <code>packline gc</code> has cleared it, or Airflow's "
            f"API server does not see the output. The task's XCom <code>{KEY}</code> says where it was.",
        )
    return HTMLResponse(page, headers=_HEADERS)


def _pointers(dag_id: str, run_id: str) -> dict[str, Any]:
    """By task. A mapped one has its index in brackets."""
    columns = XComModel.task_id, XComModel.map_index, XComModel.value
    wanted = XComModel.dag_id == dag_id, XComModel.run_id == run_id, XComModel.key == KEY
    with create_session(scoped=False) as session:
        rows = session.execute(select(*columns).where(*wanted).order_by(*columns[:2])).all()
    return {(task if index < 0 else f"{task}[{index}]"): value for task, index, value in rows}


def _read(pointer: Any, owner: str) -> bytes | None:
    """The pointer is not trusted. Every failure looks alike, so that it can't be used to probe for files."""
    location = pointer.get("report") if isinstance(pointer, dict) else None
    if not isinstance(location, str) or not re.search(rf"/runs/{RUN_ID}/{re.escape(REPORT)}\Z", location):
        return None
    try:
        place = place_of(location)
        with connected_with(storage_settings(str(pointer.get("storage_conn_id") or ""))):
            state = place.state()
            page = place.read_bytes() if state and state.size <= _MOST_BYTES else b""
    except (OSError, ValueError, PacklineError, AirflowFailException):
        return None
    return page if page.startswith(start_of_page(owner)) else None


def _notice(status: int, markup: str) -> HTMLResponse:
    style = "color-scheme: light dark; font: 14px/1.5 system-ui, sans-serif"
    page = f'<!doctype html><html lang="en" style="{style}"><title>packline</title><div>{markup}</div></html>'
    return HTMLResponse(page, status, _HEADERS)
