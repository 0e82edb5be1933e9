"""What differs between two versions. `packline diff` prints this, and a run's report shows it."""

from typing import Any, Literal

from msgspec import Struct


class Change(Struct, frozen=True):
    old: Any
    new: Any


class ListedRecord(Struct, frozen=True):
    """Where a record is in the new version, or if it was removed, in the old one."""

    file: str
    line: int
    split: str
    row: int  # in its split
    old_split: str | None  # if it moved
    text: str  # a little of its prompt and its reply


class RecordChanges(Struct, frozen=True):
    compared_by: Literal["content", "tokens"]  # release 0.1.0 stored no hashes of the content
    unchanged: int
    added: int
    removed: int
    moved: int
    first: dict[str, list[ListedRecord]]  # of those added, removed and moved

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
