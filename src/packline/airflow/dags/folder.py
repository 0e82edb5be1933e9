"""Build a DAG for each recipe in a folder. A broken recipe does not affect the others."""

import json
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
from packline.output.history.folder import Output
from packline.recipe.loading import MAX_BYTES
from packline.storage import place_of

_MAX_DEPTH = 4  # how many levels of subfolders are searched
_RECIPE_KEYS = re.compile(r"""\b(sources|tokenizer|pack|output)["']?\s*:""")


def build_dags(
    folder: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    strict: bool = True,
    **options: Any,
) -> dict[str, DAG]:
    """Build a DAG for each recipe under a folder, keyed by DAG id. Airflow finds only DAGs that are globals.

    One `RecipeError` reports all the broken recipes. If `strict` is false, they are left out instead, but a
    recipe that used to be valid keeps its DAG, so that a run in progress can finish.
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
        except Exception as error:  # no error in one recipe may remove the other recipes' DAGs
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
        if others and claims[others[0]] == claims[first]:  # a tie: either file might be a draft
            export: Any = built[first].get_task("export")
            export._refusal = _clash(others[0], first, name)
        elif first in outlines:
            remember(outlines[first], first, dag_file)
    if get_parsing_context().dag_id is None:  # inside a task, the DAG has already passed this check
        for name, file in files_that_make(paths, dag_file).items():
            problems.append(_clash(paths.pop(name), file, name))
    if problems and strict:
        raise RecipeError(*problems)
    return {name: built[path] for name, path in paths.items()}


def _claim(path: Path, dag_id: str, dag_file: Path) -> tuple[bool, bool]:
    """Whether this file had the DAG before, and whether it is named for it. This ranks it above a copy."""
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
    """Yield the recipe files. YAML files in subfolders may belong to data, outputs or models instead."""
    for parent, folders, files in os.walk(folder):
        depth = len(Path(parent).relative_to(folder).parts)
        is_last = depth == _MAX_DEPTH or (depth and "runs" in folders and Output(place_of(parent)).exists)
        folders[:] = [] if is_last else sorted(name for name in folders if name[0] not in "._")
        for name in sorted(name for name in files if re.fullmatch(r"(?is)[^.].*\.ya?ml", name)):
            if not depth or _may_be_a_recipe(Path(parent, name)):
                yield Path(parent, name)


def _may_be_a_recipe(path: Path) -> bool:
    """Look for a recipe's keys in the file's text, since a recipe with a typo may not be valid YAML."""
    with suppress(OSError), path.open("rb") as file:
        data = file.read(MAX_BYTES)
        text = data.decode(json.detect_encoding(data), "replace")
        return len(set(_RECIPE_KEYS.findall(text))) >= 3
    return True  # the file is unreadable, and loading it will report why
