"""Start a run: check all that the recipe points at, and freeze it. Or pick up a run that was started."""

import json
import logging
import re
import secrets
from collections.abc import Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import msgspec

from packline.chat.settings import BUILT_IN_TEMPLATES, Settings
from packline.errors import RecipeError
from packline.recipe import Recipe
from packline.recipe.dates import Interval, fill_dates
from packline.recipe.model import folder_of, path_in
from packline.sources.listing import list_files
from packline.stages.choice import Choice
from packline.stages.frozen_tokenizer import freeze_tokenizer
from packline.stages.manifests import InputFile, Job
from packline.stages.run import Run, read_manifest
from packline.store.shards import Store
from packline.tokenizers import PRESETS
from packline.tokenizers.locate import read_template, read_tokenizer
from packline.tokenizers.ranks import Preset

log = logging.getLogger("packline")

# What any run leaves in an output folder. A source that takes in that folder must not read rejects as data.
_RUN_FILE = r"/runs/\d{8}T\d{6}-[^/]*[0-9a-f]{8}/[^/]+$"


def start(recipe: Recipe, interval: Interval | None, label: str = "") -> Run:
    """`label` becomes part of the run's id."""
    started = datetime.now(UTC)
    store, output = Store(path_in(recipe, recipe.store)), path_in(recipe, recipe.output.path)
    for key, folder in {"store": store.root, "output.path": output}.items():
        if folder.is_file():
            raise RecipeError(f"{key}: {folder} is a file. Give a folder.")
    inputs = list_inputs(recipe, interval or Interval.today())
    parts = [f"{started:%Y%m%dT%H%M%S}", re.sub(r"[^A-Za-z0-9_.]+", "-", label)[:80], secrets.token_hex(4)]
    job = Job(
        run_id="-".join(filter(None, parts)),
        started=started,
        interval_end=interval.end if interval else started,
        recipe=recipe.model_dump(by_alias=True),
        output=str(output),
        inputs=inputs,
        tokenizer=freeze_tokenizer(store, choose(recipe)),
    )
    run = Run(job, recipe, store)
    run.folder.mkdir(parents=True)  # now, so that an output that can't be written costs no work
    run.commit("job", job)
    return run


def resume(manifest: Path, spark_conf: Mapping[str, Any] | None) -> Run:
    """The run that committed this manifest. Spark's settings may hold secrets, so they were not frozen."""
    job = read_manifest(manifest.with_name("job.json"), Job)
    recipe = Recipe(**job.recipe | {"engine": job.recipe["engine"] | {"conf": spark_conf}})
    return Run(job, recipe, Store(manifest.parents[2]))


def list_inputs(recipe: Recipe, interval: Interval) -> list[InputFile]:
    inputs = []
    for number, source in enumerate(recipe.sources):
        try:
            files = list_files(fill_dates(source.path, interval), folder_of(recipe), skip=_RUN_FILE)
        except RecipeError as error:
            raise RecipeError(f"sources[{number}].path: {error}") from None
        for path, name in files:
            if re.search("[\ud800-\udfff]", str(path)):
                raise RecipeError(f"sources[{number}].path: the name {str(path)!a} is not UTF-8. Rename it.")
            inputs.append(InputFile(number, name, str(path)))
    return inputs


def choose(recipe: Recipe) -> Choice:
    given, chat = recipe.tokenizer, recipe.chat
    preset = Preset(given.pattern, given.specials or []) if given.pattern else PRESETS.get(given.preset or "")
    files = read_tokenizer(given.path, folder_of(recipe), preset)
    templates = files.templates if chat.template is None else {"default": _template(recipe, chat.template)}
    settings = Settings(
        template=templates.get("default", "none"),
        tool_template=templates.get("tool_use"),
        variables=json.dumps(chat.variables),
        today=date.fromisoformat(chat.date),
        stops=chat.stops,
        named=given.model_dump(include={"bos_token", "eos_token", "pad_token"}, exclude_none=True),
    )
    if unread := [name for name in chat.variables if not any(name in text for text in templates.values())]:
        log.warning(
            f"chat.variables: the chat template never reads {' or '.join(unread)}. Check the spelling."
        )
    return Choice(given.path, msgspec.structs.replace(files, templates={}), settings, "default" in templates)


def _template(recipe: Recipe, name: str) -> str:
    if name in BUILT_IN_TEMPLATES:
        return name
    path = path_in(recipe, name)
    if "{" in name or not path.is_file():
        raise RecipeError(
            f"chat.template: {str(path)!r:.200} is not a file. Give a Jinja file or one of: "
            f"{', '.join(BUILT_IN_TEMPLATES)}."
        )
    return read_template(path)
