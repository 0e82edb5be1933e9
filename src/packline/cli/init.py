"""`packline init`: look at some data, and write a recipe that runs on it."""

import json
import logging
import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from packline.cli.inspect import show
from packline.errors import PacklineError, RecipeError, one_line, printable
from packline.model.reasons import BAD_ANSWER, TOO_LONG
from packline.model.samples import Kind
from packline.preview.records import Preview
from packline.preview.survey import Survey, survey
from packline.recipe.loading import apply_overrides
from packline.recipe.settings import MAX_LENGTH, Recipe, recipe_in
from packline.runs.setup.tokenizer_choice import why_not_to_pack
from packline.sources.files import plain_name
from packline.trainers import TRAINERS

_SHORTEST_ROW, _TEXT_ROW = 512, 4096
_COVERED = 0.998  # of the sample, which leaves room under max_rejected for what it missed

_COMMENTS = {
    "sources.path": "a file, a folder, a glob or an s3:// URI",
    "sources.columns": "packline's field: your column",
    "tokenizer.path": "a hub name, a model folder or a tokenizer file",
}


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """The data is listed again for each survey."""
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


@_each_warning_once()
def init(
    data: str, tokenizer: str, columns: Mapping[str, str], target: Path, overrides: Mapping[str, str]
) -> None:
    if target.exists():
        raise RecipeError(f"{target} exists. Remove it, or name another file with --recipe.")
    folder, name = target.absolute().parent, _name_of(data)
    source: dict[str, Any] = {"path": _from(folder, data)}
    if columns:
        source["columns"] = {
            field: int(each) if each.isdecimal() else each for field, each in columns.items()
        }
    keys: dict[str, Any] = {
        "name": name,
        "sources": [source],
        "tokenizer": {"path": _from(folder, tokenizer) if os.path.exists(tokenizer) else tokenizer},
        "chat": {},
        "pack": {"length": MAX_LENGTH},  # until the survey has shown what is needed
        "output": {"path": f"out/{name}"},
    }
    apply_overrides(Recipe, keys, overrides)
    comments = dict(_COMMENTS)
    try:
        found = _fit(keys, comments, folder)
    except RecipeError as error:
        raise RecipeError(*map(_as_flags, error.args)) from None
    if found.held_out and not keys["sources"][0].get("split"):
        first = found.held_out[0]
        named = f"{first.name} is for {first.split}" + (", among others" if found.held_out[1:] else "")
        comments["sources.path"] = f"{named}. To train on it too, add split: train"
    if found.model.revision and not keys["tokenizer"].get("revision"):
        keys["tokenizer"]["revision"] = found.model.revision
        comments["tokenizer.revision"] = "the hub's commit, so that a later one can't change the tokens"
    recipe = recipe_in(folder, keys)
    if (recipe.output.trainer, recipe.output.format) == ("generic", None):
        comments["output.path"] = "Parquet with input_ids, labels, position_ids and segment_ids"
    chooses_length = {"pack", "pack.length"}.isdisjoint(overrides)
    if chooses_length and TRAINERS[recipe.output.trainer].whole_documents:
        del keys["pack"]["length"]
    elif chooses_length:
        keys["pack"]["length"], comments["pack.length"] = _length(found)
        found = _fit_length(found, keys, comments, folder)
    if (reason := why_not_to_pack(recipe, found.model)) and not recipe.pack.has_strategy:
        comments["pack"] = f"each row will hold one sample, since {reason}"
    if "max_rejected" not in overrides:
        _allow_rejects(found, keys, comments, recipe.max_rejected)

    preview = Preview(recipe_in(folder, keys), None)
    shown = preview.first_kept()
    text = "\n".join(["# Paths start at this file's folder.", *_yaml(keys, comments), ""])
    folder.mkdir(parents=True, exist_ok=True)
    target.write_text(text, encoding="utf-8")
    print(text)
    show([shown], preview.vocabulary, shorten=True)
    advice = f"Wrote {target}. If that sample is right, go on with: packline run {shlex.quote(str(target))}"
    print("", one_line(advice), sep="\n")


def _fit(keys: dict[str, Any], comments: dict[str, str], folder: Path) -> Survey:
    """Add what the data shows to be needed, and survey it as the recipe then reads it."""
    found = survey(recipe_in(folder, keys))
    if found.needs_template:
        keys["chat"]["template"] = "chatml"
        comments["chat.template"] = "the tokenizer has none. Or a Jinja file, or none for raw prompts"
    elif label := re.search(r"where: \{(\w+): (\w+)", found.firsts.get(BAD_ANSWER, "")):
        good = json.loads(label[2])  # true or 1
        where = keys["sources"][0]["where"] = keys["sources"][0].get("where", {}) | {label[1]: good}
        if len(survey(recipe_in(folder, keys)).lengths) < len(found.lengths):  # some have no label
            where[label[1]] = [good, None]
        comments["sources.where"] = "any other value marks a bad answer"
    elif len(found.lengths) > found.rejected.total():
        return found
    else:
        reason = next((reason for reason, _ in found.rejected.most_common()), None)
        problem = (
            found.firsts[reason] if reason else "The data holds no record that is wanted. Check the path."
        )
        raise PacklineError(_as_flags(problem), "No recipe was written.")
    return _fit(keys, comments, folder)


