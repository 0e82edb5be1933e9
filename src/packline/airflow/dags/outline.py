"""The outline: the parts of a recipe that are needed to build its DAG.

The last valid outline is cached on disk, so that a typo in the recipe doesn't remove the DAG, which would
stall a run that is under way. The outline contains no secrets. Tasks never read it: export loads the recipe
itself.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from packline.errors import printable
from packline.recipe import Recipe
from packline.recipe.settings import without_secrets
from packline.storage import Place, place_of
from packline.storage.documents import digest


class Outline(msgspec.Struct, frozen=True):
    name: str
    airflow: dict[str, Any]  # the recipe's `airflow` section
    has_master: bool
    values: dict[str, dict[str, Any]]  # the recipe's sections that the trigger form can change
    text: str  # the recipe as Markdown, for the DAG's page


def outline_of(recipe: Recipe, path: Path) -> Outline:
    keys = without_secrets(recipe, only_given=True)
    if recipe.engine.conf:
        keys["engine"]["conf"] = "not shown"
    for source in keys["sources"]:
        source |= {key: "not shown" for key in ("sql", "args") if key in source}
    # The YAML is generated rather than copied from the file, since a comment may contain a secret too.
    text = printable(f"# {path.name}\n" + yaml.safe_dump(keys, allow_unicode=True, sort_keys=False))
    fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", text)))
    return Outline(
        name=recipe.name,
        airflow=recipe.airflow.model_dump(),
        has_master=bool(recipe.engine.master),
        values=recipe.model_dump(include={"pack", "output"}, exclude={"pack": {"mix"}}),
        text=f"{fence}yaml\n{text}{fence}\n",
    )


def remember(outline: Outline, path: Path, dag_file: Path) -> None:
    if recall(path, dag_file) != outline:
        with suppress(OSError, UnicodeError):
            _place(path, dag_file).write_bytes(msgspec.json.encode(outline))


def recall(path: Path, dag_file: Path) -> Outline | None:
    """Return the outline from the last time that this machine parsed the recipe without an error."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(_place(path, dag_file).read_bytes(), type=Outline)
    return None


def _place(path: Path, dag_file: Path) -> Place:
    key = digest(os.fsencode(os.path.abspath(path)), os.fsencode(dag_file))
    return place_of(os.environ.get("AIRFLOW_HOME") or "~/airflow") / "packline" / f"{key}.json"
