"""Find what a recipe's sources point at: their files, their queries and their transforms' code."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from packline.engines.spark.sessions import require_spark
from packline.errors import RecipeError, about, is_unicode
from packline.media.folders import ImageFolders
from packline.output.history.folder import RUN_ID
from packline.recipe import Recipe
from packline.recipe.dates import Interval, fill_dates
from packline.recipe.settings import folder_of, place_in
from packline.runs.cluster import spark_settings
from packline.runs.manifests import InputFile
from packline.runs.run import Query
from packline.runs.setup.earlier_outputs import fields_beside, output_files, versions_holding
from packline.runs.setup.held_out_files import with_splits
from packline.sources.columns import Columns, all_named
from packline.sources.finding.hub_datasets import is_whole_dataset, training_files
from packline.sources.finding.lake_tables import refuse_tables
from packline.sources.finding.listing import list_files
from packline.sources.rules import Rules
from packline.sources.transform import Transform, read_function
from packline.sources.where import Where
from packline.storage import place_of
from packline.storage.disk import DiskPlace
from packline.storage.remote.hub import same_commits

# Matches SQL such as parquet.`/data/x`, which reads a local folder's files whatever table they belong to.
_FILES_IN_SQL = re.compile(r"\b(?:parquet|orc|avro)`?\s*\.\s*`(?:file:)?/+([^`\0]*)`", re.IGNORECASE)


class Sources(NamedTuple):
    inputs: list[InputFile]
    rules: list[Rules]
    queries: dict[int, Query]


@same_commits()
def find_sources(recipe: Recipe, interval: Interval) -> Sources:
    inputs, rules, queries = [], [], {}
    for number, source in enumerate(recipe.sources):
        if isinstance(source.data, str):
            raise RecipeError(f"sources[{number}].data was not stored with the recipe. Give the table again.")
        # Only on a disk, since object storage would have to list every image.
        folder = source.image_folder and place_in(recipe, source.image_folder)
        if isinstance(folder, DiskPlace) and not folder.path.is_dir():
            raise RecipeError(f"sources[{number}].image_folder: {folder} is no folder. Check its spelling.")
        if source.data is not None:
            rules.append(rules_of(recipe, number))
            name = source.name or f"sources[{number}].data"
            inputs.append(InputFile(number, name, name, source.split))
        elif source.path is None:
            rules.append(rules_of(recipe, number))
            query = queries[number] = query_of(recipe, number, interval)
            inputs.append(InputFile(number, query.name, query.name, source.split))
        else:
            inputs += (files := files_of(recipe, number, interval))
            rules.append(rules_of(recipe, number, files))
    return Sources(with_splits(recipe, inputs, interval), rules, queries)


def rules_of(recipe: Recipe, number: int, files: Sequence[InputFile] = ()) -> Rules:
    source = recipe.sources[number]
    with about(f"sources[{number}].transform"):
        transform = (
            read_function(Transform, source.transform, folder_of(recipe)) if source.transform else None
        )
    columns: Columns = {
        field: list(map(str, named)) if type(named) is list else named and str(named)
        for field, named in source.columns.items()
    }
    split_by = recipe.curate.split_by if recipe.curate.held_out and not source.split else None
    task = recipe.task if recipe.task in ("kto", "rl") else None
    with about(f"sources[{number}].path"):
        versions = versions_holding(place_of(file.path) for file in files)
    beside = [
        name for version in versions for name in fields_beside(version) if name not in all_named(columns)
    ]
    ignore, keep = source.ignore or [], recipe.output.kept
    if task == "rl":  # the reward function still needs them
        keep = list(dict.fromkeys([*keep, *(name for name in beside if name not in ignore)]))
    elif ignore != "all" and not transform:
        ignore = [*ignore, *beside]
    return Rules(
        source.schema_,
        columns,
        msgspec.convert(source.where, Where),
        transform,
        split_by,
        ignore=ignore,
        task=task,
        keep=keep,
    )


def files_of(recipe: Recipe, number: int, interval: Interval) -> list[InputFile]:
    source = recipe.sources[number]
    pattern = fill_dates(source.path or "", interval)
    with about(f"sources[{number}].path"):
        given = place_in(recipe, pattern).pinned()
        if is_whole_dataset(given, source.config):
            found = training_files(given, source.config, source.split, source.format)
            return [
                InputFile(number, str(file).removeprefix(f"{given}/"), str(file), split)
                for file, split in found
            ]
        own_output = place_in(recipe, recipe.output.path)
        if (earlier := output_files(given, own_output, source.split)) is not None:
            return [InputFile(number, place.name, str(place), split) for place, split in earlier]
        files = list_files(pattern, folder_of(recipe), _own_files(recipe), source.format, source.split)
        for place, _ in files:
            if not is_unicode(str(place)):
                raise RecipeError(f"the name {str(place)!a} is not UTF-8. Rename it.")
    return [InputFile(number, name, str(place), source.split) for place, name in files]


def image_folders_of(recipe: Recipe, file: InputFile) -> ImageFolders:
    """Where a file's records may have their images. A table has no folder of its own."""
    source = recipe.sources[file.source]
    named = [
        place_in(recipe, each).pinned()
        for each in filter(None, [source.image_folder, *source.allowed_folders])
    ]
    beside = place_of(file.path).parent if source.path else place_in(recipe, ".")
    own = [place_of(file.path.removesuffix(file.name))] if source.path else []
    return ImageFolders(named[0] if source.image_folder else beside, (*own, *named))


def _own_files(recipe: Recipe) -> str:
    """A regex for the files that runs write, so that a source that covers the output or store skips them."""
    output, store = (re.escape(str(place_in(recipe, each))) for each in (recipe.output.path, recipe.store))
    return "|".join(
        [
            rf"/(runs|shuffle)/{RUN_ID}/[^/]+$",  # a run's own files, of any recipe
            rf"^{output}/((latest|tags)\.json$|[0-9a-f]{{16}}/)",  # the versions
            rf"^{store}/\w+/([0-9a-f]{{2}}/)?[0-9a-f]{{32}}[./]",  # the shards
        ]
    )


def query_of(recipe: Recipe, number: int, interval: Interval) -> Query:
    require_spark(spark_settings(recipe), f"sources[{number}], which Spark reads,", otherwise="")
    source = recipe.sources[number]
    with about(f"sources[{number}]"):
        for path in _FILES_IN_SQL.findall(source.sql or source.table or ""):
            refuse_tables([place_of(f"/{path}") / "*"], {})

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: filled(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return fill_dates(value, interval) if isinstance(value, str) else value

    name = source.table or source.name or f"sources[{number}].sql"
    return Query(name, source.table, source.sql, filled(source.args), source.order_by)
