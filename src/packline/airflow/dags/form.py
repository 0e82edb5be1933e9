"""The trigger form. Its fields are numbers and fixed choices: none can name code, a template or a path."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, get_args

from airflow.providers.common.compat.sdk import AirflowFailException
from airflow.sdk import Param

from packline.formats import FORMATS
from packline.packing.overflow import Overflow
from packline.packing.strategies import Strategy
from packline.recipe import Recipe
from packline.recipe.problems import one_of, sentence
from packline.recipe.settings import MAX_LENGTH
from packline.trainers import TRAINERS

_MAX_SEED = (1 << 53) - 1  # a browser rounds a larger number


class _Field(NamedTuple):
    key: str  # the recipe key that the field sets
    description: str
    schema: dict[str, Any]

    @property
    def section(self) -> str:
        return self.key.partition(".")[0]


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
        "What becomes of a record that is longer than a row. split is for texts, and trim drops a chat's "
        "last turns. error fails the run.",
        _choice(get_args(Overflow)),
    ),
    "seed": _Field(
        "pack.seed", "Decides the shuffle, and the draws of a mix.", _number(-_MAX_SEED, _MAX_SEED)
    ),
    "trainer": _Field("output.trainer", "The trainer whose columns the rows get.", _choice(TRAINERS)),
    "format": _Field(
        "output.format", "The format of the files. Each trainer has a usual one.", _choice(FORMATS)
    ),
}
_PUBLISH = (
    "A run with a changed field above is an experiment: it makes a version, but leaves latest alone and "
    "starts no training. Switch this on to publish such a run. A run with no changed field publishes anyway."
)
_REBUILD = "A stage that may reuse nothing. The later ones follow if its result differs."


class FilledForm(NamedTuple):
    """The values that a run's trigger form was submitted with."""

    changed: dict[str, Any]  # the changed fields, by recipe key
    rebuild: list[str]
    publish: bool | None


class Form:
    """A DAG's trigger form.

    Every field starts empty. A browser submits all fields, so a prefilled one would override a later edit.
    """

    def __init__(self, stages: Collection[str], fixed: Collection[str]) -> None:
        """`fixed` are the recipe's keys that get no field."""
        self._stages = list(stages)
        self._fields = {
            name: field for name, field in _FIELDS.items() if not {field.key, field.section} & set(fixed)
        }

    def params(self, values: Mapping[str, Mapping[str, Any]]) -> dict[str, Param]:
        """Build Airflow's params. `values` holds the recipe's current values, by section."""
        params = {}
        for name, field in self._fields.items():
            value = values[field.section][name]
            now = "" if value is None else f" The recipe has {value}."
            params[name] = Param(None, field.description + now, title=name.title(), **field.schema)
        return params | {
            "publish": Param(None, _PUBLISH, title="Publish", type=["boolean", "null"]),
            "rebuild": Param(None, _REBUILD, title="Rebuild", **_choice(["all", *self._stages], "nothing")),
        }

    def read(self, context: Any, known: Collection[str], recipe: Recipe) -> FilledForm:
        """Read a run's form. Airflow checks values but accepts any name, so names must be in `known`."""
        for name in getattr(context.get("dag_run"), "conf", None) or {}:
            if name not in known:
                raise AirflowFailException(sentence(f"This run's conf: {one_of(name, known)}"))
        given: Mapping[str, Any] = context.get("params", {})
        values = recipe.model_dump(include={"pack", "output"})
        # The recipe may now have an experiment's values. Clearing that run must still not publish it.
        is_cleared = getattr(context.get("dag_run"), "clear_number", 0)
        changed = {
            field.key: _as_in_a_recipe(given[name])
            for name, field in self._fields.items()
            if given.get(name) not in (None, None if is_cleared else values[field.section][name])
        }
        rebuild = [stage for stage in self._stages if given.get("rebuild") in (stage, "all")]
        return FilledForm(changed, rebuild, given.get("publish"))


def _as_in_a_recipe(value: Any) -> Any:
    """Convert a float such as 512.0 to an int, since Airflow's validation accepts it as an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
