"""The recipe's keys, types and defaults. docs/recipe.md describes them for users."""

import json
import os
import re
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from packline.errors import Problem
from packline.formats import FORMATS
from packline.media.headers import MAX_PIXELS
from packline.model.example import SplitTurns, Task, TrainOn
from packline.packing.overflow import Overflow
from packline.packing.strategies import Strategy
from packline.recipe.airflow import AirflowSettings
from packline.recipe.base import Day, Location, Section, Size, Text, Writable, name_in
from packline.recipe.curate import MAX_SPLITS, CurateSettings, MixSettings, check_mix, split_names
from packline.recipe.loading import apply_overrides, read_yaml
from packline.recipe.problems import explained, one_of
from packline.recipe.source import NOT_STORED, Source
from packline.storage import Place, place_of
from packline.store.compression import Compression
from packline.tokenizers import PRESETS
from packline.trainers import TRAINERS, format_for, trainer_in_format
from packline.trainers.base import Trainer
from packline.trainers.pairings import why_unfit

MAX_LENGTH = 1 << 23
_IN_ORIGINS = ("row", "input", "line", "tokens", "content", "packline_source")


def _master(master: str) -> str:
    if not re.match(r"local\b|yarn$|(spark|k8s|sc)://", master):
        raise ValueError("expected local[N], spark://HOST:PORT, sc://HOST:PORT, yarn or k8s://URL")
    if master.startswith("sc:") and not re.fullmatch(
        r"sc://([\w.-]+|\[[\w:]+\])(:\d{1,5})?(/(;\w+=[^;]*)*)?", master
    ):
        raise ValueError(
            "expected sc://HOST:PORT, or with parameters sc://HOST:PORT/;token=TOKEN;use_ssl=true"
        )
    return master


def _specials(specials: Any) -> Any:
    ids = list(specials.values()) if isinstance(specials, dict) else []
    if not (
        isinstance(specials, list | dict)
        and all(isinstance(text, str) and text for text in specials)
        and all(type(each) is int and 0 <= each < 1 << 24 for each in ids)
    ):
        raise ValueError(
            'expected a list such as ["<|end|>"], or tokens with their ids, as in {"<|end|>": 100257}'
        )
    if len(set(specials)) < len(specials) or len(set(ids)) < len(ids):
        raise ValueError("a token or an id is listed twice. Keep one")
    return specials


def _revision(revision: str) -> str:
    if not re.fullmatch(r"\w[\w./+@-]{0,199}", revision) or ".." in revision:
        raise ValueError("expected the name of a commit, a branch or a tag")
    return revision


def _variables(variables: dict[str, Any]) -> dict[str, Any]:
    for name in ("messages", "tools", "add_generation_prompt"):
        if name in variables:
            raise ValueError(f"{name} comes from each record, so it can't be set here")
    try:
        return dict(json.loads(json.dumps(variables, allow_nan=False, ensure_ascii=False).encode()))
    except (TypeError, ValueError):
        raise ValueError(
            "expected only text, numbers, true, false, null, lists and keys with values"
        ) from None


def _keep(names: list[str]) -> list[str]:
    if taken := [name for name in names if name in _IN_ORIGINS]:
        raise ValueError(
            f"the origins have a column named {taken[0]} already. Rename your field in a transform"
        )
    return names


def _missing(*key: str) -> ValidationError:
    """An error that is reported like any other missing key."""
    return ValidationError.from_exception_data("recipe", [{"type": "missing", "loc": key, "input": None}])


def _task_of(earlier: ValidationInfo) -> Task:
    return earlier.data.get("task") or "sft"


def _trainer_of(earlier: ValidationInfo) -> Trainer | None:
    output = earlier.data.get("output")
    return output and trainer_in_format(output.trainer, output.format, _task_of(earlier))


class TokenizerSettings(Section):
    path: Location
    revision: Annotated[str, AfterValidator(_revision)] | None = None
    preset: Annotated[str, name_in(PRESETS)] | None = None
    pattern: Text | None = None
    specials: Annotated[Any, AfterValidator(_specials)] = None
    bos_token: Text | None = None
    eos_token: Text | None = None
    pad_token: Text | None = None
    fast: bool = True

    @model_validator(mode="after")
    def _describes_a_rank_file_once(self) -> Self:
        if self.preset and (self.pattern or self.specials):
            raise ValueError("a preset has its own pattern and specials. Give the preset, or those two")
        if self.specials and not self.pattern:
            raise ValueError("specials go with a rank file's pattern. Add tokenizer.pattern")
        return self


class ChatSettings(Section):
    template: Location | None = None
    train_on: TrainOn = "assistant"
    split_turns: SplitTurns = "auto"
    variables: Annotated[dict[str, Any], AfterValidator(_variables)] = {}
    date: Day = "2025-01-01"
    stops: list[Text] = []


