"""The files and splits of a whole data set on the Hugging Face hub, as its card lists them."""

import logging
import re
from collections import defaultdict
from typing import Any

import yaml

from packline.errors import NoFiles, Problem, RecipeError, of_source
from packline.model.splits import TRAIN
from packline.sources.finding.listing import list_files
from packline.sources.split_names import split_of_value, splits_in, splits_of_files
from packline.storage import Place
from packline.storage.remote.hub import HubPlace

log = logging.getLogger("packline")

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---[ \t]*(\r?\n|\Z)", re.DOTALL)
_MOST_LISTED = 40
_BY_NAME = ""  # stands for the split of files whose names must tell
_UNNAMED = "the files that are named for no split"
_SHARD = re.compile(r"data/([^/]+)-\d{5}-of-\d{5}[^/]*")  # as `datasets` uploads them

Patterns = dict[str, list[str]]  # each split's globs, from the repository's root


def is_whole_dataset(place: Place, config: str | None = None) -> bool:
    """Whether `place` names a data set with no path in it. Only such a place may have a `config`."""
    is_whole = isinstance(place, HubPlace) and not place.key and place.repository.kind == "dataset"
    if config and not is_whole:
        raise RecipeError(
            "config goes with a whole data set. Give a path like hf://datasets/OWNER/NAME, or no config."
        )
    return is_whole


def training_files(
    root: Place, config: str | None, split: str | None, format: str | None
) -> list[tuple[Place, str | None]]:
    """A source's files, each with its split, or with None if it is for training.

    `split` picks one of the data set's splits. If the data set has only one, `split` renames it.
    """
    patterns = _patterns(root, config, format)
    held_out = {name: split_of_value(name) for name in patterns}
    chosen = _picked(root, patterns, split) if split else _by_default(root, patterns)
    files = {
        file: split or held_out[name] for name in chosen for file in _files(root, patterns[name], format)
    }
    # A card's glob for training may cover the test files too.
    if split == TRAIN and len(patterns) > 1:
        unwanted = {
            file for name in patterns if held_out[name] for file in _files(root, patterns[name], format)
        }
        return [(file, split) for file in files if file not in unwanted]
    return list(files.items())


def _picked(root: Place, patterns: Patterns, split: str) -> list[str]:
    if split in patterns and split != TRAIN and not split_of_value(split):  # as train_sft is
        raise _which_split(
            root, patterns, f"can't be read with `split: {split}`, which would keep it out of training"
        )
    if split in patterns or len(patterns) == 1:
        return [split] if split in patterns else list(patterns)
    chosen = (
        _for_training(patterns)
        if split == TRAIN
        else [name for name in patterns if split_of_value(name) == split]
    )
    if not chosen or (split == TRAIN and chosen[1:]):
        raise _which_split(root, patterns, f"has no split named {split}")
    return chosen


def _by_default(root: Place, patterns: Patterns) -> list[str]:
    """The training split first, so that a file that is also in a held-out split ends up there."""
    trained, held_out = _for_training(patterns), list(filter(split_of_value, patterns))
    others = [name for name in patterns if name not in trained + held_out]
    if trained[1:] or (others and not trained):
        raise _which_split(root, patterns, "does not make clear which split is for training")
    if others:
        log.warning(f"These splits of {root} are not read: {', '.join(others)}. To read one, give its files.")
    return trained + held_out


def _for_training(patterns: Patterns) -> list[str]:
    """A split must say that it is for training, since benchmarks have names such as testmini and devtest."""
    return [TRAIN] if TRAIN in patterns else [name for name in patterns if splits_in(name) == [TRAIN]]


def evaluation_files(root: Place, config: str | None, format: str | None) -> list[Place]:
    """The files of the splits that are not for training. Some benchmarks have only a `train`."""
    patterns = _patterns(root, config, format)
    names = [name for name in patterns if splits_in(name) != [TRAIN] and name != _UNNAMED] or list(patterns)
    return [file for name in names for file in _files(root, patterns[name], format)]


def _files(root: Place, patterns: list[str], format: str | None) -> list[Place]:
    try:
        return sorted(
            {file for each in patterns for file, _ in list_files(str(root / each), ".", format=format)}
        )
    except NoFiles as error:  # which would pass for a day without data
        raise RecipeError(f"the card of {root} lists files that it lacks.", *error.problems) from None


