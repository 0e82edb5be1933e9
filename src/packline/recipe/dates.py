"""Date placeholders in sources. They look like Airflow's templates, but are matched, never evaluated."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from packline.errors import RecipeError

_PLACEHOLDER = re.compile(r"\{\{\s*(.*?)\s*\}\}")
_DS_ADD = re.compile(r"ds_add\(\s*ds\s*,\s*([+-]?\d{1,5})\s*\)")


class Interval(NamedTuple):
    """The period of time whose data a run reads."""

    logical: datetime  # Airflow's logical date, in UTC
    start: datetime
    end: datetime

    @property
    def day(self) -> date:
        return self.logical.date()

    def rank(self, started: datetime) -> datetime:
        """The time that orders runs for `latest`: the end of the run's data, capped at the run's start.

        A manual DAG run reads the day of its logical date, although Airflow gives it the interval before that
        date, or today's interval. An even older interval must have been chosen by hand, so its end is used.
        """
        length = self.end - self.start
        end = self.end if self.logical - self.end > length else self.logical + length
        return min(end, max(started, self.logical))

    @classmethod
    def of_day(cls, day: date) -> "Interval":
        start = datetime.combine(day, time(), UTC)
        return cls(start, start, start + timedelta(days=1))

    @classmethod
    def today(cls) -> "Interval":
        return cls.of_day(datetime.now(UTC).date())


def interval_of(day: date | str | None) -> Interval | None:
    if day is None:
        return None
    try:
        return Interval.of_day(date.fromisoformat(day) if isinstance(day, str) else day)
    except (ValueError, TypeError, OverflowError):
        raise RecipeError(f"{day!r} is not a date. Write it like 2026-01-31.") from None


def fill_dates(text: str, interval: Interval) -> str:
    values = {"ds": interval.day, "data_interval_start": interval.start, "data_interval_end": interval.end}

    def value(match: re.Match[str]) -> str:
        if days := _DS_ADD.fullmatch(match[1]):
            try:
                return str(interval.day + timedelta(days=int(days[1])))
            except OverflowError:
                raise RecipeError(f"{match[0]} is before the year 1 or after 9999. Check the date.") from None
        if match[1] not in values:
            raise ValueError(f"{match[0]} is not known. Use ds_add(ds, DAYS) or one of: {', '.join(values)}")
        return str(values[match[1]])

    return _PLACEHOLDER.sub(value, text)
