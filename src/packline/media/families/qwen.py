"""Qwen2-VL, Qwen2.5-VL, Qwen3-VL and Qwen3.5. An image keeps about its size, and each square is a token."""

import math
from typing import Any, Self

from packline.errors import Rejected
from packline.media.families.base import Configs, Expansion, Family
from packline.model.reasons import BAD_IMAGE

_MOST_ASPECT = 200


class Qwen(Family, frozen=True, kw_only=True, tag="qwen"):
    title = "Qwen"
    processors = ("Qwen2VLProcessor", "Qwen2_5_VLProcessor", "Qwen3VLProcessor")
    model_types = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe")
    limits = ("min_pixels", "max_pixels")

    opener: str = "<|vision_start|>"
    soft_token: str = "<|image_pad|>"
    closer: str = "<|vision_end|>"
    patch_size: int = 14
    merge_size: int = 2
    min_pixels: int = 56 * 56
    max_pixels: int = 28 * 28 * 1280

    def __post_init__(self) -> None:
        if self.min_pixels > self.max_pixels:
            raise ValueError(f"min_pixels, {self.min_pixels:,}, is above max_pixels, {self.max_pixels:,}")

    @classmethod
    def from_configs(cls, configs: Configs) -> Self:
        size = configs.images.get("size", {})
        edges = {"min_pixels": size.get("shortest_edge"), "max_pixels": size.get("longest_edge")}
        return cls._of({name: area for name, area in edges.items() if area}, configs.images)

    @property
    def placeholder(self) -> str:
        return self.opener + self.soft_token + self.closer

    @property
    def processor_settings(self) -> dict[str, Any]:
        return {"size": {"shortest_edge": self.min_pixels, "longest_edge": self.max_pixels}}

    def expand(self, width: int, height: int) -> Expansion:
        if max(width, height) / min(width, height) > _MOST_ASPECT:
            problem = (
                f"An image is {width:,} by {height:,} pixels, and Qwen takes none whose one side is over "
                f"{_MOST_ASPECT} times the other."
            )
            raise Rejected(BAD_IMAGE, problem, "Crop it or pad it.")
        # The order of these operations decides how they round.
        square, sides = self.patch_size * self.merge_size, (width, height)
        squares = [round(side / square) for side in sides]
        if math.prod(squares) * square**2 > self.max_pixels:
            shrinking = math.sqrt(width * height / self.max_pixels)
            squares = [max(1, math.floor(side / shrinking / square)) for side in sides]
        elif math.prod(squares) * square**2 < self.min_pixels:
            growth = math.sqrt(self.min_pixels / (width * height))
            squares = [math.ceil(side * growth / square) for side in sides]
        return Expansion(self.placeholder, math.prod(squares))
