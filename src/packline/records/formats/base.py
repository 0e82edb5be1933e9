"""What every file format provides."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import msgspec
import pyarrow as pa


class FileSpec(msgspec.Struct, frozen=True):
    """What all files of one output have in common. Each column is a list of int32."""

    columns: tuple[str, ...]
    length: int  # the most values in one column of a row
    max_bytes: int

    @property
    def row_bytes(self) -> int:
        return 4 * self.length * len(self.columns)


class Format(Protocol):
    suffix: str
    companions: tuple[str, ...]  # endings of the files that stand beside each record file

    def rows_per_file(self, spec: FileSpec) -> int:
        """The most rows that keep a file within `max_bytes`, whatever they hold. At least one."""

    def write(self, path: Path, batches: Iterable[pa.RecordBatch], spec: FileSpec) -> None:
        """`path` may be in a scratch folder, but has the file's final name."""

    def read(self, path: Path) -> Iterator[pa.RecordBatch]: ...

    def how_to_load(self, folder: str, split: str) -> Sequence[str]:
        """Lines of Python that open a split with the format's own reader."""
