"""Emit Asset events when `latest` has moved, and only then: the DAGs they trigger may train for weeks."""

import string
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from airflow.sdk import Asset, BaseOperator
from airflow.sdk.execution_time.context import InletEventsAccessors


def asset_named(name: str, uri: str | None = None) -> Asset:
    """Make an Asset with a percent-encoded URI.

    If a URI is not ASCII, Airflow stores none of the DAGs of that DAG file.
    """
    plain = quote(uri or name, safe=string.punctuation + " ")
    return Asset(name) if plain == name and not uri else Asset(name, plain)


def declare(task: BaseOperator) -> None:
    """Give the task a default Asset as its outlet, unless it has `outlets` already."""
    if not task.outlets and task.get_dag():
        task.outlets = [asset_named(f"packline/{task.dag_id}/{task.task_id}")]


def announce(task: BaseOperator, context: Any, result: Mapping[str, Any]) -> None:
    """Fill in the event of each outlet Asset, and remove the outlets that should get no event.

    Airflow emits an event for each outlet that the task still has when it succeeds.
    """
    for asset in [each for each in task.outlets if isinstance(each, Asset)]:
        last = _last_event(asset) if "inlet_events" in context else None
        if reason := _reason_for_no_event(result, last, (task.dag_id, context.get("run_id"))):
            task.log.info("%s gets no event, since version %s %s.", asset.name, result["fingerprint"], reason)
            task.outlets = [each for each in task.outlets if each != asset]
        elif "outlet_events" in context:
            context["outlet_events"][asset].extra = _extra(result)


def _last_event(asset: Asset) -> Any:
    """The newest event that names a version. An event that someone made by hand names none."""
    # A task's own `inlet_events` has only its inlets, and an inlet would show as a cycle in Airflow's graph.
    events = [event for event in InletEventsAccessors([asset])[asset] if "output" in (event.extra or {})]
    return events[-1] if events else None


def _reason_for_no_event(result: Mapping[str, Any], last: Any, run: tuple[str, str]) -> str | None:
    if not result["is_published"]:
        return "was not published"
    if last is None or last.extra["output"] != result["output"]:
        return None
    has_moved_since = result["moved_latest"] and (last.source_dag_id, last.source_run_id) != run
    return None if has_moved_since else "is that of its last event"


def _extra(result: Mapping[str, Any]) -> dict[str, Any]:
    splits = {
        name: {key: value for key, value in split.items() if key != "files"}
        for name, split in result["splits"].items()
    }
    keys = ("name", "fingerprint", "output", "manifest", "report", "records")
    return {key: result[key] for key in keys} | {"splits": splits}
