"""What a run freezes at its start, and what each stage commits at its end."""

from datetime import datetime
from typing import Any

from msgspec import Struct, structs

from packline.model.splits import TRAIN
from packline.output.layout import OutputLayout
from packline.output.publishing import Claim, Publication
from packline.output.version import RowFile, Share
from packline.sources.rules import Rules
from packline.store.shards import Shard
from packline.tokenizers.model_config import ModelFacts


class InputFile(Struct, frozen=True):
    source: int  # its place in the recipe's `sources`
    name: str  # below the source's folder
    path: str  # or URI. For a source that Spark reads, both are its name
    split: str | None = None  # where all of it goes, by its source's `split` or by its name

    @property
    def is_held_out(self) -> bool:
        return self.split not in (None, TRAIN)

    def rules(self, of_source: Rules) -> Rules:
        """A file that goes whole to one split needs no column for curate.split_by."""
        rules = of_source.for_file(self.name)
        return structs.replace(rules, split_by=None) if self.split else rules


class FrozenTokenizer(Struct, frozen=True):
    key: str  # of the shard that holds the tokenizer's files and the template
    files_digest: str
    template_digest: str
    pad_id: int
    stop_ids: list[int]
    vocab_size: int
    lacks: dict[int, str]  # for each kind of record that it can't encode, why not
    model: ModelFacts = ModelFacts()


class Evaluations(Struct, frozen=True):
    digest: str  # of their items, which stand beside the job. Empty if there are none
    paths: list[str]
    columns: list[list[str]] = []  # that are looked for, for each entry of curate.decontaminate


class Trigger(Struct, frozen=True):
    """How a run was asked for."""

    why_unpublished: str = ""  # if it is to leave `latest` alone
    dag_run: str = ""
    asked: datetime | None = None  # when the DAG run was due or triggered. Clearing it doesn't change that
    is_cleared: bool = False
    form: dict[str, Any] = {}  # the recipe's keys that the trigger form changed
    needs_recipe_file: bool = False  # for Spark's settings, which may be secret and so are not frozen


class Job(Struct, frozen=True):
    """All that the stages go by, so that editing the recipe or adding a file can't disturb a run."""

    run_id: str
    started: datetime
    interval_end: datetime
    recipe: dict[str, Any]
    folder: str  # where its relative paths start
    output: str
    inputs: list[InputFile]
    rules: list[Rules]  # for each source
    splits: list[str]  # that records may go to. The training split is first
    unused: list[int]  # the sources that a mix or a `repeat` of 0 takes nothing of
    evaluations: Evaluations
    tokenizer: FrozenTokenizer
    rebuild: list[str]  # the stages that may reuse nothing
    previous: str  # the id of the run that made the output's latest version, if any
    warnings: list[str]  # logged while it was frozen
    trigger: Trigger = Trigger()
    claim: Claim = Claim()


class Manifest(Struct, kw_only=True):
    fingerprint: str
    shards: list[Shard] = []
    built: int
    reused: int
    seconds: float = 0.0
    changes: list[str] = []  # since the previous run, in all that this stage's result depends on
    why: str = ""  # anything was built
    warnings: list[str] = []


class Origin(Struct, frozen=True, array_like=True):
    """Where an export shard, and the shards made from it one for one, came from."""

    input: int
    first_line: int


class ExportManifest(Manifest):
    origins: list[Origin]
    states: list[str]  # the identity that each input had while it was read. A query has none


class PackManifest(Manifest):
    limits: list[Shard]  # for each token shard, how much of each sample is kept, and in which split
    splits: list[int]  # for each group
    sources: list[int]  # likewise, if the trainer keeps them apart
    mix: list[Share]


class WriteManifest(Manifest):
    layout: OutputLayout
    files: list[RowFile]


class VerifyManifest(Manifest):
    publication: Publication
