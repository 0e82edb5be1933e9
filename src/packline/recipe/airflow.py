"""A recipe's `airflow:` section. It never changes the records. docs/airflow.md describes it for users."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from packline.recipe.base import Day, Section, Text
from packline.recipe.problems import one_of

_PRESETS = ("@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")


def _printable(text: str) -> str:
    """Refuse unprintable text. Airflow's database would refuse it, and the other recipes' DAGs with it."""
    if not text.isprintable():
        raise ValueError(f"{text!a:.60} holds a character that can't be printed. Remove it")
    return text


def _connections(given: Any) -> Any:
    for each in given if type(given) is list else [given]:
        if not (each and type(each) is str):
            raise ValueError(f"expected a connection's id, or a list of ids, found {given!r:.60}")
        _printable(each)
    return given


_Name = Annotated[Text, AfterValidator(_printable)]


def _is_asset(given: Any) -> bool:
    is_pair = isinstance(given, dict) and given.keys() == {"name", "uri"}
    return all(type(each) is str and _printable(each) for each in (given.values() if is_pair else [given]))


def _schedule(schedule: Any) -> Any:
    """Check a schedule's general form. Airflow checks the details when it makes the DAG."""
    if isinstance(schedule, list) and schedule and all(map(_is_asset, schedule)):
        return schedule
    if type(schedule) is str and schedule.startswith("@"):
        if schedule not in _PRESETS:
            raise ValueError(one_of(schedule, _PRESETS))
    elif type(schedule) is not str or len(_printable(schedule).split()) != 5:
        raise ValueError(
            'expected cron\'s five fields such as "0 3 * * *", a preset such as "@daily", or a list of '
            f"Assets such as [raw] or [{{name: raw, uri: s3://b/raw}}], found {schedule!r:.60}"
        )
    return schedule


class AirflowSettings(Section):
    schedule: Annotated[str | list[str | dict[str, str]], BeforeValidator(_schedule)] | None = None
    start_date: Day | None = None
    catchup: bool = False
    skip_if_empty: bool = False
    retries: int = Field(default=2, ge=0, le=1000)
    retry_delay: int = Field(default=60, ge=0, le=86_400)  # seconds
    tags: list[Annotated[_Name, Field(max_length=100)]] = []
    spark_conn_id: _Name | None = None
    storage_conn_id: Annotated[Any, AfterValidator(_connections)] = None

    @model_validator(mode="after")
    def _knows_where_to_catch_up_from(self) -> Self:
        if self.catchup and not (self.start_date and isinstance(self.schedule, str)):
            raise ValueError("catchup needs a cron schedule and a start_date. Add them, or remove it")
        return self
