"""Read the kept fields of a block's samples from its file's origins."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from packline.formats.base import Column
from packline.loading.order import GROUP_FILES
from packline.model.values.arrays import Ints
from packline.output.read_back import all_origins
from packline.output.version import RowFile
from packline.storage import Place


class KeptFields:
    def __init__(self, folder: Place, files: Sequence[RowFile], names: Sequence[str]) -> None:
        self._folder, self._files, self._names = folder, {each.file.name: each for each in files}, list(names)
        self._origins = lru_cache(GROUP_FILES)(self._read)

    def _read(self, name: str) -> tuple[Ints, pa.Table]:
        """The position of each row's first sample, and the fields."""
        file = self._files[name]
        origins = all_origins(self._folder, file)
        firsts = origins["row"].to_numpy().searchsorted(np.arange(file.tally.rows + 1))
        copy = origins.select(self._names).take(np.arange(len(origins)))  # lets the other columns be freed
        return firsts, copy

    def of_rows(self, file: RowFile, first: int, count: int) -> dict[str, Column]:
        if not self._names:
            return {}
        firsts, fields = self._origins(file.file.name)
        offsets = firsts[first : first + count + 1]
        own = fields.slice(offsets[0], offsets[-1] - offsets[0]).to_pydict()
        return {
            name: Column(np.fromiter(each, object, len(each)), offsets - offsets[0])
            for name, each in own.items()
        }
