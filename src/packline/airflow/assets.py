"""Tell the DAGs that wait for an Asset when `latest` has moved, and only then: they may train for weeks."""

import string
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from airflow.sdk import Asset, BaseOperator

_LAST_EVENT = "packline_last_event"  # a key in the Asset's state store


def asset_named(name: str, uri: str | None = None) -> Asset:
    """The URI is percent-encoded. Unless it is ASCII, Airflow stores none of the file's DAGs."""
    plain = quote(uri or name, safe=string.punctuation + " ")
    return Asset(name) if plain == name and not uri else Asset(name, plain)


def declare(task: BaseOperator) -> None:
    """Its Assets are its `outlets`, or else one of its own."""
    if not task.outlets and task.get_dag():
        task.outlets = [asset_named(f"packline/{task.dag_id}/{task.task_id}")]


def announce(task: BaseOperator, context: Any, result: Mapping[str, Any]) -> None:
    """Airflow emits an event for each outlet that the task still has when it succeeds."""
    event = _event_of(task, context, result)
    for asset in [each for each in task.outlets if isinstance(each, Asset)]:
        state = context["asset_state_store"][asset] if "asset_state_store" in context else None
        if reason := _why_not(result, event, state.get(_LAST_EVENT) if state else None):
            task.log.info("%s gets no event, since version %s %s.", asset.name, result["fingerprint"], reason)
            task.outlets = [each for each in task.outlets if each != asset]
            continue
        if state:
            state.set(_LAST_EVENT, event)
        if "outlet_events" in context:
            context["outlet_events"][asset].extra = _extra(result)


def _event_of(task: BaseOperator, context: Any, result: Mapping[str, Any]) -> dict[str, Any]:
    """What is remembered of an event. A retry of the task gives the same value, and a cleared run another."""
    return {
        "output": result["output"],
        "run": [task.dag_id, context.get("run_id")],
        "task": [task.task_id, getattr(context.get("ti"), "map_index", None)],
        "clear_number": getattr(context.get("dag_run"), "clear_number", None),
    }


def _why_not(result: Mapping[str, Any], event: dict[str, Any], last: Any) -> str | None:
    if not result["is_published"]:
        return "was not published"
    if not isinstance(last, dict) or last.get("output") != event["output"]:
        return None
    if last == event:  # from an earlier try, which must have failed before Airflow emitted it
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
