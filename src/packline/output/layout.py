"""The settings that decide how rows become bytes. The manifest stores them for reading the rows back."""

import msgspec

from packline.formats import FORMATS
from packline.formats.base import FileSpec, Format
from packline.model.example import Task
from packline.model.splits import TRAIN
from packline.model.values.field_types import FieldType
from packline.packing.padding import Padding
from packline.trainers import TRAINERS, trainer_in_format
from packline.trainers.base import RowSpec, Trainer
from packline.trainers.training_code import StoredVersion

_COPY_COMMANDS = {"s3": "aws s3 sync", "gs": "gcloud storage rsync", "hf": "hf download"}


class OutputLayout(msgspec.Struct, frozen=True):
    trainer: str
    format: str
    compression: str | None
    pairs: bool  # whether each record is two samples
    rows: RowSpec
    vocab_size: int  # 0 if the recipe has no tokenizer
    max_shard_size: int
    task: Task | None = None  # release 0.1.0 wrote none
    kept: dict[str, FieldType] = {}  # the columns of the origins that come from the records
    record: dict[str, FieldType] = {}  # the fields of an untokenized record

    @property
    def is_known(self) -> bool:
        if self.trainer not in TRAINERS or self.format not in FORMATS:
            return False
        return not self.compression or self.compression in FORMATS[self.format].compressions

    @property
    def profile(self) -> Trainer:
        return trainer_in_format(
            self.trainer, self.format, self.task or ("preference" if self.pairs else "sft")
        )

    @property
    def file_format(self) -> Format:
        plain = FORMATS[self.format]
        chosen = plain.compressions[self.compression] if self.compression else plain
        return (chosen.for_records if self.record else None) or chosen

    @property
    def file_spec(self) -> FileSpec:
        columns = self.profile.columns(self.rows)
        widths = {name: column.width for name, column in columns.items()}
        dtypes = {name: column.dtype for name, column in columns.items() if column.dtype != "int32"}
        return FileSpec(
            widths,
            self.vocab_size,
            self.max_shard_size,
            dtypes,
            self.profile.other_columns(self.rows),
            self.record,
        )

    @property
    def has_even_rows(self) -> bool:
        """Whether rows are padded or packed, and so of about one size."""
        return self.profile.padded or self.rows.packed

    @property
    def padding(self) -> Padding:
        return Padding(self.rows.multiple, self.rows.end_id, self.profile.label_only_tokens)

    def language(self, split: str) -> str:
        """The language of `how_to_load`."""
        return self.profile.language if split == TRAIN else "python"

    def how_to_load(self, stored: StoredVersion, split: str) -> list[str]:
        """Return code that loads a split, and trains on it if it is `train`."""
        lines = []
        if "://" in stored.folder:  # not every reader can open a URI
            tool = _COPY_COMMANDS.get(stored.folder.partition(":")[0], "azcopy sync")
            lines.append(f"# First copy {stored.folder!r} here, as with `{tool}`.")
            stored = stored._replace(folder=stored.folder.rpartition("/")[2])
        if self.language(split) == "python":
            lines += self.file_format.how_to_load(stored.folder, split, self.file_spec)
        if split == TRAIN:
            lines += self.profile.how_to_train(stored, self.rows)
        return sorted(lines, key=lambda line: not line.startswith(("from ", "import ")))  # imports first
