"""`packline init`: look at some data, and write a recipe that runs on it."""

import logging
import math
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from packline.chat.vocabulary import Vocabulary
from packline.cli.samples.init_lengths import overflow_for, row_length, shares_kept
from packline.cli.samples.recipe_text import recipe_lines
from packline.cli.samples.show_samples import show
from packline.errors import PacklineError, RecipeError, Setting, disk_errors, one_line, spelled
from packline.model.example import Kind
from packline.model.reasons import BAD_ANSWER, UNUSED_FIELD
from packline.model.values.yaml_text import as_yaml
from packline.packing.overflow import NO_LIMIT
from packline.preview.records import first_kept
from packline.preview.sampler import NeedsTemplate, Sampler
from packline.preview.survey import Survey, survey
from packline.recipe.loading import apply_overrides
from packline.recipe.settings import MAX_LENGTH, Recipe, recipe_in
from packline.runs.packing import limit_for, why_not_to_pack
from packline.sources.columns import named_for
from packline.sources.files import format_named, plain_name
from packline.sources.finding.hub_datasets import is_whole_dataset
from packline.stages.export.preflight import why_fields_stop
from packline.storage import place_of
from packline.storage.remote.hub import HubPlace
from packline.trainers import TRAINERS

_COMMENTS = {
    "sources.path": "a file, a folder, a glob or a URI",
    "sources.columns": "packline's field: your column",
    "tokenizer.path": "a hub name, a model folder or a tokenizer file",
}


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Drop repeated log messages. Each survey lists the data again, and would repeat its warnings."""
    log, said = logging.getLogger("packline"), set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeat = record.getMessage() in said
        said.add(record.getMessage())
        return not is_repeat

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def init(
    data: str,
    config: str | None,
    tokenizer: str | None,
    trainer: str | None,
    task: str | None,
    columns: dict[str, list[str]],
    recipe: str,
    overrides: list[tuple[str, str]],
) -> None:
    trainer = trainer or ("trl" if task in ("kto", "reward", "rl") else None)
    flags = {key: value for key, value in {"task": task, "output.trainer": trainer}.items() if value}
    with _each_warning_once(), spelled(_as_flag), disk_errors():
        source = {"path": _pinned(data)} | ({"config": config} if config else {})
        _write_recipe(source, tokenizer, columns, Path(recipe), flags | dict(overrides))


def _pinned(data: str) -> str:
    """Give a location on the hub its commit. OWNER/NAME is a data set there, unless it looks like a path."""
    data = re.sub(r"^https://huggingface\.co/(datasets/[^/]+/[^/?#]+)/?$", r"hf://\1", data)  # its page
    if data.startswith("hf://"):
        return str(place_of(data).pinned())
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@.+)?", data) or os.path.lexists(data.partition("/")[0]):
        return data
    if format_named(data):
        return data
    try:
        return str(place_of(f"hf://datasets/{data}").pinned())
    except PacklineError as error:
        raise type(error)(
            f"{data} does not exist on this disk, so it was looked for on the hub.", *error.problems
        ) from None


def _as_flag(setting: Setting) -> str:
    """Show a setting as a flag of this command, since there is no recipe to edit yet."""
    if setting.key == "columns":
        pairs = [f"{field}={column}" for field in setting.value for column in named_for(setting.value, field)]
        return f"`--columns {shlex.quote(','.join(pairs))}`"
    if setting.key == "config":
        return f"`--config {shlex.quote(setting.value)}`"
    if setting.key == "transform":
        return "a function, with `--set sources.0.transform=FILE.py:FUNCTION`,"
    if setting.key in ("split", "encoding", "format", "records", "ignore", "special_tokens"):
        value = as_yaml(setting.value) if isinstance(setting.value, list) else setting.value
        return f"`--set {shlex.quote(f'sources.0.{setting.key}={value}')}`"
    return "" if setting.key == "source" else str(setting)


def _write_recipe(
    source: dict[str, Any],
    tokenizer: str | None,
    columns: Mapping[str, list[str]],
    target: Path,
    overrides: Mapping[str, str],
) -> None:
    if target.exists():
        raise RecipeError(f"{target} exists. Remove it, or name another file with --recipe.")
    folder, name = target.absolute().parent, _name_of(source["path"])
    source["path"] = _from(folder, source["path"])
    if columns:
        given = {
            field: [int(each) if each.isdecimal() else each for each in columns[field]] for field in columns
        }
        source["columns"] = {field: each if each[1:] else each[0] for field, each in given.items()}
    keys: dict[str, Any] = {
        "name": name,
        **({"task": None} if "task" in overrides else {}),
        "sources": [source],
        "tokenizer": {"path": _from(folder, tokenizer) if os.path.exists(tokenizer) else tokenizer}
        if tokenizer
        else {},
        "chat": {},
        "pack": {"length": MAX_LENGTH} if tokenizer else {},  # a placeholder until the survey shows the need
        "output": {"path": f"out/{name}"},
    }
    apply_overrides(Recipe, keys, overrides)
    if not keys["tokenizer"]:
        del keys["tokenizer"]
        if keys.get("task") != "rl" and keys["output"].get("trainer") != "messages":
            raise RecipeError(
                "Give --tokenizer NAME. Only --trainer messages and --task rl need no tokenizer."
            )
    comments = dict(_COMMENTS)
    found = _fit(keys, comments, folder)
    if is_whole_dataset(place_of(source["path"])):
        held_out = " and ".join(sorted({str(file.split) for file in found.held_out}))
        comments["sources.path"] = "at today's commit" + (held_out and f". Held out: {held_out}")
    elif found.held_out and not keys["sources"][0].get("split"):
        first = found.held_out[0]
        named = f"{first.name} is for {first.split}" + (", among others" if found.held_out[1:] else "")
        comments["sources.path"] = f"{named}. To train on it too, add split: train"
    if found.model.revision and not keys["tokenizer"].get("revision"):
        keys["tokenizer"]["revision"] = found.model.revision
        comments["tokenizer.revision"] = "the hub's commit, so that a later one can't change the tokens"
    recipe = recipe_in(folder, keys)
    if (recipe.output.trainer, recipe.output.format) == ("generic", None):
        comments["output.path"] = "Parquet with input_ids, labels, position_ids and segment_ids"
    chooses_length = bool(tokenizer) and {"pack", "pack.length"}.isdisjoint(overrides)
    if chooses_length and TRAINERS[recipe.output.trainer].whole_documents:
        del keys["pack"]["length"]
    elif chooses_length:
        keys["pack"]["length"], comments["pack.length"] = row_length(found)
    limit = limit_for(recipe_in(folder, keys), found.kinds)
    if (
        not recipe.pack.overflow
        and limit.length < NO_LIMIT
        and not limit.is_untokenized
        and (better := overflow_for(found, limit, may_truncate=chooses_length))
    ):
        keys["pack"]["overflow"], comments["pack.overflow"] = better
        limit = limit._replace(overflow=better[0])
    outcome = found.under(limit)
    if chooses_length and outcome.unfit.total() == len(found.lengths) and max(found.lengths) > limit.length:
        raise PacklineError(
            f"No sampled record has a reply within the model's context of {limit.length:,} tokens. "
            "Choose a model with a longer one. If you will extend it, give --set pack.length=TOKENS.",
            "No recipe was written.",
        )
    if (reason := why_not_to_pack(recipe, found.model, found.has_images)) and not recipe.pack.has_strategy:
        comments["pack"] = f"each row will hold one sample, since {reason}"
    if "max_rejected" not in overrides:
        _allow_rejects(found, outcome.unfit, keys, comments, recipe.max_rejected)

    sampler = Sampler(recipe_in(folder, keys), None)
    sampler.warn()
    shown = first_kept(sampler)
    text = "\n".join(["# Paths start at this file's folder.", *recipe_lines(keys, comments), ""])
    folder.mkdir(parents=True, exist_ok=True)
    target.write_text(text, encoding="utf-8")
    print(text)
    show([shown], Vocabulary.of(sampler.encoder), shorten=True)
    if Kind.CHAT in found.kinds and (limit.overflow == "trim" or max(found.lengths) > limit.length):
        print("", *shares_kept(found, limit), sep="\n")
    advice = f"Wrote {target}. If that sample is right, go on with: packline run {shlex.quote(str(target))}"
    if found.unused:
        print("", one_line(f"Unused fields: {', '.join(sorted(found.unused))}"), sep="\n")
    print("", one_line(advice), sep="\n")


def _fit(keys: dict[str, Any], comments: dict[str, str], folder: Path) -> Survey:
    """Add the settings that the data needs to `keys`, and return a survey of the data under them."""
    try:
        found = survey(recipe_in(folder, keys))
    except NeedsTemplate:
        keys["chat"]["template"] = "chatml"
        comments["chat.template"] = "the tokenizer has none. Or a Jinja file, or none for raw prompts"
        return _fit(keys, comments, folder)
    if bad_answer := found.firsts.get(BAD_ANSWER):
        [(verdict, good)] = bad_answer.settings[0].value.items()
        where = keys["sources"][0]["where"] = keys["sources"][0].get("where", {}) | {verdict: good}
        if len(survey(recipe_in(folder, keys)).lengths) < len(found.lengths):  # some are unlabelled
            where[verdict] = [good, None]
        comments["sources.where"] = "any other value marks a bad answer"
    elif stop := why_fields_stop(
        found.rejected[UNUSED_FIELD], len(found.lengths), recipe_in(folder, keys).max_rejected
    ):
        raise PacklineError(found.firsts[UNUSED_FIELD], (*stop, " No recipe was written."))
    elif len(found.lengths) > found.rejected.total():
        return found
    else:
        reason = next((reason for reason, _ in found.rejected.most_common()), None)
        problem = (
            found.firsts[reason] if reason else "The data holds no record that is wanted. Check the path."
        )
        raise PacklineError(problem, "No recipe was written.")
    return _fit(keys, comments, folder)


def _allow_rejects(
    found: Survey, unfit: Counter[str], keys: dict[str, Any], comments: dict[str, str], allowed: float
) -> None:
    rejected = found.rejected + unfit
    share = rejected.total() / (found.rejected.total() + len(found.lengths))
    if share > allowed:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejected.most_common(3))
        keys["max_rejected"] = min(math.ceil(share * 120), 100) / 100  # a fifth more, in whole percents
        comments["max_rejected"] = f"a share of the records. The sample had {reasons}"


def _name_of(data: str) -> str:
    if isinstance(place := place_of(data), HubPlace):
        data = place.repository.name.replace(".", "-")
    names = [
        plain_name(part).partition(".")[0]
        for part in os.path.abspath(data).split("/")
        if not re.search(r"[*?[{]", part)
    ]
    return re.sub(r"\W+", "-", names[-1] if names else "").strip("-")[:80] or "data"


def _from(folder: Path, location: str) -> str:
    """Rewrite a location so that it is correct in a recipe that is saved in `folder`."""
    is_fixed = "://" in location or location.startswith(("/", "~"))
    return location if is_fixed else os.path.relpath(location, folder)
