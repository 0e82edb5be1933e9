"""All that decides how an output's rows become bytes. Its manifest holds this, so they can be read back."""

from collections.abc import Mapping, Sequence

import msgspec

from packline.formats import COMPRESSED_FORMATS, FORMATS
from packline.formats.base import FileSpec, Format
from packline.model.splits import TRAIN
from packline.trainers import TRAINERS, trainer_in_format
from packline.trainers.base import RowSpec, Trainer
from packline.trainers.training_code import Stored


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
        is_written = not self.compression or (self.format, self.compression) in COMPRESSED_FORMATS
        return self.trainer in TRAINERS and self.format in FORMATS and is_written

    @property
    def profile(self) -> Trainer:
        return trainer_in_format(self.trainer, self.format, pairs=self.pairs)

    @property
    def file_format(self) -> Format:
        return COMPRESSED_FORMATS[self.format, self.compression] if self.compression else FORMATS[self.format]

    @property
    def file_spec(self) -> FileSpec:
        return FileSpec(self.profile.widths(self.rows), self.vocab_size, self.max_shard_size)

    @property
    def has_even_rows(self) -> bool:
        """Whether rows are padded or packed, and so of about one size."""
        return self.profile.padded or self.rows.packed

    def how_to_load(self, folder: str, split: str, files: Mapping[str, Sequence[str]]) -> list[str]:
        """And for the training split, how to train on it. `files` has the names of each split's files."""
        lines = []
        if "://" in folder:  # not every reader can open a URI
            uri, folder = folder, folder.rpartition("/")[2]
            lines.append(f"# First copy {uri!r} here, as with `aws s3 sync`.")
        lines += self.file_format.how_to_load(folder, split, self.file_spec)
        if split == TRAIN:
            lines += self.profile.how_to_train(Stored(folder, self.file_format, files), self.rows)
        return sorted(lines, key=lambda line: not line.startswith(("from ", "import ")))  # imports first