def _patterns(root: Place, config: str | None, format: str | None) -> Patterns:
    configs = _in_card(root) or _as_converted(root) or {"default": {_BY_NAME: [""]}}
    if (config is None and len(configs) > 1) or (config is not None and config not in configs):
        names = list(configs)
        more = f" and {len(names) - _MOST_LISTED:,} more" if names[_MOST_LISTED:] else ""
        listed = ", ".join(names[:_MOST_LISTED]) + more
        problem = f"has no configuration {config!r:.60}. It has" if config else "has several configurations"
        remedy = (
            "Choose one, as with ",
            of_source("config", names[0]),
            ", or give the path of a folder in it.",
        )
        raise RecipeError(Problem(f"{root} {problem}: {listed}.", remedy))
    patterns = configs[config or next(iter(configs))]
    if _BY_NAME not in patterns:
        return patterns
    script = root / f"{root.name.partition('@')[0]}.py"
    if script.state():
        raise RecipeError(
            f"{root} is built by a script, which packline does not run. Give a glob of its data files, or "
            "read the hub's Parquet copy: end the path with @refs/convert/parquet."
        )
    files = _files(root, patterns[_BY_NAME], format)
    names = [str(file).removeprefix(f"{root}/") for file in files]
    return _by_name(names)


def _by_name(names: list[str]) -> Patterns:
    """Group files as `datasets` does. Beside a train.jsonl, an all.jsonl is in no split."""
    if shards := sorted({found[1] for found in map(_SHARD.fullmatch, names) if found}):
        return {split: [f"data/{split}-[0-9]*-of-*"] for split in shards}
    named = {name for name in names if any(TRAIN in splits_in(part) for part in name.split("/"))}
    by_name = defaultdict(list)
    for name, split in zip(names, splits_of_files(names), strict=True):
        by_name[split or (TRAIN if name in named or not named else _UNNAMED)].append(name)
    return by_name


def _in_card(root: Place) -> dict[str, Patterns]:
    card = root / "README.md"
    found = card.state() and _FRONT_MATTER.match(card.read_bytes().decode("utf-8-sig", "replace"))
    try:
        # With this loader every value is text, as a configuration named `no` or `2024` must be.
        keys = yaml.load(found[1], yaml.BaseLoader) if found else None
        # Older cards list only the names of a script's configurations.
        configs = [each for each in (keys or {}).get("configs") or [] if type(each) is dict]
        configs.sort(key=lambda each: each.get("default", "").lower() != "true")  # the first is suggested
        return {each.get("config_name", "default"): _of_config(each) for each in configs}
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, RecursionError):
        raise RecipeError(
            f"{card} does not list its files as the hub asks. Give a glob of the files."
        ) from None


def _of_config(config: dict[str, Any]) -> Patterns:
    files = config.get("data_files") or [""]
    if type(files) is list and all(type(each) is dict for each in files):
        files = {each["split"]: each["path"] for each in files}
    folder = config.get("data_dir", "")
    return {
        split: [
            "/".join(part for part in [*folder.split("/"), *path.split("/")] if part not in ("", "."))
            for path in ([paths] if type(paths) is str else paths)
        ]
        for split, paths in (files if type(files) is dict else {_BY_NAME: files}).items()
    }


def _as_converted(root: Place) -> dict[str, Patterns]:
    """The hub's own Parquet copy of a data set has no card. Its files are CONFIG/SPLIT/0000.parquet."""
    names = [name for name in root.children() or {} if not name.startswith(".")]
    first = min((root / names[0]).children() or [""]) if names else ""
    if not (first and (root / names[0] / first / "0000.parquet").state()):
        return {}
    return {name: {split: [f"{name}/{split}"] for split in (root / name).children() or {}} for name in names}


def _likely_split(name: str) -> str:
    """The split to suggest. A name such as testmini is too unclear to act on, but must not be trained on."""
    is_benchmark = re.search("(?i)^(test|dev|val|eval)|test$", name)
    return split_of_value(name) or ("test" if is_benchmark else TRAIN)


def _which_split(root: Place, patterns: Patterns, problem: str) -> RecipeError:
    sources = [
        f'- {{path: "{root / glob}", split: {_likely_split(name)}}}  # {name}'
        for name, globs in patterns.items()
        for glob in globs
    ]
    return RecipeError(
        f"{root} {problem}. Put the ones that you want in the recipe's sources, or give `packline init` one "
        "of the paths:",
        *sources[:_MOST_LISTED],
    )
