"""What a run freezes at its start, and what each stage commits at its end."""

from bisect import bisect_right
from datetime import datetime
from typing import Any

import numpy as np
from msgspec import Struct, structs

from packline.media.families import AnyFamily
from packline.model.splits import TRAIN
from packline.model.values.arrays import Ints
from packline.output.history.publishing import Claim, Publication
from packline.output.layout import OutputLayout
from packline.output.version import RowFile, Share, StoredImages
from packline.plugin_registry import Plugin
from packline.sources.rules import Rules
from packline.sources.transform import FilterFunction
from packline.store.shards import Shard
from packline.tokenizers.models.model_config import ModelFacts


class InputFile(Struct, frozen=True):
    source: int  # the source's index in the recipe's `sources`
    name: str  # the path relative to the source's folder
    path: str  # a path or a URI. For a source without files, `name` and `path` are both its name
    split: str | None = None  # the whole file's split, if its source's `split` or its name sets one

    @property
    def is_held_out(self) -> bool:
        return self.split not in (None, TRAIN)

    def rules(self, of_source: Rules) -> Rules:
        """The rules for this file. A file that goes whole to one split needs no curate.split_by column."""
        rules = of_source.for_file(self.name)
        return structs.replace(rules, split_by=None) if self.split else rules


class FrozenTokenizer(Struct, frozen=True):
    key: str  # the key of the shard that holds the tokenizer's files and the template
    pad_id: int
    stop_ids: list[int]
    vocab_size: int
    lacks: dict[int, str]  # for each kind of example that can't be encoded, the reason
    model: ModelFacts = ModelFacts()
    settings: dict[str, str] = {}  # a digest of each setting that the key covers, by the setting's name
    end_id: int = 0  # or the pad token's id, if the tokenizer has no end token
    family: AnyFamily | None = None  # how the model turns an image into tokens
    why_no_images: str = ""  # why images can't be encoded, if they can't


NO_TOKENIZER = FrozenTokenizer("", 0, [], 0, {})


class Evaluations(Struct, frozen=True):
    digest: str  # a digest of the evaluation items, which are stored beside the job. Empty if none
    paths: list[str]
    columns: list[list[str]] = []  # the columns to look for, per entry of curate.decontaminate


class FrozenFilter(Struct, frozen=True):
    name: str  # as in the recipe. It is the reason in rejects.jsonl
    settings: Any = None
    libraries: str = ""  # the releases of the libraries that it uses
    plugin: Plugin | None = None
    function: FilterFunction | None = None

    def portable(self) -> "FrozenFilter":
        """The filter without its function's folder and run id, so that it can be part of a key."""
        return structs.replace(self, function=self.function and self.function.portable())


class Trigger(Struct, frozen=True):
    """How a run was asked for."""

    why_unpublished: str = ""  # why the run must leave `latest` alone, if it must
    dag_run: str = ""
    asked: datetime | None = None  # when the DAG run was due or triggered. Clearing it doesn't change that
    is_cleared: bool = False
    form: dict[str, Any] = {}  # the recipe's keys that the trigger form changed
    process: str = ""  # see `LeaseInfo`
    needs_recipe_file: bool = False  # true if Spark's settings may be secret, and so were not frozen


class Job(Struct, frozen=True):
    """All that the stages depend on, frozen so that a recipe edit or a new file can't disturb a run."""

    run_id: str
    started: datetime
    interval_end: datetime
    recipe: dict[str, Any]
    folder: str  # the folder that the recipe's relative paths start from
    output: str
    inputs: list[InputFile]
    rules: list[Rules]  # for each source
    splits: list[str]  # the splits that records may go to. The training split is first
    unused: list[int]  # the sources with a weight or a `repeat` of 0
    evaluations: Evaluations
    tokenizer: FrozenTokenizer
    rebuild: list[str]  # the stages that may reuse nothing
    previous: str  # the id of the run that made the output's latest version, if any
    warnings: list[str]  # the warnings logged while the job was being frozen
    trigger: Trigger = Trigger()
    claim: Claim = Claim()
    plugins: list[Plugin] = []  # the plugins that the recipe names
    filters: list[FrozenFilter] = []


class Manifest(Struct, kw_only=True):
    fingerprint: str
    shards: list[Shard] = []
    built: int
    reused: int
    seconds: float = 0.0
    settings: dict[str, str] = {}  # a digest for each setting that the stage's keys depend on
    changes: list[str] = []  # what differs from the previous run, in this stage or an earlier one
    rebuild_reason: str = ""  # why anything was built
    warnings: list[str] = []


class Origin(Struct, frozen=True, array_like=True):
    """Where an export shard, and the shards made from it one for one, came from.

    The shards that are cut from one shard with images all have that shard's origin.
    """

    input: int  # for a group of small files, the first. They all have one source and one split
    first_line: int
    file_starts: tuple[int, ...] = ()  # for a group of small files: see `Shard.file_starts`

    @property
    def inputs(self) -> range:
        return range(self.input, self.input + len(self.file_starts) + 1)

    def place(self, line: int) -> tuple[int, int]:
        """Given a line of the shard, counted from 0, return its input's number and its line in that input."""
        later = bisect_right(self.file_starts, line)
        return self.input + later, line + (1 - self.file_starts[later - 1] if later else self.first_line)

    def places(self, lines: Ints) -> tuple[Ints, Ints]:
        """`place` for an array."""
        later = np.searchsorted(self.file_starts, lines, side="right")
        return self.input + later, lines + np.array([self.first_line, *(1 - n for n in self.file_starts)])[
            later
        ]


class ExportManifest(Manifest):
    origins: list[Origin]
    states: list[str]  # a checksum of each input file's identity while it was read. Empty for a query
    # The shards whose images export went on to open, by the position of each shard that it made from them.
    unopened: dict[int, Shard] = {}
    tokenized: list[int] = []  # the positions of the shards that were tokenized in the same pass


class CurateManifest(Manifest):
    """Each list has a shard for each export shard, or is empty if the recipe needs no such step.

    `shards` has the records' splits.
    """

    filtered: list[Shard] = []  # the numbers of the records that filters leave out
    redacted: list[Shard] = []  # the examples with their stand-ins


class PackManifest(Manifest):
    limits: list[Shard]  # for each token shard, how much of each sample is kept, and in which split
    splits: list[int]  # each group's split
    sources: list[int]  # each group's source, if the trainer keeps sources apart. Otherwise empty
    mix: list[Share]


class WriteManifest(Manifest):
    layout: OutputLayout
    files: list[RowFile]
    images: StoredImages | None = None


class VerifyManifest(Manifest):
    publication: Publication
