"""Gemma 4. Every image is scaled, up or down, to fill a budget of tokens."""

import math
from typing import Any, Self

from packline.media.families.base import Configs, Expansion, Family

_BUDGETS = (70, 140, 280, 560, 1120)


class Gemma4(Family, frozen=True, kw_only=True, tag="gemma4"):
    title = "Gemma 4"
    processors = ("Gemma4Processor",)
    model_types = ("gemma4",)
    limits = ("max_soft_tokens",)

    opener: str = "<|image>"
    soft_token: str = "<|image|>"
    closer: str = "<image|>"
    patch_size: int = 16
    pooling_kernel_size: int = 3
    max_soft_tokens: int = 280

    def __post_init__(self) -> None:
        if self.max_soft_tokens not in _BUDGETS:
            raise ValueError(f"max_soft_tokens must be one of: {', '.join(map(str, _BUDGETS))}")

    @classmethod
    def from_configs(cls, configs: Configs) -> Self:
        return cls._of(configs.named_tokens, configs.images)

    @property
    def processor_settings(self) -> dict[str, Any]:
        return {"max_soft_tokens": self.max_soft_tokens}

    def expand(self, width: int, height: int) -> Expansion:
        square = self.patch_size * self.pooling_kernel_size
        scale = math.sqrt(self.max_soft_tokens * square**2 / (width * height))
        count = math.prod(math.floor(scale * side / square) for side in (width, height))
        one_line = min(max(width, height) // min(width, height), self.max_soft_tokens)  # for a thin image
        return Expansion(self.opener + self.soft_token + self.closer, count or one_line)
