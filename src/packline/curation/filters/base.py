"""The base classes of filters."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa

from packline.model.example import Example, Kind
from packline.model.example_batch import examples_of

CHATS = (Kind.CHAT, Kind.PAIR, Kind.PROMPT)
DOCUMENTS = (Kind.TEXT, Kind.SEGMENTS)

_MOST_EXAMPLES = 1024  # that `Filter.keep` gets at once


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


class Filter(BatchFilter):
    """A way to choose among records. A recipe names it under `curate.filters`."""

    @abstractmethod
    def keep(self, examples: list[Example], settings: Any) -> Iterable[bool]:
        """For each example, whether it stays. `settings` is what the method of that name returned."""

    def objections(self, examples: pa.RecordBatch, settings: Any) -> dict[int, str]:
        verdicts: list[bool] = []
        for start in range(0, len(examples), _MOST_EXAMPLES):
            verdicts += self.keep(list(examples_of(examples.slice(start, _MOST_EXAMPLES))), settings)
        return {n: "The filter gave False for it." for n, stays in enumerate(verdicts) if not stays}


def checked_verdicts(result: Any, count: int) -> list[bool]:
    """Check what a user's filter returned for `count` examples. Scores would all pass as true."""
    result = result.tolist() if hasattr(result, "tolist") else result  # NumPy, pandas or torch
    if isinstance(result, str | dict) or not isinstance(result, Iterable):
        raise TypeError(f"it gave a {type(result).__name__}, not a list with True or False for each example")
    verdicts = [each.tolist() if hasattr(each, "tolist") else each for each in result]
    if wrong := [each for each in verdicts if not (isinstance(each, int) and each in (0, 1))]:
        raise TypeError(f"it gave a {type(wrong[0]).__name__} for an example, not True or False")
    if len(verdicts) != count:
        raise TypeError(f"it gave {len(verdicts):,} verdicts for {count:,} examples")
    return list(map(bool, verdicts))
