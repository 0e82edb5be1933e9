"""What every family of models provides: the tokens that its processor makes of an image of some size."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

from msgspec import Struct, convert

Config = Mapping[str, Any]


class Configs(NamedTuple):
    """A model's settings, without any null."""

    images: Config  # those of its image processor
    processor: Config
    tokenizer: Config

    @property
    def named_tokens(self) -> Config:
        """The image tokens that the tokenizer's config names, under the names that `Family` has."""
        keys = {"opener": "boi_token", "soft_token": "image_token", "closer": "eoi_token"}
        return {name: text for name, key in keys.items() if type(text := self.tokenizer.get(key)) is str}


class Expansion(NamedTuple):
    """The text that takes the place of the template's placeholder.

    Each `soft_token` in the text stands for a run of `run_length` such tokens. The runs are filled in
    after tokenizing, which saves nearly all the work.
    """

    text: str
    run_length: int


class Family(Struct, frozen=True, kw_only=True, tag_field="family"):
    """The fields are named as in transformers' configs, and have the same defaults."""

    title: ClassVar[str]
    processors: ClassVar[tuple[str, ...]]  # the names of transformers' classes
    model_types: ClassVar[tuple[str, ...]]
    limits: ClassVar[tuple[str, ...]] = ()  # the fields that a recipe's `images` may set

    opener: str
    soft_token: str  # the model replaces each with a piece of the image
    closer: str

    @classmethod
    def from_configs(cls, configs: Configs) -> Self:
        raise NotImplementedError

    @classmethod
    def _of(cls, *settings: Config) -> Self:
        return convert({key: value for each in settings for key, value in each.items()}, cls)

    @property
    def tokens(self) -> tuple[str, str, str]:
        return self.opener, self.soft_token, self.closer

    @property
    def placeholder(self) -> str:
        """What the chat template prints for an image."""
        return self.soft_token

    @property
    def processor_settings(self) -> dict[str, Any]:
        """The attributes of transformers' image processor that hold the `limits`."""
        return {}

    def expand(self, width: int, height: int) -> Expansion:
        """Raises `Rejected` if the processor refuses this size."""
        raise NotImplementedError
