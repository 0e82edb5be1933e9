"""The data in a report. runs/outcome/report_contents.py gathers it, and page.py renders it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from packline.chat.vocabulary import Piece
from packline.output.history.publishing import Publication
from packline.output.search.difference import Difference
from packline.output.version import RecordCounts, Share, Version
from packline.tokenizers.models.model_config import ModelFacts


class SourceCounts(NamedTuple):
    name: str
    records: RecordCounts
    tokens: int  # the tokens of the source's kept records, counting each record once
    is_unused: bool  # the recipe gives it a weight or a `repeat` of 0
    unused_fields: list[str]


class ShownSample(NamedTuple):
    place: str  # the file and line of the sample's record
    tokens: int
    trained_tokens: int
    parts: list[list[Piece]]  # one part with the whole sample, or two with its start and its end
    is_cut: bool  # its record was truncated to fit


class ShownRow(NamedTuple):
    split: str
    number: int
    samples: list[ShownSample]
    more_samples: int  # how many of the row's samples are not shown


class FilteredRecord(NamedTuple):
    reason: str
    file: str
    line: int
    message: str
    text: str  # shortened, and with the recipe's redactions


class Accounts(NamedTuple):
    """What happened to a run's records: how many were kept, and which were left out, cut or warned about."""

    folder: str  # the run's folder, which has the complete lists
    records: RecordCounts
    sources: list[SourceCounts]
    # These lists hold only the first few entries for each reason.
    filtered: list[FilteredRecord]  # by `curate.filters`
    rejects: list[dict[str, Any]]
    cuts: list[dict[str, Any]]
    warnings: list[dict[str, Any]]


@dataclass(frozen=True)
class Failure:
    name: str
    stage: str
    lines: list[str]  # the lines of the error message, including its remedy
    started: datetime | None = None
    latest: str = ""  # the folder of the output's latest version
    accounts: Accounts | None = None  # the counts up to the point where the run stopped
    is_skipped: bool = False


@dataclass(frozen=True)
class Report:
    name: str
    started: datetime
    root: str  # the output's folder
    output: str  # the version's folder
    version: Version
    publication: Publication
    form: dict[str, Any]  # the recipe's keys that a trigger form changed
    difference: Difference | None  # how this version differs from the previous latest version
    model: ModelFacts  # the model's facts, as this run read them
    stages: dict[str, dict[str, Any]]
    accounts: Accounts
    mix: list[Share]  # the version's mix, with each source named as in `accounts`
    # Two histograms of sample lengths, with the bins in `BIN_ENDS`. `Lengths` says what each counts.
    lengths: list[int]
    trained_lengths: list[int]
    unstopped: int  # how many kept samples have no trained stop token
    split_records: int  # how many kept records became several samples
    added_tokens: int  # how many tokens that added
    rows: list[ShownRow]
    logged: list[str]  # the run's warnings

    @property
    def row_length(self) -> int | None:
        return self.version.layout.rows.length if self.version.settings["pack"]["length"] else None

    def padding(self, split: str) -> float | None:
        """The share of a split's row space that is padding. None if rows are neither padded nor packed."""
        layout, tally = self.version.layout, self.version.splits[split].tally
        return 1 - tally.tokens / (tally.rows * layout.rows.length) if layout.has_even_rows else None
