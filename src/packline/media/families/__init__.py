"""The families of models whose image tokens packline can count, and how a model's files name its family."""

from collections.abc import Mapping
from typing import Any, get_args

import msgspec

from packline.errors import RecipeError, TransientError
from packline.media.families.base import Config, Configs
from packline.media.families.gemma3 import Gemma3
from packline.media.families.gemma4 import Gemma4
from packline.media.families.qwen import Qwen
from packline.media.families.smolvlm import SmolVlm
from packline.tokenizers.files.folder import ModelFolder

AnyFamily = Qwen | Gemma3 | Gemma4 | SmolVlm
FAMILIES: tuple[type[AnyFamily], ...] = get_args(AnyFamily)

_KNOWN = f"It knows {', '.join(each.title for each in FAMILIES)}."


class NoFamily(Exception):
    """The model's images can't be counted. The message says why. A run without images goes on."""


def family_of(folder: ModelFolder, limits: Mapping[str, Any]) -> AnyFamily:
    """`limits` is the recipe's `images`. Raises `NoFamily`."""
    try:
        family = _configured(folder)
    except (TransientError, RecipeError) as error:
        raise NoFamily(str(error)) from None
    for key in limits.keys() - set(family.limits):
        remedy = f"Use {' or '.join(family.limits)}" if family.limits else "Remove it"
        raise RecipeError(f"images.{key} is no setting of {family.title}'s processor. {remedy}.")
    try:
        return msgspec.convert(msgspec.to_builtins(family) | limits, type(family))
    except msgspec.ValidationError as error:
        raise RecipeError(f"images: {error}.") from None


def _configured(folder: ModelFolder) -> AnyFamily:
    def read(name: str) -> Config:
        return {} if folder.is_bare_file else _without_nulls(folder.read_json(name))

    model, processor = read("config.json"), read("processor_config.json")
    images = _without_nulls(processor.get("image_processor") or read("preprocessor_config.json"))
    configs = Configs(images, processor, read("tokenizer_config.json"))
    named = next(
        (str(each["processor_class"]) for each in (processor, images) if "processor_class" in each), ""
    )
    model_type = str(model.get("model_type", ""))
    if not images:
        lacks = "has no preprocessor_config.json" if "vision_config" in model else "takes no images"
        raise NoFamily(f"{folder.name} {lacks}. Set tokenizer.path to a vision model, with all of its files.")
    family = next(
        (
            each
            for each in FAMILIES
            if (named in each.processors if named else model_type in each.model_types)
        ),
        None,
    )
    if family is None:
        name = " and ".join(filter(None, [model_type, named])) or folder.name
        raise NoFamily(f"packline can't count the image tokens of {name:.100}. {_KNOWN}")
    try:
        if images.get("do_resize") is False:
            raise ValueError("do_resize is false")
        return family.from_configs(configs)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise NoFamily(
            f"packline can't follow the processor's config of {folder.name} ({error!s:.100})."
        ) from None


def _without_nulls(config: Any) -> Config:
    return {key: value for key, value in config.items() if value is not None} if type(config) is dict else {}
