"""The keys that choose among the records: `curate` and `pack.mix`. See docs/curate.md."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BeforeValidator, Field

from packline.curation.filters import FILTERS
from packline.curation.redaction import KINDS
from packline.errors import RecipeError
from packline.model.reasons import is_reject
from packline.model.splits import TRAIN
from packline.recipe.base import Location, Section, Text, Texts, name_in
from packline.recipe.problems import one_of, sentence
from packline.recipe.source import Encoding, Name, Source, function_name, split_name
from packline.sources.files import ENDINGS
from packline.sources.split_names import HELD_OUT_SPLITS

MAX_SPLITS = 100

_COUNT = re.compile(r"(\d{1,20}(?:\.\d+)?) *([KMBT])")
_MULTIPLES = {"K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}


def _numbers(given: Any, example: str) -> dict[str, float]:
    if not isinstance(given, dict):
        raise ValueError(f"expected names with their shares, as in {example}")
    for name, value in given.items():
        if type(value) not in (int, float) or not 0 <= value < 1e30:
            raise ValueError(
                f"expected a number of 0 or more for {name}, as in {example}, found {value!r:.40}"
            )
    return {str(name): float(value) for name, value in given.items()}


def _splits(given: Any) -> dict[str, float]:
    shares = {split_name(name): share for name, share in _numbers(given, "{validation: 0.02}").items()}
    total = math.fsum(shares.values())
    if total - shares.get(TRAIN, 0) >= 1:
        raise ValueError(f"the shares add up to {total:g}, and leave nothing to train on. Write 2% as 0.02")
    if TRAIN in shares and not math.isclose(total, 1):
        raise ValueError(f"the shares add up to {total:g}, not 1. Leave out train, which takes the rest")
    return shares


def _weights(given: Any) -> dict[str, float]:
    weights = _numbers(given, "{tickets: 0.7, web: 0.3}")
    if not any(weights.values()):
        raise ValueError("give at least one source a weight above 0")
    return weights


def _count(count: Any) -> Any:
    """Convert a count such as 2e9 or 2B to an integer."""
    if type(count) is str and (found := _COUNT.fullmatch(count.strip().upper())):
        return round(float(found[1]) * _MULTIPLES[found[2]])
    return int(count) if type(count) is float and count.is_integer() else count


def named_filters(entries: list[Any]) -> list[tuple[str, Any]]:
    """Each filter's name, with what follows the name in the recipe."""
    return [pair for each in entries for pair in (each.items() if type(each) is dict else [(each, None)])]


def _filters(given: Any) -> list[Any]:
    entries = given if type(given) is list else [given]
    for name, settings in named_filters(entries):
        if type(name) is not str:
            raise ValueError(f"expected a list such as [repetition, {{language: [en]}}], found {name!r:.40}")
        if ":" in name and settings is not None:
            raise ValueError(f"the function {name:.80} takes no settings. Give its name alone")
        if ":" in name:
            function_name(name)
        elif name not in FILTERS:
            raise ValueError(
                f"{sentence(one_of(name, FILTERS))} If a plugin provides this filter, install the plugin. "
                "Write a function of your own as module:function"
            )
        elif not is_reject(name):
            raise ValueError(f"{name} can't name a filter, since packline gives that reason itself")
        else:
            try:
                msgspec.json.encode(FILTERS[name].settings(settings))
            except (ValueError, TypeError) as error:
                raise ValueError(f"{name}: {error}") from None
    return entries


def _kinds_to_redact(given: Any) -> list[str]:
    kinds = KINDS if given in ("all", ["all"]) else given if type(given) is list else [given]
    for kind in kinds:
        if kind not in KINDS:
            raise ValueError(one_of(str(kind), [*KINDS, "all"]))
    return [kind for kind in KINDS if kind in kinds]


class Evaluation(Section):
    path: Location
    match: Texts = []
    letters: int = Field(default=50, ge=20, le=500)
    format: Annotated[str, name_in(ENDINGS)] | None = None
    records: Name | None = None
    config: Name | None = None
    encoding: Encoding | None = None


class CurateSettings(Section):
    filters: Annotated[list[Any], BeforeValidator(_filters)] = []
    redact: Annotated[list[str], BeforeValidator(_kinds_to_redact)] = []
    dedup: Literal["exact", "near"] | None = None
    threshold: float = Field(default=0.8, ge=0.5, le=1)
    decontaminate: list[Evaluation] = []
    splits: Annotated[dict[str, float], BeforeValidator(_splits)] = {}
    split_by: Text | None = None
    seed: int = Field(default=0, ge=0, lt=1 << 64)

    @property
    def held_out(self) -> dict[str, float]:
        return {name: share for name, share in sorted(self.splits.items()) if share and name != TRAIN}


class MixSettings(Section):
    weights: Annotated[dict[str, float], BeforeValidator(_weights)]
    tokens: Annotated[int, Field(ge=1, le=1 << 60), BeforeValidator(_count)] | None = None


def check_mix(mix: MixSettings, sources: Sequence[Source]) -> None:
    """Check that the weights name exactly the training sources, and that none of those has a `repeat`."""
    trained = {n: source for n, source in enumerate(sources) if source.split in (None, TRAIN)}
    names = dict.fromkeys(source.name for source in trained.values() if source.name)
    for number, source in trained.items():
        if source.repeat != 1:
            raise ValueError(f"mix can't be combined with sources[{number}].repeat. Keep one")
        if not source.name:
            raise ValueError(f"mix.weights goes by name, and sources[{number}] has none. Give it a name")
    for name in mix.weights:
        if name not in names and any(source.name == name for source in sources):
            raise ValueError(f"mix.weights has {name}, which is held out. Only the training split is mixed")
        if name not in names:
            raise ValueError(f"in mix.weights, {one_of(name, names)}")
    if missing := [name for name in names if name not in mix.weights]:
        raise ValueError(f"mix.weights lacks {missing[0]}. Give it a share, or 0 to leave it out")


def split_names(settings: CurateSettings, sources: Sequence[Source]) -> list[str]:
    """The splits that the recipe names."""
    return [TRAIN, *sorted({*settings.held_out, *(source.split or TRAIN for source in sources)} - {TRAIN})]


def possible_splits(
    settings: CurateSettings, sources: Sequence[Source], of_files: Iterable[str | None]
) -> list[str]:
    """The recipe's splits, then any that the files or a `split` column may add, in order of split number."""
    names = list(dict.fromkeys([*split_names(settings, sources), *HELD_OUT_SPLITS, *filter(None, of_files)]))
    if len(names) > MAX_SPLITS + len(HELD_OUT_SPLITS):
        raise RecipeError(f"With those of the sources, there are over {MAX_SPLITS} splits. Read fewer.")
    return names


def unused_sources(mix: MixSettings | None, sources: Sequence[Source]) -> list[int]:
    """The indices of the sources with a weight or a `repeat` of 0."""
    amounts = [mix.weights.get(source.name or "") if mix else source.repeat for source in sources]
    return [number for number, amount in enumerate(amounts) if amount == 0]
