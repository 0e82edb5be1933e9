"""SmolVLM and Idefics3. An image is scaled and cut into tiles, and the whole image follows as one more."""

import math
from typing import Any, Self

from packline.media.families.base import Configs, Expansion, Family

_LONGEST_EDGE = 4096  # the processor's own limit


class SmolVlm(Family, frozen=True, kw_only=True, tag="smolvlm"):
    title = "SmolVLM"
    processors = ("Idefics3Processor", "SmolVLMProcessor")
    model_types = ("idefics3", "smolvlm")
    limits = ("longest_edge", "do_image_splitting")

    opener: str = "<fake_token_around_image>"
    soft_token: str = "<image>"
    closer: str = "<fake_token_around_image>"
    image_seq_len: int = 169
    longest_edge: int = 4 * 364
    tile_edge: int = 364
    do_image_splitting: bool = True

    @classmethod
    def from_configs(cls, configs: Configs) -> Self:
        keys = {"longest_edge": "size", "tile_edge": "max_image_size"}
        edges = {
            name: configs.images[key]["longest_edge"] for name, key in keys.items() if key in configs.images
        }
        return cls._of(configs.images, configs.processor, edges)

    @property
    def processor_settings(self) -> dict[str, Any]:
        return {"size": {"longest_edge": self.longest_edge}, "do_image_splitting": self.do_image_splitting}

    def expand(self, width: int, height: int) -> Expansion:
        columns, rows = self._tiles(width, height) if self.do_image_splitting else (1, 1)
        lines = [
            "".join(f"{self.opener}<row_{row + 1}_col_{n + 1}>{self.soft_token}" for n in range(columns))
            for row in range(rows)
        ]
        tiles = "\n".join(lines) + "\n\n" if columns * rows > 1 else ""
        return Expansion(
            f"{tiles}{self.opener}<global-img>{self.soft_token}{self.closer}", self.image_seq_len
        )

    def _tiles(self, width: int, height: int) -> tuple[int, int]:
        """Scale the image up to three times, as the processor does. Each time rounds in its own way."""
        across, down = _scaled(width, height, self.longest_edge)
        across, down = (across, down + down % 2) if width >= height else (across + across % 2, down)
        width, height = max(1, across), max(1, down)
        if max(width, height) > _LONGEST_EDGE:
            width, height = (max(1, side) for side in _scaled(width, height, _LONGEST_EDGE))
        whole_tiles = math.ceil(max(width, height) / self.tile_edge) * self.tile_edge
        columns, rows = (math.ceil(side / self.tile_edge) for side in _scaled(width, height, whole_tiles))
        return columns, rows


def _scaled(width: int, height: int, longest: int) -> tuple[int, int]:
    aspect = width / height
    return (longest, int(longest / aspect)) if width >= height else (int(longest * aspect), longest)
