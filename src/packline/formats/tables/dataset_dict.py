"""The folder that `datasets.load_from_disk` opens: Arrow files, in a folder for each split."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from packline.formats.base import FileSpec, ListedFile, Room
from packline.formats.tables.arrow import Arrow


class DatasetDict(Arrow):
    def file_name(self, stem: str, number: int, count: int) -> str:
        return f"{stem.partition('-')[0]}/{super().file_name(stem, number, count)}"

    def split_pattern(self, split: str) -> str:
        return f"{split}/{super().split_pattern(split)}"

    def room(self, spec: FileSpec) -> Room:
        """A struct, such as LLaMA-Factory's `packing_params`, may have an int32 for each token of its row."""
        room, structs = super().room(spec), sum(map(pa.types.is_struct, spec.other_columns.values()))
        return room._replace(per_row=room.per_row + structs * 4 * max(spec.widths.values()))

    def listings(self, split: str, files: Sequence[ListedFile], spec: FileSpec) -> dict[str, bytes]:
        # `datasets` keys its caches by this.
        fingerprint = hashlib.sha256("".join(each.sha256 for each in files).encode()).hexdigest()[:16]
        state: dict[str, Any] = {
            "_data_files": [{"filename": each.name.partition("/")[2]} for each in files],
            "_fingerprint": fingerprint,
            "_split": split,
            **dict.fromkeys(["_format_type", "_format_columns"]),
            "_format_kwargs": {},
            "_output_all_columns": False,
        }
        return {
            f"{split}/state.json": json.dumps(state, indent=2).encode(),
            f"{split}/dataset_info.json": b"{}",
        }

    def listing_of_splits(self, splits: Sequence[str]) -> dict[str, bytes]:
        return {"dataset_dict.json": json.dumps({"splits": splits}).encode()}

    def as_dataset(self, folder: str, split: str) -> str:
        return f"load_from_disk({folder!r})[{split!r}]"

    def how_to_load(self, folder: str, split: str, spec: FileSpec) -> Sequence[str]:
        return ["from datasets import load_from_disk", f"rows = {self.as_dataset(folder, split)}"]
