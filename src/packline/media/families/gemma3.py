"""Gemma 3. Every image has the same number of tokens. Its processor crops only if a call asks for that."""

from typing import Self

from packline.media.families.base import Configs, Expansion, Family


class Gemma3(Family, frozen=True, kw_only=True, tag="gemma3"):
    title = "Gemma 3"
    processors = ("Gemma3Processor",)
    model_types = ("gemma3",)

    opener: str = "<start_of_image>"
    soft_token: str = "<image_soft_token>"
    closer: str = "<end_of_image>"
    image_seq_length: int = 256

    @classmethod
    def from_configs(cls, configs: Configs) -> Self:
        return cls._of(configs.named_tokens, configs.processor)

    @property
    def placeholder(self) -> str:
        return self.opener

    def expand(self, width: int, height: int) -> Expansion:
        return Expansion(f"\n\n{self.opener}{self.soft_token}{self.closer}\n\n", self.image_seq_length)
