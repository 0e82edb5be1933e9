"""Whether an interval has any data, found before a run starts by looking for one record."""

import os
from contextlib import closing

from packline.errors import NoFiles
from packline.places import place_of
from packline.places.disk import DiskPlace
from packline.recipe import Recipe
from packline.recipe.dates import Interval
from packline.recipe.model import place_in
from packline.sources.formats.detect import detect
from packline.stages.cluster import spark_engine
from packline.stages.export import state_of
from packline.stages.inputs import files_of, query_of
from packline.stages.queries import first_rows


def is_empty(recipe: Recipe, interval: Interval) -> bool:
    """Whether no dated source has a record. If none is dated, all count."""
    numbers = range(len(recipe.sources))
    dated = [n for n in numbers if recipe.sources[n].is_dated] or numbers
    files_first = sorted(dated, key=lambda n: recipe.sources[n].path is None)  # they need no Spark
    return not any(_has_a_record(recipe, number, interval) for number in files_first)


def _has_a_record(recipe: Recipe, number: int, interval: Interval) -> bool:
    source = recipe.sources[number]
    if source.path is None:
        query = query_of(recipe, number, interval)
        with closing(spark_engine(recipe)) as spark:
            return bool(list(first_rows(spark, query, 1)))
    try:
        places = [place_of(file.path) for file in files_of(recipe, number, interval)]
    except NoFiles:
        if not _has_its_folder(recipe, source.path):
            raise
        return False
    parts = (detect(place, source.file_options) for place in places if state_of(place).size)
    return any(not isinstance(line, bytes) or line.strip() for part in parts for line in part.lines())


def _has_its_folder(recipe: Recipe, path: str) -> bool:
    """The one above its dates and wildcards. A typo, or a disk that isn't mounted, is no empty interval."""
    fixed = min((path.partition(mark)[0] for mark in ("{{", "*", "?")), key=len)
    folder = place_in(recipe, fixed + "x").parent
    return not isinstance(folder, DiskPlace) or os.path.isdir(folder.path)  # in S3, no folder is empty
