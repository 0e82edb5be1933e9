"""The types that a recipe's sections share."""

import datetime
import os
from collections.abc import Collection
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from packline.plugin_registry import Registry
from packline.recipe.problems import one_of, sentence
from packline.sizes import parse_size
from packline.storage import checked_location


def _location(path: Any) -> Any:
    return checked_location(os.fspath(path)) if isinstance(path, str | os.PathLike) else path


def _writable(path: str) -> str:
    if path.startswith("hf://"):
        raise ValueError("packline only reads from the hub. Give a folder, or a place in object storage")
    return path


def _bytes(size: Any) -> Any:
    return parse_size(size) if isinstance(size, str) else size


def _listed(texts: Any) -> Any:
    return [texts] if isinstance(texts, str | os.PathLike) else texts


def _day(day: Any) -> str:
    try:
        return datetime.date.fromisoformat(str(day)).isoformat()
    except ValueError:
        raise ValueError(f"{day!r:.40} is not a date. Write it like 2026-01-31") from None


def name_in(table: Collection[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in table:
            problem = one_of(name, table)
            if isinstance(table, Registry):
                problem = f"{sentence(problem)} If a plugin provides this {table.kind}, install the plugin"
            raise ValueError(problem)
        return name

    return AfterValidator(check)


Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]  # a single text may be given without a list
Day = Annotated[str, BeforeValidator(_day)]
Location = Annotated[Text, BeforeValidator(_location)]
Locations = Annotated[list[Location], BeforeValidator(_listed)]
Writable = Annotated[Location, AfterValidator(_writable)]
Size = Annotated[int, Field(ge=1, le=1 << 42), BeforeValidator(_bytes)]


class Section(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return {
            key: value for key, value in values.items() if value is not None or key not in cls.model_fields
        }
