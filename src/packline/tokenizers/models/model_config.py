"""What packline needs to know of the model that a tokenizer belongs to."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from packline.tokenizers.files.folder import ModelFolder
from packline.tokenizers.models.architectures import text_part, why_samples_mix

_CONTEXT_KEYS = ["max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "context_length"]
_LONGEST_CONTEXT = 1 << 30  # transformers saves 10**30 for a tokenizer with no limit


class ModelFacts(Struct, frozen=True):
    """Facts from a model's config. For a tokenizer file with no config, only `name` is known."""

    name: str = ""  # the model's hub name, or the last part of a local path
    revision: str | None = None  # the hub's commit
    context: int | None = None  # the context length: the most tokens that a sample may have
    why_samples_mix: str = ""  # why packing is not safe for this model, or empty if no reason is known
    window: int | None = None  # the size of the sliding window, if any layer has one
    takes_images: bool = False
    has_mrope: bool = False  # whether an image's tokens have positions in several planes, as in Qwen-VL
    why_image_samples_mix: str = ""  # as `why_samples_mix`, for an output that has images

    @property
    def with_images(self) -> "ModelFacts":
        return structs.replace(self, why_samples_mix=self.why_image_samples_mix)


def model_in(folder: ModelFolder) -> ModelFacts:
    if folder.is_bare_file:
        return ModelFacts(folder.name)
    config = folder.read_json("config.json")
    context = _context(text_part(config)) or _length(
        folder.read_json("tokenizer_config.json").get("model_max_length")
    )
    return ModelFacts(
        folder.name,
        folder.commit,
        context,
        why_samples_mix(config),
        _window(text_part(config)),
        takes_images="vision_config" in config,
        has_mrope="mrope_section" in _rope(text_part(config)),
        why_image_samples_mix=why_samples_mix(config, has_images=True),
    )


def _window(config: Mapping[str, Any]) -> int | None:
    is_used = config.get("use_sliding_window") is not False
    is_used &= "sliding_attention" in str(config.get("layer_types") or "sliding_attention")
    return _length(config.get("sliding_window")) if is_used else None


def _rope(config: Mapping[str, Any]) -> Mapping[str, Any]:
    rope = config.get("rope_parameters") or config.get("rope_scaling")
    return rope if isinstance(rope, dict) else {}


def _context(config: Mapping[str, Any]) -> int | None:
    context = next(filter(None, (_length(config.get(key)) for key in _CONTEXT_KEYS)), None)
    rope = _rope(config)
    if context and "yarn" in (rope.get("rope_type"), rope.get("type")):
        # People who turn on YaRN scaling often leave max_position_embeddings unchanged.
        original, factor = _length(rope.get("original_max_position_embeddings")), rope.get("factor")
        if original and isinstance(factor, int | float):
            return max(context, _length(original * factor) or 0)
    return context


def _length(value: Any) -> int | None:
    return int(value) if isinstance(value, int | float) and 2 <= value < _LONGEST_CONTEXT else None