class ImageSettings(Section):
    """The limits of the model's processor, under its own names. Each family of models has some of them."""

    min_pixels: int | None = Field(default=None, ge=1, le=MAX_PIXELS)
    max_pixels: int | None = Field(default=None, ge=1, le=MAX_PIXELS)
    max_soft_tokens: int | None = None
    longest_edge: int | None = Field(default=None, ge=1, le=4096)
    do_image_splitting: bool | None = None

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class PackSettings(Section):
    length: int | None = Field(default=None, ge=2, le=MAX_LENGTH)  # `Recipe` checks whether it is required
    strategy: Strategy = "best_fit"
    overflow: Overflow | None = None
    seed: int = Field(default=0, ge=-(1 << 63), lt=1 << 64)
    shuffle: bool | None = None
    multiple: int = Field(default=1, ge=1, le=MAX_LENGTH)
    mix: MixSettings | None = None

    @property
    def has_strategy(self) -> bool:
        """Whether the recipe sets a strategy. If not, a run may choose one that suits the model."""
        return "strategy" in self.model_fields_set

    @field_serializer("strategy")
    def _only_if_given(self, strategy: Strategy) -> Strategy | None:
        """Dump the strategy only if it was set, so that a reloaded recipe doesn't seem to set the default."""
        return strategy if self.has_strategy else None


class OutputSettings(Section):
    path: Writable
    replaces: Text | None = None
    trainer: Annotated[str, name_in(TRAINERS)] = "generic"
    format: Annotated[str, name_in(FORMATS)] | None = None
    compression: Text | None = None
    max_shard_size: Size = 500_000_000
    embedding_shards: int | None = Field(default=None, ge=1, le=1 << 16)
    keep: Annotated[list[Text], AfterValidator(_keep)] = Field(default=[], max_length=256)

    @property
    def kept(self) -> list[str]:
        """The fields in `keep`, without the id, which is always kept."""
        return [name for name in dict.fromkeys(self.keep) if name != "id"]

    @model_validator(mode="after")
    def _suits_the_format(self) -> Self:
        name = format_for(self.trainer, self.format)
        if name not in FORMATS:
            raise ValueError(
                f"the {self.trainer} trainer writes {name} files. Install the plugin for that format"
            )
        if self.compression and self.compression not in FORMATS[name].compressions:
            offered = {each: list(known.compressions) for each, known in FORMATS.built_in.items()}
            if not (fitting := [each for each in offered if self.compression in offered[each]]):
                raise ValueError(f"compression: {one_of(self.compression, sorted(chain(*offered.values())))}")
            raise ValueError(
                f"packline does not write {name} files with {self.compression}. Remove compression, "
                f"or set format to {' or '.join(fitting)}"
            )
        return self


