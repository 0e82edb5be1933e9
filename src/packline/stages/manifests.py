"""What a run freezes at its start, and what each stage commits at its end."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from packline.records.layout import Layout
from packline.records.trainers.base import Tally
from packline.sources.rules import Rules
from packline.store.shards import Shard


class InputFile(Struct, frozen=True):
    source: int  # its place in the recipe's `sources`
    name: str  # below the source's folder
    path: str  # or URI. For a source that Spark reads, both are its name


class FrozenTokenizer(Struct, frozen=True):
    key: str  # of the shard that holds the tokenizer's files and the template
    files_digest: str
    template_digest: str
    pad_id: int
    vocab_size: int
    lacks: dict[int, str]  # for each kind of record that it can't encode, why not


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
    tokenizer: FrozenTokenizer
    rebuild: list[str]  # the stages that may reuse nothing
    previous: str  # the id of the run that made the output's latest version, if any


class Manifest(Struct, kw_only=True):
    fingerprint: str
    shards: list[Shard] = []
    built: int
    reused: int
    seconds: float = 0.0
    changes: list[str] = []  # since the previous run, in all that this stage's result depends on
    why: str = ""  # anything was built


class Origin(Struct, frozen=True, array_like=True):
    """Where an export shard, and the shards made from it one for one, came from."""

    input: int
    first_line: int


class ExportManifest(Manifest):
    origins: list[Origin]
    states: list[str]  # the identity that each input had while it was read. A query has none


class PackManifest(Manifest):
    limits: list[Shard]  # for each token shard, how much of each sample is kept
    sources: list[int] = []  # for each group, if the trainer keeps them apart


class StoredFile(Struct, frozen=True):
    name: str  # below the version's folder
    size: int
    sha256: str


class RecordFile(Struct, frozen=True):
    file: StoredFile
    companions: list[StoredFile]
    origins: StoredFile
    tally: Tally

    @property
    def parts(self) -> list[StoredFile]:
        return [self.file, *self.companions, self.origins]


class WriteManifest(Manifest):
    layout: Layout
    files: list[RecordFile]


class Records(Struct, frozen=True):
    """read = kept + rejected + filtered. Truncated records are among those kept."""

    read: int
    kept: int
    rejected: dict[str, int]
    filtered: dict[str, int]
    truncated: int
    warnings: dict[str, int] = {}

    @property
    def sentence(self) -> str:
        rejected, filtered = sum(self.rejected.values()), sum(self.filtered.values())
        fates = f"{self.kept:,} kept, {rejected:,} rejected" + f", {filtered:,} filtered" * bool(filtered)
        return f"Read {self.read:,} records: {fates}."


class VersionInput(Struct, frozen=True):
    source: int
    name: str
    lines: int


class Split(Struct, frozen=True):
    tally: Tally
    files: list[RecordFile]


class Version(Struct, frozen=True):
    """A version's manifest.json. It holds no time and no folder, so it is the same wherever it is made."""

    fingerprint: str
    settings: dict[str, Any]
    inputs: list[VersionInput]
    records: Records
    layout: Layout
    splits: dict[str, Split]
    other_files: list[StoredFile] = []  # the card, the vocabulary, and the format's lists of its files

    @property
    def record_files(self) -> list[RecordFile]:
        return [file for split in self.splits.values() for file in split.files]

    @property
    def stored_files(self) -> list[StoredFile]:
        return [*(part for file in self.record_files for part in file.parts), *self.other_files]
