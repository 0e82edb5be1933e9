"""Set up Spark from a recipe, and list the places that its executors must share with the driver."""

from typing import TYPE_CHECKING

from packline.engines.spark import SparkEngine
from packline.engines.spark.executor_checks import SharedPlace
from packline.engines.spark.sessions import Settings
from packline.output.history.lease import IN_OUTPUT
from packline.runs.run import Run
from packline.storage import place_of

if TYPE_CHECKING:
    from packline.recipe import Recipe


def spark_settings(recipe: "Recipe") -> Settings:
    return Settings(
        f"packline {recipe.name}", recipe.engine.master, recipe.engine.workers, recipe.engine.conf
    )


def spark_engine(recipe: "Recipe") -> SparkEngine:
    """An engine for looking at a few rows, outside a run."""
    return SparkEngine(spark_settings(recipe))


def spark_engine_for(run: Run, *, reads_files: bool) -> SparkEngine:
    return SparkEngine(spark_settings(run.recipe), _shared_places(run, sources=reads_files), run.job.plugins)


def _shared_places(run: Run, *, sources: bool) -> list[SharedPlace]:
    needs = [
        SharedPlace("the store", run.path_of("job"), writes=True),
        SharedPlace("the output folder", run.folder / IN_OUTPUT, writes=True),
    ]
    last_files = {file.source: file for file in run.job.inputs if run.recipe.sources[file.source].path}
    return needs + [
        SharedPlace(f"sources[{number}]", place_of(file.path), writes=False)
        for number, file in last_files.items()
        if sources
    ]
