"""The settings that decide how rows become bytes. The manifest stores them for reading the rows back."""

from collections.abc import Mapping, Sequence

import msgspec

from packline.formats import FORMATS
from packline.formats.base import FileSpec, Format
from packline.model.splits import TRAIN
from packline.trainers import TRAINERS, trainer_in_format
from packline.trainers.base import RowSpec, Trainer
from packline.trainers.training_code import StoredVersion


class OutputLayout(msgspec.Struct, frozen=True):
    trainer: str
    format: str
    compression: str | None
    pairs: bool
    rows: RowSpec
    vocab_size: int
    max_shard_size: int

    @property
    def is_known(self) -> bool:
        if self.trainer not in TRAINERS or self.format not in FORMATS:
            return False
        return not self.compression or self.compression in FORMATS[self.format].compressions

    @property
    def profile(self) -> Trainer:
        return trainer_in_format(self.trainer, self.format, pairs=self.pairs)

    @property
    def file_format(self) -> Format:
        plain = FORMATS[self.format]
        return plain.compressions[self.compression] if self.compression else plain

    @property
    def file_spec(self) -> FileSpec:
        columns = self.profile.columns(self.rows)
        widths = {name: column.width for name, column in columns.items()}
        dtypes = {name: column.dtype for name, column in columns.items() if column.dtype != "int32"}
        return FileSpec(widths, self.vocab_size, self.max_shard_size, dtypes)

    @property
    def has_even_rows(self) -> bool:
        """Whether rows are padded or packed, and so of about one size."""
        return self.profile.padded or self.rows.packed

    def how_to_load(self, folder: str, split: str, files: Mapping[str, Sequence[str]]) -> list[str]:
        """Return code that loads a split, and trains on it if it is `train`. `files` has names by split."""
        lines = []
        if "://" in folder:  # not every reader can open a URI
            uri, folder = folder, folder.rpartition("/")[2]
            lines.append(f"# First copy {uri!r} here, as with `aws s3 sync`.")
        lines += self.file_format.how_to_load(folder, split, self.file_spec)
        if split == TRAIN:
            lines += self.profile.how_to_train(StoredVersion(folder, self.file_format, files), self.rows)
        return sorted(lines, key=lambda line: not line.startswith(("from ", "import ")))  # imports first
