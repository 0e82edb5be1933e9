"""The base class of schemas, and the errors that all of packline's own schemas raise."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from packline.errors import Rejected, Setting
from packline.model.conventions.keys import Record
from packline.model.example import Example
from packline.model.reasons import MEDIA, UNSUPPORTED

A_TRANSFORM = Setting("transform", "a `transform`")


class Schema(ABC):
    """A way to read records. A source chooses one with `schema:`."""

    # The keys of a record that `read` uses. packline checks the others. None means that all of them are used.
    fields: Collection[str] | None = None

    @abstractmethod
    def read(self, record: Record) -> Example:
        """Turn a record into an example. Raises `Rejected` for a record that can't be used."""


def media(what: str) -> Rejected:
    return Rejected(MEDIA, f"The record has {what}. packline reads only text and images. Remove it.")


def unsupported(what: str) -> Rejected:
    return Rejected(
        UNSUPPORTED,
        f"The record has {what}, which packline can't use. Remove it, or put it in a message's text.",
    )