class EngineSettings(Section):
    kind: Literal["local", "spark"] | None = None
    workers: int | None = Field(default=None, ge=1, le=4096)
    # These may hold passwords, so they are never printed or stored. Spark Connect's token follows a `;`.
    master: Annotated[str, AfterValidator(_master)] | None = Field(default=None, repr=False)
    conf: dict[str, str | int | float | bool] = Field(default={}, repr=False, exclude=True)

    @field_serializer("master")
    def _address_alone(self, master: str | None) -> str | None:
        return master and master.partition(";")[0]

    @model_validator(mode="before")
    @classmethod
    def _a_master_means_spark(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("master") and not values.get("kind"):
            return values | {"kind": "spark"}
        return values


class ShardSettings(Section):
    source_size: Size = 16_000_000
    group_tokens: int = Field(default=16_000_000, ge=1, le=1 << 30)
    compression: Compression = "auto"


class Recipe(Section):
    """What to read, how to tokenize and pack it, and where to write it.

    Load one with `Recipe.load(path)`, or give the YAML's keys as arguments. A mistake raises `RecipeError`.
    """

    name: Annotated[str, Field(pattern=r"^\w[\w .-]{0,199}$")]
    sources: list[Source] = Field(min_length=1)
    chat: ChatSettings = Field(default_factory=ChatSettings)
    images: ImageSettings = Field(default_factory=ImageSettings)
    curate: CurateSettings = Field(default_factory=CurateSettings, validate_default=True)
    task: Task | None = None
    output: OutputSettings  # before `tokenizer` and `pack`, whose validators see only the fields above them
    tokenizer: TokenizerSettings | None = Field(default=None, validate_default=True)
    pack: PackSettings = Field(default_factory=PackSettings, validate_default=True)
    max_rejected: float = Field(0.01, ge=0, le=1)
    store: Writable = ".packline"
    engine: EngineSettings = Field(default_factory=EngineSettings)
    shards: ShardSettings = Field(default_factory=ShardSettings)
    airflow: AirflowSettings = Field(default_factory=AirflowSettings)

    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _file: str = ""

    @field_validator("curate")
    @classmethod
    def _has_few_splits(cls, curate: CurateSettings, earlier: ValidationInfo) -> CurateSettings:
        if len(split_names(curate, earlier.data.get("sources", []))) > MAX_SPLITS:
            raise ValueError(f"with those of the sources, there are over {MAX_SPLITS} splits. Join some")
        return curate

    @field_validator("output")
    @classmethod
    def _suits_the_task(cls, output: OutputSettings, earlier: ValidationInfo) -> OutputSettings:
        task = _task_of(earlier)
        if problem := why_unfit(output.trainer, output.format, task):
            raise ValueError(problem)
        if not trainer_in_format(output.trainer, output.format, task).tokenized:
            if output.embedding_shards:
                raise ValueError("untokenized records have no ids to count. Remove embedding_shards")
            chat = earlier.data.get("chat")
            if output.trainer == "verl" and chat and chat.template == "none":
                raise ValueError("verl renders every prompt with a chat template. Remove chat.template: none")
        return output

    @field_validator("tokenizer")
    @classmethod
    def _is_there_if_needed(cls, given: TokenizerSettings | None, earlier: ValidationInfo) -> Any:
        if given is None and (trainer := _trainer_of(earlier)) and trainer.tokenized:
            raise _missing()
        return given

    @field_validator("pack")
    @classmethod
    def _suits_the_sources(cls, pack: PackSettings, earlier: ValidationInfo) -> PackSettings:
        if pack.mix and "sources" in earlier.data:
            check_mix(pack.mix, earlier.data["sources"])
        return pack

    @field_validator("pack")
    @classmethod
    def _suits_the_trainer(cls, pack: PackSettings, earlier: ValidationInfo) -> PackSettings:
        output, trainer = earlier.data.get("output"), _trainer_of(earlier)
        task = _task_of(earlier)
        if output and (problem := why_unfit(output.trainer, output.format, task, pack.multiple)):
            raise ValueError(problem)
        if trainer is None or trainer.whole_documents:  # without a trainer, the output's error says enough
            return pack
        if not trainer.tokenized:
            if pack.length and earlier.data.get("tokenizer", True) is None:
                raise ValueError("length counts tokens, so it needs a tokenizer. Add one, or remove length")
            if pack.overflow not in (None, "reject", "error"):
                raise ValueError(
                    "an untokenized record is kept whole or not at all. Set overflow to reject or error"
                )
            return pack
        if pack.length is None:
            raise _missing("length")
        if pack.length % pack.multiple or pack.length - trainer.spare_slots < pack.multiple:
            raise ValueError(
                f"length must be a multiple of {pack.multiple:,}, with room for a sample. Change it"
            )
        if trainer.packs and pack.strategy == "best_fit" and pack.shuffle is False:
            raise ValueError("best_fit always shuffles. To keep the input's order, set strategy: in_order")
        return pack

    def __init__(self, /, **keys: Any) -> None:
        with explained(Recipe):
            super().__init__(**keys)

    # Without this, pydantic would call `__init__` from `load` too, and errors would lose their line numbers.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def load(cls, path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> "Recipe":
        """Read a YAML file. `overrides` replaces keys, as in `{"pack.length": 4096}`."""
        keys, lines = read_yaml(Path(path))
        changed = apply_overrides(cls, keys, overrides or {})

        def place(key: tuple[str | int, ...]) -> Problem:
            if any(key[: len(each)] == each or each[: len(key)] == key for each in changed):
                return Problem("as overridden, ", file=str(path))
            known = next((key[:n] for n in range(len(key), 0, -1) if key[:n] in lines), None)
            return Problem("", file=str(path), line=lines[known] if known else 0)

        with explained(cls, place):
            recipe = cls.model_validate(keys)
        recipe._folder, recipe._file = Path(os.path.abspath(path)).parent, os.path.abspath(path)
        return recipe


class _EngineAlone(Section):
    engine: EngineSettings = Field(default_factory=EngineSettings)


def read_engine(path: str | None, overrides: Mapping[str, Any]) -> EngineSettings:
    """Read only the `engine` section, so that edits to the rest of the file can't affect a started run."""
    keys = {"engine": read_yaml(Path(path))[0].get("engine") if path else None}
    apply_overrides(
        Recipe, keys, {key: value for key, value in overrides.items() if key.startswith("engine")}
    )
    with explained(_EngineAlone, lambda _: Problem("", file=path or "")):
        return _EngineAlone.model_validate(keys).engine


def without_secrets(recipe: Recipe, *, only_given: bool = False) -> dict[str, Any]:
    """Dump the recipe without tables, and without what may hold a password: queries and Spark's settings."""
    keys = recipe.model_dump(by_alias=True, exclude_unset=only_given)
    for source in keys["sources"]:
        source |= {"sql": NOT_STORED, "args": None} if source.get("sql") else {}
        source |= {"data": NOT_STORED} if source.get("data") is not None else {}
    return keys


def recipe_in(folder: Path, keys: Mapping[str, Any]) -> Recipe:
    """Make a recipe from these keys, as if it were loaded from a file in `folder`."""
    recipe = Recipe(**keys)
    recipe._folder = folder
    return recipe


def folder_of(recipe: Recipe) -> Path:
    """Where the recipe's relative paths start."""
    return recipe._folder


def file_of(recipe: Recipe) -> str:
    """The path of the recipe's file, or an empty string if it was not loaded from a file."""
    return recipe._file


def path_in(recipe: Recipe, path: str) -> Path:
    return Path(os.path.abspath(recipe._folder / os.path.expanduser(path)))


def place_in(recipe: Recipe, location: str) -> Place:
    return place_of(location, recipe._folder)