def _fit_length(found: Survey, keys: dict[str, Any], comments: dict[str, str], folder: Path) -> Survey:
    """Survey the data again if the length is too short for some of it, as the model's context may be."""
    if max(found.lengths) <= keys["pack"]["length"]:
        return found
    found = survey(recipe_in(folder, keys))
    if 2 * found.unfit[TOO_LONG] > len(found.lengths) and "overflow" not in keys["pack"]:
        keys["pack"]["overflow"] = "truncate"
        comments["pack.overflow"] = "most records are longer than the model's context, and lose their ends"
        found = survey(recipe_in(folder, keys))
    if found.unfit.total() == len(found.lengths):
        raise PacklineError(
            f"No sampled record has a reply within the model's context of {keys['pack']['length']:,} tokens. "
            "Choose a model with a longer one. If you will extend it, give --set pack.length=TOKENS.",
            "No recipe was written.",
        )
    return found


def _allow_rejects(found: Survey, keys: dict[str, Any], comments: dict[str, str], allowed: float) -> None:
    rejected = found.rejected + found.unfit
    share = rejected.total() / (found.rejected.total() + len(found.lengths))
    if share > allowed:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejected.most_common(3))
        keys["max_rejected"] = min(math.ceil(share * 120), 100) / 100  # a fifth more, in whole percents
        comments["max_rejected"] = f"a share of the records. The sample had {reasons}"


def _length(found: Survey) -> tuple[int, str]:
    """A power of two or the model's context, and the comment that goes beside it."""
    median, longest = int(np.median(found.lengths)), max(found.lengths)
    # The longest fits too, unless it is far from the rest.
    needed = min(longest, 2 * int(np.quantile(found.lengths, _COVERED, method="higher")))
    length = max(_SHORTEST_ROW, 1 << (needed - 1).bit_length())
    sampled = f"{len(found.lengths):,} sampled: median {median:,}, longest {longest:,}"
    context = found.model.context
    longest_row = min(context or MAX_LENGTH, _TEXT_ROW if found.kinds == {Kind.TEXT} else MAX_LENGTH)
    if found.kinds == {Kind.TEXT} and length > longest_row:
        note = "; a longer text goes on in the next"
    else:
        note = f". The model's context is {context:,}" if context else ". Keep it within the model's context"
    return min(length, longest_row), f"tokens in a row{note}. {sampled}"


def _name_of(data: str) -> str:
    names = [
        plain_name(part).partition(".")[0]
        for part in os.path.abspath(data).split("/")
        if not re.search(r"[*?[{]", part)
    ]
    return re.sub(r"\W+", "-", names[-1] if names else "").strip("-")[:80] or "data"


def _from(folder: Path, location: str) -> str:
    """The location as a recipe in `folder` must give it."""
    is_fixed = "://" in location or location.startswith(("/", "~"))
    return location if is_fixed else os.path.relpath(location, folder)


def _as_flags(message: str) -> str:
    """Errors name a recipe's keys, and there is no recipe yet."""

    def flag(match: re.Match[str]) -> str:
        pairs = re.findall(r'(\w+): ("(?:[^"\\]|\\.)*"|\w+)', match[1])
        columns = ",".join(f"{field}={_unquoted(column)}" for field, column in pairs)
        return f"`--columns {shlex.quote(columns)}`"

    message = re.sub(r"`columns: \{(.*?)\}`( to the source)?", flag, message)
    message = message.replace(
        "a `transform`", "a function, with `--set sources.0.transform=FILE.py:FUNCTION`,"
    )
    message = re.sub(r"`split: (\w+)`( to it| to the source)?", r"`--set sources.0.split=\1`", message)
    return message.replace("`encoding: ", "`--set sources.0.encoding=")


def _unquoted(text: str) -> str:
    return str(json.loads(text)) if text.startswith('"') else text


def _yaml(keys: Mapping[str, Any], comments: Mapping[str, str], section: str = "") -> Iterator[str]:
    """The recipe's lines. PyYAML can't write comments."""
    for key, value in keys.items():
        comment = f" # {one_line(comments[section + key])}" if section + key in comments else ""
        if key == "sources" and not section:
            yield "sources:"
            for source in value:
                lines = _yaml(source, comments, "sources.")
                yield from (f"  {' ' if number else '-'} {line}" for number, line in enumerate(lines))
        elif isinstance(value, dict) and not section:
            if value:
                yield f"{key}:{comment}"
            yield from (f"  {line}" for line in _yaml(value, comments, f"{key}."))
        else:
            yield f"{key}: {_flow(value)}{comment}"


def _flow(value: Any) -> str:
    """A value on one line, quoted only if it needs that."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(each)}" for key, each in value.items()) + "}"
    is_plain = isinstance(value, str) and re.fullmatch(r"(\.{0,2}/|[^\W\d])[\w./-]*", value)
    if is_plain and value.lower() not in ("true", "false", "null"):
        return str(value)
    return printable(json.dumps(value, ensure_ascii=False))  # YAML refuses a raw DEL or C1 character
