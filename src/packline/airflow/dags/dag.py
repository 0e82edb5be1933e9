"""Build a DAG from a recipe, with one task for each stage."""

import os
import re
import sys
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import AirflowException
from airflow.sdk import DAG, Asset
from airflow.timetables.interval import CronDataIntervalTimetable
from croniter import CroniterError, croniter

from packline.airflow.assets import asset_named
from packline.airflow.bundles import require_outside_bundles
from packline.airflow.dags.form import Form
from packline.airflow.dags.outline import Outline, outline_of
from packline.airflow.operators import (
    STAGES,
    CurateOperator,
    ExportOperator,
    PackOperator,
    TokenizeOperator,
    VerifyOperator,
    WriteOperator,
)
from packline.errors import RecipeError, is_unicode
from packline.recipe import Recipe
from packline.recipe.airflow import AirflowSettings

_MERGED = ("default_args", "params")  # these options are merged with the recipe's; the others replace them


def build_dag(
    recipe: str | os.PathLike[str], *, overrides: Mapping[str, Any] | None = None, **options: Any
) -> DAG:
    """Build a DAG that is named after the recipe and follows its `airflow:` section.

    `options` are passed to Airflow's `DAG`. The recipe is checked now, so a mistake shows as an import error.
    No data is read.
    """
    dag_file, overrides = calling_file(), overrides or {}
    path = dag_file.parent / os.path.expanduser(recipe)
    return dag_of(read_outline(path, overrides), path, dag_file, overrides, options)


def calling_file() -> Path:
    """Return the path of the DAG file, which is the file that called this function's caller."""
    return Path(os.path.abspath(sys._getframe(2).f_code.co_filename))


def _rendered_later(overrides: Mapping[str, Any]) -> list[str]:
    """Return the keys whose values are templates or task outputs, and so are unknown until the DAG runs."""
    return [key for key, value in overrides.items() if re.search(r"\{[{%]", str(value))]


def read_outline(path: Path, overrides: Mapping[str, Any]) -> Outline:
    if not is_unicode(str(path)):  # Airflow would fail to store all of this file's DAGs
        raise RecipeError(f"The name {str(path)!a} is not UTF-8. Rename it.")
    late = _rendered_later(overrides)
    recipe = Recipe.load(path, {key: value for key, value in overrides.items() if key not in late})
    if not {"store", "output", "output.path"} & set(late):  # the first task checks again
        require_outside_bundles(recipe, path)
    return outline_of(recipe, path)


def dag_of(
    outline: Outline, path: Path, dag_file: Path, overrides: Mapping[str, Any], options: dict[str, Any]
) -> DAG:
    form, settings = Form(STAGES, fixed=_rendered_later(overrides)), AirflowSettings(**outline.airflow)
    try:
        defaults = _options_of(outline, settings) | {"params": form.params(outline.values)}
        options = defaults | options | {key: defaults[key] | dict(options.get(key) or {}) for key in _MERGED}
        dag = DAG(**options | {"schedule": _timetable(options["schedule"])})
        dag.validate()  # type: ignore[no-untyped-call]
        asset = asset_named(f"packline/{dag.dag_id}")
    except CroniterError as error:
        raise RecipeError(
            f"{path}: airflow.schedule is not valid cron, or names no day that exists: {error}"
        ) from None
    except (ValueError, AirflowException) as error:  # such as a name that is too long, or an Asset's URI
        raise RecipeError(f"{path}: Airflow can't make a DAG of this recipe: {error}") from None
    dag.fileloc = str(dag_file)  # Airflow would take this module for the DAG's file

    # A connection in `default_args` applies only if the recipe names no such connection and, for Spark, no
    # master.
    named = settings.model_dump(include={"spark_conn_id", "storage_conn_id"}, exclude_none=True)
    connections: dict[str, Any] = ({"spark_conn_id": None} if outline.has_master else {}) | named
    with dag:
        previous: Any = ExportOperator(task_id="export", recipe=path, overrides=overrides, **connections)
        previous._form = form
        for operator in (CurateOperator, TokenizeOperator, PackOperator, WriteOperator):
            previous = operator(task_id=operator._stage, upstream=previous.output)
        VerifyOperator(task_id="verify", upstream=previous.output, outlets=[asset])
    return dag


def dag_id_of(outline: Outline) -> str:
    return re.sub(r"[^\w.-]", "_", unicodedata.normalize("NFC", outline.name))


def _options_of(outline: Outline, settings: AirflowSettings) -> dict[str, Any]:
    schedule = settings.schedule
    return {
        "dag_id": dag_id_of(outline),
        "doc_md": outline.text,
        "schedule": list(map(_asset, schedule)) if isinstance(schedule, list) else schedule,
        "start_date": settings.start_date and datetime.fromisoformat(settings.start_date).replace(tzinfo=UTC),
        "catchup": settings.catchup,
        "tags": {"packline", *settings.tags},
        "max_active_runs": 1,  # a run takes every core that it can get
        "default_args": {"retries": settings.retries, "retry_delay": timedelta(seconds=settings.retry_delay)},
    }


def _asset(given: str | dict[str, str]) -> Asset:
    """Make an Asset that the DAG is scheduled on.

    `Asset.ref` would not do: an Asset that no DAG produces would then not exist, and could get no event.
    """
    return asset_named(given) if isinstance(given, str) else asset_named(given["name"], given["uri"])


def _timetable(schedule: Any) -> Any:
    """Give a cron schedule a timetable with data intervals. With Airflow's default, they have zero length."""
    if not isinstance(schedule, str) or schedule in ("@once", "@continuous"):
        return schedule
    timetable = CronDataIntervalTimetable(schedule, timezone="UTC")
    croniter(timetable.summary).get_next()  # raises for a day such as 31 April, which Airflow accepts
    return timetable
