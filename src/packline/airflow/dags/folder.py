"""A folder of recipes as a DAG for each, so that no recipe harms another."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, get_parsing_context

from packline.airflow.dags.clashes import files_that_make
from packline.airflow.dags.dag import calling_file, dag_id_of, dag_of, read_outline
from packline.airflow.dags.outline import Outline, recall, remember
from packline.errors import RecipeError
from packline.output.folder import Output
from packline.recipe.loading import MAX_BYTES
from packline.storage import place_of

_DEEPEST = 4  # of the subfolders that are searched
_RECIPE_KEYS = re.compile(rb"""\b(sources|tokenizer|pack|output)["']?\s*:""")


def build_dags(
    folder: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    strict: bool = True,
    **options: Any,
) -> dict[str, DAG]:
    """A DAG for each recipe in a folder and its subfolders, by its id. Airflow takes those that are global.

    One `RecipeError` tells of all the broken recipes. Unless `strict`, they are left out instead. But one
    that was sound before keeps its DAG, so that a run of it can finish.
    """
    dag_file, overrides = calling_file(), overrides or {}
    folder = dag_file.parent / os.path.expanduser(folder)
    build = partial(
        dag_of, dag_file=dag_file, overrides=overrides, options=options | {"auto_register": False}
    )
    problems = [] if folder.is_dir() else [f"{folder} is not a folder. Give the folder of the recipes."]
    built: dict[Path, DAG] = {}
    outlines: dict[Path, Outline] = {}  # only of the recipes that have no error
    for path in _recipes_in(folder):
        try:
            outline = read_outline(path, overrides)
            built[path], outlines[path] = build(outline, path), outline
        except Exception as error:  # whatever one recipe does, the others stay
            problems += error.args if isinstance(error, RecipeError) else [f"{path}: {error!r}"]
            built |= _as_last_seen(path, dag_file, build)

    rivals = defaultdict(list)
    for path, dag in built.items():
        rivals[dag.dag_id].append(path)
    paths = {}
    for name, own in rivals.items():
        claims = {path: _claim(path, name, dag_file) for path in own}
        first, *others = sorted(own, key=claims.__getitem__, reverse=True)
        paths[name] = first
        problems += [_clash(path, first.relative_to(folder), name) for path in others]
        if others and claims[others[0]] == claims[first]:  # to run either might publish a draft
            export: Any = built[first].get_task("export")
            export._refusal = _clash(others[0], first, name)
        elif first in outlines:
            remember(outlines[first], first, dag_file)
    if get_parsing_context().dag_id is None:  # a task's own DAG has been through this already
        for name, file in files_that_make(paths, dag_file).items():
            problems.append(_clash(paths.pop(name), file, name))
    if problems and strict:
        raise RecipeError(*problems)
    return {name: built[path] for name, path in paths.items()}


def _claim(path: Path, dag_id: str, dag_file: Path) -> tuple[bool, bool]:
    """A copy must not take over the DAG of its original, which had the DAG before or is named for it."""
    outline = recall(path, dag_file)
    return bool(outline and dag_id_of(outline) == dag_id), path.stem == dag_id


def _clash(recipe: Path, other: Path, dag_id: str) -> str:
    return f"{recipe}: name: {other} makes the DAG {dag_id} too. Rename one."


def _as_last_seen(path: Path, dag_file: Path, build: Callable[[Outline, Path], DAG]) -> dict[Path, DAG]:
    with suppress(Exception):
        if outline := recall(path, dag_file):
            return {path: build(outline, path)}
    return {}


def _recipes_in(folder: Path) -> Iterator[Path]:
    """Subfolders may also hold data, outputs and models, whose YAML files are no recipes."""
    for parent, folders, files in os.walk(folder):
        depth = len(Path(parent).relative_to(folder).parts)
        is_last = depth == _DEEPEST or (depth and "runs" in folders and Output(place_of(parent)).exists)
        folders[:] = [] if is_last else sorted(name for name in folders if name[0] not in "._")
        for name in sorted(name for name in files if re.fullmatch(r"(?is)[^.].*\.ya?ml", name)):
            if not depth or _may_be_a_recipe(Path(parent, name)):
                yield Path(parent, name)


def _may_be_a_recipe(path: Path) -> bool:
    """Look for a recipe's keys in the file's text, since a recipe with a typo may not be valid YAML."""
    with suppress(OSError), path.open("rb") as file:
        text = file.read(MAX_BYTES).replace(b"\0", b"")  # UTF-16 has those between its letters
        return len(set(_RECIPE_KEYS.findall(text))) >= 3
    return True  # and loading it says what is wrong
