"""Keep the store and the output out of the folders that Airflow deletes."""

import os
import tempfile
from pathlib import Path

from airflow.providers.common.compat.sdk import conf

from packline.errors import RecipeError
from packline.recipe import Recipe
from packline.recipe.settings import place_in
from packline.storage.disk import DiskPlace


def require_outside_bundles(recipe: Recipe, path: str | Path) -> None:
    """Raise `RecipeError` if the store or the output is inside a copy of a DAG bundle.

    Airflow keeps its copies of Git, S3 and other remote DAG bundles in one folder, and deletes old copies.
    """
    configured = conf.get("dag_processor", "dag_bundle_storage_path", fallback=None)
    bundles = os.path.realpath(configured or Path(tempfile.gettempdir(), "airflow", "dag_bundles"))
    problems = []
    for key, location in {"store": recipe.store, "output.path": recipe.output.path}.items():
        if not isinstance(place := place_in(recipe, location), DiskPlace):
            continue
        real = place.real().path
        if real.is_relative_to(bundles) or ".worktrees" in real.parts:  # git-sync uses .worktrees
            problems.append(
                f"{path}: {key}: {place} is in a copy of a DAG bundle, which is deleted when the bundle "
                f"changes. Set {key} to a bucket's URI, or to an absolute path that every task sees."
            )
    if problems:
        raise RecipeError(*problems)
