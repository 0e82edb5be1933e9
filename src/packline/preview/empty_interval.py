"""Tell whether an interval has any data, before a run starts, by looking for one unfiltered record."""

import os
from contextlib import closing

from packline.errors import NoFiles, Rejected
from packline.model.conventions.keys import Record
from packline.model.reasons import FILTER_REASONS
from packline.recipe import Recipe
from packline.recipe.dates import Interval
from packline.recipe.settings import place_in
from packline.recipe.source import Source, is_dated
from packline.runs.cluster import spark_engine
from packline.runs.setup.inputs import files_of, query_of, rules_of
from packline.sources.files.detect import detect
from packline.sources.finding.listing import state_of
from packline.sources.rules import RecordReader
from packline.stages.export.queries import some_rows
from packline.storage import Place, place_of
from packline.storage.disk import DiskPlace


def probed(recipe: Recipe) -> dict[int, Source]:
    """The sources to look at, by number: the dated sources, or every source if none is dated."""
    sources = dict(enumerate(recipe.sources))
    return {number: source for number, source in sources.items() if is_dated(source)} or sources


def is_empty(recipe: Recipe, interval: Interval) -> bool:
    files_first = sorted(probed(recipe), key=lambda n: recipe.sources[n].path is None)  # files need no Spark
    return not any(_has_a_record(recipe, number, interval) for number in files_first)


def _has_a_record(recipe: Recipe, number: int, interval: Interval) -> bool:
    source = recipe.sources[number]
    if source.path is None:
        query = query_of(recipe, number, interval)
        with closing(spark_engine(recipe)) as spark:
            return bool(some_rows(spark, query, 1))
    try:
        files = files_of(recipe, number, interval)
    except NoFiles:
        if not _has_its_folder(recipe, source.path):
            raise
        return False
    rules = rules_of(recipe, number, files)
    for file in files:
        if not _is_blank(place := place_of(file.path)):
            reader = RecordReader(file.rules(rules))
            with reader.ready():
                if any(
                    _is_wanted(reader, record) for _, record in detect(place, source.file_options).records()
                ):
                    return True
    return False


def _is_wanted(reader: RecordReader, record: Record | Rejected) -> bool:
    """Whether a record passes the filters. A reject does, so that a day of broken records fails the run."""
    results = [record] if isinstance(record, Rejected) else [each.result for each in reader.read(record)]
    return not all(isinstance(each, Rejected) and each.reason in FILTER_REASONS for each in results)


def _is_blank(place: Place) -> bool:
    """Whether a small file holds only whitespace. Read as a single text, it would count as a record."""
    return state_of(place).size <= 4096 and not place.read_bytes().strip()


def _has_its_folder(recipe: Recipe, path: str) -> bool:
    """Whether the folder above the path's dates and wildcards exists.

    A disk that isn't mounted must not be mistaken for an empty interval.
    """
    fixed = min((path.partition(mark)[0] for mark in ("{{", *"*?[")), key=len)
    folder = place_in(recipe, fixed + "x").parent  # the x makes both data/ and data/day= give data
    return not isinstance(folder, DiskPlace) or os.path.isdir(folder.path)  # S3 has no empty folders
