"""What packline needs to know of the model that a tokenizer belongs to."""

from msgspec import Struct


class ModelFacts(Struct, frozen=True):
    name: str = ""
