"""What a report says. The stages gather it, and the page shows it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from packline.chat.vocabulary import Piece
from packline.output.difference import Difference
from packline.output.publishing import Publication
from packline.output.version import RecordCounts, Share, Version
from packline.tokenizers.model_config import ModelFacts


class SourceCounts(NamedTuple):
    name: str
    records: RecordCounts
    tokens: int  # of its kept records, each counted once
    is_unused: bool  # the recipe gives it a weight or a `repeat` of 0


class ShownSample(NamedTuple):
    place: str  # its file and line
    tokens: int
    trained_tokens: int
    parts: list[list[Piece]]  # the whole of it, or its start and its end
    is_cut: bool  # its record was truncated to fit


class ShownRow(NamedTuple):
    split: str
    number: int
    samples: list[ShownSample]
    more_samples: int


class Accounts(NamedTuple):
    """Where the records went."""

    folder: str  # the run's, which has the whole lists
    records: RecordCounts
    sources: list[SourceCounts]
    # The first entries of each list, for each reason.
    rejects: list[dict[str, Any]]
    cuts: list[dict[str, Any]]
    warnings: list[dict[str, Any]]


@dataclass(frozen=True)
class Failure:
    name: str
    stage: str
    lines: list[str]  # of the error, with its remedy
    started: datetime | None = None
    latest: str = ""  # the folder of the output's latest version
    accounts: Accounts | None = None  # as far as the run got
    is_skipped: bool = False


@dataclass(frozen=True)
class Report:
    name: str
    started: datetime
    root: str  # the output's folder
    output: str  # the version's
    version: Version
    publication: Publication
    form: dict[str, Any]  # the recipe's keys that a trigger form changed
    difference: Difference | None  # from the version that was the latest before
    model: ModelFacts  # as this run found it
    stages: dict[str, dict[str, Any]]
    accounts: Accounts
    mix: list[Share]  # the version's, with each source named as in `accounts`
    # Counts by `BIN_ENDS`, as `Lengths` describes them.
    lengths: list[int]
    trained_lengths: list[int]
    unstopped: int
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
