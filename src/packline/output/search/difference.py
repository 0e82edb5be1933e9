"""What differs between two versions. `packline diff` prints this, and a run's report shows it."""

from typing import Any, Literal

from msgspec import Struct


class Change(Struct, frozen=True):
    old: Any
    new: Any


class ListedRecord(Struct, frozen=True):
    """A changed record's place in the new version, or in the old version if the record was removed."""

    file: str
    line: int
    split: str
    row: int  # the row's number within its split
    old_split: str | None  # set only if the record moved between splits
    text: str  # a short quote from the prompt and the reply


class RecordChanges(Struct, frozen=True):
    compared_by: Literal["content", "tokens"]  # release 0.1.0 stored no hashes of the content
    unchanged: int
    added: int
    removed: int
    moved: int
    first: dict[str, list[ListedRecord]]  # the first few records under "added", "removed" and "moved"

    @property
    def sentence(self) -> str:
        return (
            f"{self.added:,} added, {self.removed:,} removed, {self.moved:,} moved between splits, "
            f"{self.unchanged:,} unchanged."
        )


class Difference(Struct, frozen=True):
    old: str  # the versions' folders
    new: str
    settings: dict[str, Change]
    counts: dict[str, Change]
    records: RecordChanges | None = None
