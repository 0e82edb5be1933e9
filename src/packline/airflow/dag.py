"""A recipe as a DAG of one task for each stage, and a folder of recipes as a DAG for each."""

import os
import re
import sys
import unicodedata
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, Asset, CronDataIntervalTimetable
from airflow.sdk.exceptions import AirflowException
from croniter import CroniterError, croniter

from packline.airflow.form import Form
from packline.airflow.operators import (
    STAGES,
    CurateOperator,
    ExportOperator,
    PackOperator,
    TokenizeOperator,
    VerifyOperator,
    WriteOperator,
)
from packline.errors import RecipeError
from packline.recipe import Recipe

_MERGED = ("default_args", "params")  # options that add to the recipe's, where the others replace them


def build_dag(
    recipe: str | os.PathLike[str], *, overrides: Mapping[str, Any] | None = None, **options: Any
) -> DAG:
    """The DAG is named after the recipe, and follows its `airflow:` section. `options` go to Airflow's `DAG`.

    The recipe is checked now, so a mistake shows as an import error. No data is read.
    """
    dag_file = _calling_file()
    return _dag_of(dag_file.parent / os.path.expanduser(recipe), dag_file, overrides or {}, options)


def build_dags(
    folder: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    strict: bool = True,
    **options: Any,
) -> dict[str, DAG]:
    """A DAG for each YAML file in a folder, by its id. Airflow takes those that a DAG file makes global.

    One `RecipeError` tells of all the broken recipes. Unless `strict`, they are left out instead.
    """
    dag_file = _calling_file()
    folder = dag_file.parent / os.path.expanduser(folder)
    problems = [] if folder.is_dir() else [f"{folder} is not a folder. Give the folder of the recipes."]
    built: dict[str, dict[Path, DAG]] = {}  # by id
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in (".yaml", ".yml"):
            try:
                dag = _dag_of(path, dag_file, overrides or {}, options | {"auto_register": False})
                built.setdefault(dag.dag_id, {})[path] = dag
            except Exception as error:  # whatever one recipe does, the others stay
                problems += error.args if isinstance(error, RecipeError) else [f"{path}: {error!r}"]
    dags = {}
    for name, by_path in built.items():
        # A copy that is still to be edited must not take over the DAG of its original.
        first, *others = sorted(by_path, key=lambda path: (path.stem != name, len(path.name)))
        dags[name] = by_path[first]
        problems += [f"{path}: name: {first.name} makes the DAG {name} too. Rename one." for path in others]
    if problems and strict:
        raise RecipeError(*problems)
    return dags


def _calling_file() -> Path:
    """The DAG file: the one that called the function that calls this."""
    return Path(os.path.abspath(sys._getframe(2).f_code.co_filename))


def _dag_of(path: Path, dag_file: Path, overrides: Mapping[str, Any], options: dict[str, Any]) -> DAG:
    if re.search("[\ud800-\udfff]", str(path)):  # Airflow could store none of this file's DAGs
        raise RecipeError(f"The name {str(path)!a} is not UTF-8. Rename it.")
    # What Airflow renders, or a task gives, is not known until the DAG runs.
    late = [key for key, value in overrides.items() if re.search(r"\{[{%]", str(value))]
    recipe = Recipe.load(path, {key: value for key, value in overrides.items() if key not in late})
    form = Form(recipe, STAGES, fixed=late)
    try:
        defaults = _options_of(recipe) | {"params": form.params()}
        options = defaults | options | {key: defaults[key] | dict(options.get(key) or {}) for key in _MERGED}
        dag = DAG(**options | {"schedule": _timetable(options["schedule"])})
        dag.validate()  # type: ignore[no-untyped-call]
    except CroniterError as error:
        raise RecipeError(
            f"{path}: airflow.schedule is not valid cron, or names no day that exists: {error}"
        ) from None
    except (ValueError, AirflowException) as error:  # such as a name that is too long, or an Asset's URI
        raise RecipeError(f"{path}: Airflow can't make a DAG of this recipe: {error}") from None
    dag.fileloc = str(dag_file)  # Airflow would take this module for the DAG's file

    # A connection in `default_args` is only for a recipe that names neither one nor a master.
    named = recipe.airflow.model_dump(include={"spark_conn_id", "storage_conn_id"}, exclude_none=True)
    connections: dict[str, Any] = ({"spark_conn_id": None} if recipe.engine.master else {}) | named
    with dag:
        previous: Any = ExportOperator(task_id="export", recipe=path, overrides=overrides, **connections)
        previous._form = form
        for operator in (CurateOperator, TokenizeOperator, PackOperator, WriteOperator):
            previous = operator(task_id=operator._stage, upstream=previous.output)
        VerifyOperator(task_id="verify", upstream=previous.output, outlets=[Asset(f"packline/{dag.dag_id}")])
    return dag


def _options_of(recipe: Recipe) -> dict[str, Any]:
    settings, schedule = recipe.airflow, recipe.airflow.schedule
    return {
        "dag_id": re.sub(r"[^\w.-]", "_", unicodedata.normalize("NFC", recipe.name)),
        "schedule": list(map(_asset, schedule)) if isinstance(schedule, list) else schedule,
        "start_date": settings.start_date and datetime.fromisoformat(settings.start_date).replace(tzinfo=UTC),
        "catchup": settings.catchup,
        "tags": {"packline", *settings.tags},
        "max_active_runs": 1,  # a run takes every core that it can get
        "default_args": {"retries": settings.retries, "retry_delay": timedelta(seconds=settings.retry_delay)},
    }


def _asset(given: str | dict[str, str]) -> Asset:
    """Not `Asset.ref`: with that, an Asset that no DAG produces would not exist, and could get no event."""
    return Asset(given) if isinstance(given, str) else Asset(given["name"], given["uri"])


def _timetable(schedule: Any) -> Any:
    """Airflow's default gives a cron schedule's runs an interval of no length."""
    if not isinstance(schedule, str) or schedule in ("@once", "@continuous"):
        return schedule
    timetable = CronDataIntervalTimetable(schedule, timezone="UTC")
    croniter(timetable.expression).get_next()  # Airflow takes a day that never comes, such as 31 April
    return timetable
