"""Emit Asset events when `latest` has moved, and only then: the DAGs they trigger may train for weeks."""

import string
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from airflow.sdk import Asset, BaseOperator

_LAST_EVENT = "packline_last_event"  # a key in the Asset's state store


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
    event = _event_of(task, context, result)
    for asset in [each for each in task.outlets if isinstance(each, Asset)]:
        state = context["asset_state_store"][asset] if "asset_state_store" in context else None
        if reason := _reason_for_no_event(result, event, state.get(_LAST_EVENT) if state else None):
            task.log.info("%s gets no event, since version %s %s.", asset.name, result["fingerprint"], reason)
            task.outlets = [each for each in task.outlets if each != asset]
            continue
        if state:
            state.set(_LAST_EVENT, event)
        if "outlet_events" in context:
            context["outlet_events"][asset].extra = _extra(result)


def _event_of(task: BaseOperator, context: Any, result: Mapping[str, Any]) -> dict[str, Any]:
    """Describe this event, to store it in the Asset's state and compare it with the next event.

    A retry of the task gives the same value. A run that has been cleared gives a different value.
    """
    return {
        "output": result["output"],
        "run": [task.dag_id, context.get("run_id")],
        "task": [task.task_id, getattr(context.get("ti"), "map_index", None)],
        "clear_number": getattr(context.get("dag_run"), "clear_number", None),
    }


def _reason_for_no_event(result: Mapping[str, Any], event: dict[str, Any], last: Any) -> str | None:
    if not result["is_published"]:
        return "was not published"
    if not isinstance(last, dict) or last.get("output") != event["output"]:
        return None
    if last == event:  # an earlier try stored this event, and must have failed before Airflow emitted it
        return None
    has_moved_since = result["moved_latest"] and last.get("run") != event["run"]
    return None if has_moved_since else "is that of its last event"


def _extra(result: Mapping[str, Any]) -> dict[str, Any]:
    splits = {
        name: {key: value for key, value in split.items() if key != "files"}
        for name, split in result["splits"].items()
    }
    keys = ("name", "fingerprint", "output", "manifest", "report", "records")
    return {key: result[key] for key in keys} | {"splits": splits}
