"""Find DAG ids that other DAG files use too. Airflow lets two files share an id, and shows them in turn."""

import ast
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from airflow.providers.common.compat.sdk import conf

_NAME_KEYS = ("name", "dag_id")


def files_that_make(recipes: Mapping[str, Path], dag_file: Path) -> dict[str, Path]:
    """Map each DAG id in `recipes` that another file also defines to that file.

    The files are parsed but not run, so only ids that are written out in their source are found.
    """
    from airflow.utils.file import list_py_file_paths  # it respects .airflowignore

    if not dag_file.is_file():  # as in a notebook
        return {}
    dags_folder = Path(conf.get("core", "dags_folder") or "")
    root = dags_folder if dag_file.is_relative_to(dags_folder) else dag_file.parent
    words = [*recipes, *(path.name for path in recipes.values())]
    found: dict[str, Path] = {}
    for file in map(Path, sorted(list_py_file_paths(root))):
        with suppress(OSError, SyntaxError, ValueError, RecursionError):  # Airflow reports these itself
            if not file.samefile(dag_file) and _mentions(source := file.read_bytes(), words):
                made = set(_ids_in(ast.parse(source), file, recipes))
                found |= {name: file for name in recipes if name in made}
    return found


def _mentions(source: bytes, words: Collection[str]) -> bool:
    return any(word.encode() in source for word in words)


def _ids_in(module: ast.Module, file: Path, recipes: Mapping[str, Path]) -> Iterator[str | None]:
    constants = {
        target.id: node.value
        for node in module.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def text(call: ast.expr, keyword: str, *, is_first: bool = True) -> str | None:
        """Return an argument of the call, if it is a string literal or the name of a module-level string.

        Returns "" if the argument is computed, and None if it is not given.
        """
        if not isinstance(call, ast.Call):
            return None
        given = [each.value for each in call.keywords if each.arg == keyword] + call.args[: int(is_first)]
        if not given:
            return None
        value = constants.get(given[0].id) if isinstance(given[0], ast.Name) else given[0]
        return value.value if isinstance(value, ast.Constant) and isinstance(value.value, str) else ""

    for node in ast.walk(module):
        if isinstance(node, ast.Call) and _function_name(node) == "DAG":
            yield text(node, "dag_id")
        elif isinstance(node, ast.Call) and _function_name(node) == "build_dag":
            yield (dag_id := text(node, "dag_id", is_first=False))
            if dag_id is None and not _may_rename(node):
                recipe = os.path.abspath(file.parent / (text(node, "recipe") or ""))
                yield from (name for name, path in recipes.items() if os.path.abspath(path) == recipe)
        elif isinstance(node, ast.FunctionDef):
            for decorator in (each for each in node.decorator_list if _function_name(each) == "dag"):
                yield node.name if (dag_id := text(decorator, "dag_id")) is None else dag_id


def _may_rename(call: ast.Call) -> bool:
    """Whether this call of `build_dag` might give the DAG another name, through `overrides` or `**`."""
    given = [each.value for each in call.keywords if each.arg in ("overrides", None)]
    return not all(
        isinstance(value, ast.Dict)
        and all(getattr(key, "value", "name") not in _NAME_KEYS for key in value.keys)
        for value in given
    )


def _function_name(node: ast.expr) -> str:
    """Return the last part of the called function's name: `DAG` for `airflow.DAG(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
