"""What a report says. The stages gather it, and the page shows it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from packline.chat.vocabulary import Piece
from packline.store.version import Records, Share, Version
from packline.tokenizers.model_config import ModelFacts


class SourceCounts(NamedTuple):
    name: str
    records: Records
    tokens: int  # of its kept records, each counted once
    is_unused: bool  # the recipe gives it a weight or a `repeat` of 0


class ShownSample(NamedTuple):
    place: str  # its file and line
    tokens: int
    trained_tokens: int
    parts: list[list[Piece]]  # the whole of it, or its start and its end


class ShownRow(NamedTuple):
    split: str
    number: int
    samples: list[ShownSample]
    more_samples: int


@dataclass(frozen=True)
class Report:
    name: str
    started: datetime
    output: str  # the version's folder
    folder: str  # the run's
    version: Version
    model: ModelFacts  # as this run found it
    stages: dict[str, dict[str, Any]]
    sources: list[SourceCounts]
    mix: list[Share]  # the version's, with each source named as in `sources`
    # Counts by `BIN_ENDS`, as `Lengths` describes them.
    lengths: list[int]
    trained_lengths: list[int]
    unstopped: int
    rejects: list[dict[str, Any]]  # the first for each reason
    rows: list[ShownRow]
    logged: list[str]  # the run's warnings

    @property
    def row_length(self) -> int | None:
        layout = self.version.layout
        return None if layout.profile.whole_documents else layout.rows.length

    def padding(self, split: str) -> float | None:
        """The share of its rows that is empty, if they are padded or packed."""
        layout, tally = self.version.layout, self.version.splits[split].tally
        return 1 - tally.tokens / (tally.rows * layout.rows.length) if layout.has_even_rows else None
