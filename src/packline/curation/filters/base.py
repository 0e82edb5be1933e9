"""The base class of filters."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from packline.model.example import Kind

CHATS = (Kind.CHAT, Kind.PAIR, Kind.PROMPT)
DOCUMENTS = (Kind.TEXT, Kind.SEGMENTS)


class BatchFilter(ABC):
    """A filter that works on Arrow batches. Its verdict on a record never depends on the other records."""

    kinds: Collection[Kind] = tuple(Kind)  # the filter is given only these. Other records pass

    def settings(self, given: Any) -> Any:
        """Check what follows the filter's name in the recipe, and return it as JSON data with its defaults.

        `given` is None if the name stands alone. Raises `ValueError`. Imports nothing slow or optional.
        """
        if given is not None:
            raise ValueError("it has no settings, so give its name alone")
        return None

    def libraries(self, settings: Any) -> str:
        """The releases of the libraries that decide the verdicts. Raises `RecipeError` if one is missing."""
        return ""

    @abstractmethod
    def objections(self, examples: pa.RecordBatch, settings: Any) -> dict[int, str]:
        """Say why each record that fails is left out, by its position in this batch of `EXAMPLES`.

        The sentences go to rejects.jsonl, so they quote none of a record's own text.
        """
