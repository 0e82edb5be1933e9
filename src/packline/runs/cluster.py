"""Spark as a recipe sets it up, and what its executors must share with the driver."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from packline.engines.spark import SparkEngine
from packline.engines.spark.fitness import Need
from packline.engines.spark.sessions import Settings
from packline.output.lease import IN_OUTPUT
from packline.runs.run import Run
from packline.storage import place_of

if TYPE_CHECKING:
    from packline.recipe import Recipe


def spark_settings(recipe: "Recipe") -> Settings:
    return Settings(
        f"packline {recipe.name}", recipe.engine.master, recipe.engine.workers, recipe.engine.conf
    )


def spark_engine(recipe: "Recipe", needs: Sequence[Need] = ()) -> SparkEngine:
    return SparkEngine(spark_settings(recipe), needs)


def needs_of(run: Run, *, sources: bool) -> list[Need]:
    needs = [
        Need("the store", run.path_of("job"), writes=True),
        Need("the output folder", run.folder / IN_OUTPUT, writes=True),
    ]
    last_files = {file.source: file for file in run.job.inputs if run.recipe.sources[file.source].path}
    return needs + [
        Need(f"sources[{number}]", place_of(file.path), writes=False)
        for number, file in last_files.items()
        if sources
    ]
