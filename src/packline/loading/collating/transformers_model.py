"""Inspect and check the model and the processor that are given to `Collator`."""

import os
from importlib import import_module
from typing import Any

from packline.errors import ArgumentError
from packline.tokenizers.models.architectures import why_samples_mix


def why_model_mixes_samples(model: Any, has_images: bool) -> str:
    """Like `why_samples_mix`, but for a loaded model or a model's name. TRL's trainers accept either."""
    transformers = import_module("transformers")
    if isinstance(model, str | os.PathLike):
        config, _ = transformers.PretrainedConfig.get_config_dict(os.fspath(model))
        has_own_code = "auto_map" in config
    else:
        # The model may be inside a wrapper.
        parts = list(model.modules()) if hasattr(model, "modules") else []
        configs = (each.config for each in parts if isinstance(each, transformers.PreTrainedModel))
        if (found := next(configs, None)) is None:
            raise ArgumentError(f"model is a {type(model).__name__}. Give a transformers model, or its name.")
        config = found.to_dict()
        has_own_code = any(type(each).__module__.startswith("transformers_modules") for each in parts)
    if has_own_code or not config.get("model_type"):
        return "the model is not one of transformers' own, and may ignore the boundaries of packed samples"
    release = tuple(map(int, transformers.__version__.split(".")[:2]))
    return why_samples_mix(config, release, has_images=has_images)


def check_processor(processor: Any, vocab_size: int) -> None:
    """Raise `ArgumentError` unless the processor's vocabulary is large enough for the output.

    `processor` may be a plain tokenizer, which is what `AutoProcessor` returns for a text-only model.
    """
    tokenizer = getattr(processor, "tokenizer", processor)
    if not hasattr(tokenizer, "get_vocab"):
        raise ArgumentError(
            f"processor is a {type(processor).__name__}. Give a transformers processor or tokenizer, or none."
        )
    if (size := 1 + max(tokenizer.get_vocab().values())) < vocab_size:
        raise ArgumentError(
            f"The processor has {size:,} tokens, but the output was made with {vocab_size:,}. Give the "
            "processor of the model that the recipe's tokenizer.path names."
        )


def media_ids(processor: Any) -> list[int]:
    """The tokens that stand for an image, a video or a sound."""
    ids = (getattr(processor, f"{kind}_token_id", None) for kind in ("image", "video", "audio"))
    return [each for each in ids if isinstance(each, int)]
