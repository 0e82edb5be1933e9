"""Tell the DAGs that wait for an Asset of a version, but only of a new one: they may train for weeks."""

from collections.abc import Mapping
from typing import Any

from airflow.sdk import Asset, BaseOperator
from airflow.sdk.execution_time.context import InletEventsAccessors

_EVENTS_COMPARED = 1000


def declare(task: BaseOperator) -> None:
    """Its Assets are its `outlets`, or else one of its own."""
    if not task.outlets and task.get_dag():
        task.outlets = [Asset(f"packline/{task.dag_id}/{task.task_id}")]


def announce(task: BaseOperator, context: Any, result: Mapping[str, Any]) -> None:
    """Airflow emits an event for each outlet that the task still has when it succeeds."""
    for asset in [each for each in task.outlets if isinstance(each, Asset)]:
        if reason := _why_not(asset, context, result):
            task.log.info("%s gets no event, since version %s %s.", asset.name, result["fingerprint"], reason)
            task.outlets = [each for each in task.outlets if each != asset]
        elif "outlet_events" in context:
            context["outlet_events"][asset].extra = _extra(result)


def _why_not(asset: Asset, context: Any, result: Mapping[str, Any]) -> str | None:
    if not result["is_latest"]:
        return "is of an older interval than the latest"
    if "inlet_events" not in context:  # no Airflow runs this task
        return None
    # The context's own has only the task's inlets, and a mapped task is made too late to add one.
    earlier = InletEventsAccessors([asset])[asset].ascending(False).limit(_EVENTS_COMPARED)
    is_known = any((event.extra or {}).get("output") == result["output"] for event in earlier)
    return "has had one" if is_known else None


def _extra(result: Mapping[str, Any]) -> dict[str, Any]:
    splits = {
        name: {key: value for key, value in split.items() if key != "files"}
        for name, split in result["splits"].items()
    }
    keys = ("name", "fingerprint", "output", "manifest", "report", "records")
    return {key: result[key] for key in keys} | {"splits": splits}
