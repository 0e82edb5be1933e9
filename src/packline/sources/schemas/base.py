"""The base class of schemas."""

from abc import ABC, abstractmethod

from packline.errors import Rejected, Setting
from packline.model.example import Example
from packline.model.keys import Record, keys_of
from packline.model.reasons import NO_SCHEMA

A_TRANSFORM = Setting("transform", "a `transform`")


class Schema(ABC):
    """A way to read records. A source chooses one with `schema:`."""

    @abstractmethod
    def read(self, record: Record) -> Example:
        """Turn a record into an example. Raises `Rejected` for a record that can't be used."""


def missing(wanted: str, record: Record) -> Rejected:
    return Rejected(NO_SCHEMA, f"Expected {wanted}, but the record has {keys_of(record)}.")
