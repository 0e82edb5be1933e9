"""The trigger form. Its fields are numbers and fixed choices: none can name code, a template or a place."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, get_args

from airflow.sdk import Param
from airflow.sdk.exceptions import AirflowFailException

from packline.packing.strategies import Strategy
from packline.recipe import Recipe
from packline.recipe.model import MAX_LENGTH, Overflow
from packline.recipe.problems import one_of, sentence
from packline.records import FORMATS, TRAINERS

_EXACT = (1 << 53) - 1  # a browser rounds a larger number


class _Field(NamedTuple):
    key: str  # in the recipe
    description: str
    schema: dict[str, Any]


def _number(least: int, most: int) -> dict[str, Any]:
    return {"type": ["integer", "null"], "minimum": least, "maximum": most}


def _choice(choices: Collection[str], empty: str = "as in the recipe") -> dict[str, Any]:
    return {"type": ["string", "null"], "enum": [None, *choices], "values_display": {"null": empty}}


_FIELDS = {
    "length": _Field("pack.length", "The tokens in a row.", _number(2, MAX_LENGTH)),
    "strategy": _Field(
        "pack.strategy",
        "best_fit shuffles and leaves the least padding. in_order keeps the order, concat also cuts texts "
        "between rows, and none gives each record a row. If neither this nor the recipe says, it is "
        "best_fit, or none for a model that can't keep packed samples apart.",
        _choice(get_args(Strategy)),
    ),
    "overflow": _Field(
        "pack.overflow",
        "What becomes of a record that is longer than a row. Only texts can be split. error fails the run.",
        _choice(get_args(Overflow)),
    ),
    "seed": _Field("pack.seed", "Decides the shuffle, and the draws of a mix.", _number(-_EXACT, _EXACT)),
    "trainer": _Field("output.trainer", "The trainer whose columns the rows get.", _choice(TRAINERS)),
    "format": _Field(
        "output.format", "The format of the files. Each trainer has a usual one.", _choice(FORMATS)
    ),
}


class Form:
    def __init__(self, recipe: Recipe, stages: Collection[str], fixed: Collection[str]) -> None:
        """`fixed` are the recipe's keys that get no field."""
        keys = recipe.model_dump(include={"pack", "output"})
        self._stages = list(stages)
        self._filled: dict[str, Any] = {}  # what each field starts with
        for name, field in _FIELDS.items():
            section, key = field.key.split(".")
            if field.key not in fixed and section not in fixed:
                value = keys[section][key]
                self._filled[name] = None if type(value) is int and abs(value) > _EXACT else value

    def params(self) -> dict[str, Param]:
        rebuild = "A stage that may reuse nothing. The later ones follow if its result differs."
        return {
            name: Param(value, _FIELDS[name].description, title=name.title(), **_FIELDS[name].schema)
            for name, value in self._filled.items()
        } | {"rebuild": Param(None, rebuild, title="Rebuild", **_choice(["all", *self._stages], "nothing"))}

    def read(self, context: Any, known: Collection[str]) -> tuple[dict[str, Any], list[str]]:
        """The recipe's keys that this run changes, and the stages to rebuild. An empty field changes nothing.

        `known` are all the DAG's params. Airflow has checked their values, but it takes any other name.
        """
        for name in getattr(context.get("dag_run"), "conf", None) or {}:
            if name not in known:
                raise AirflowFailException(sentence(f"This run's conf: {one_of(name, known)}"))
        values: Mapping[str, Any] = context.get("params", {})
        changed = [name for name, value in self._filled.items() if values.get(name) not in (None, value)]
        rebuild = [stage for stage in self._stages if values.get("rebuild") in (stage, "all")]
        return {_FIELDS[name].key: _as_in_a_recipe(values[name]) for name in changed}, rebuild


def _as_in_a_recipe(value: Any) -> Any:
    """To Airflow's check, 512.0 is an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
