"""The `swift` trainer. ms-swift packs by a column of lengths, so it gets one sample to a row."""

from collections.abc import Sequence

import pyarrow as pa

from packline.model.rows import Rows
from packline.model.splits import TRAIN
from packline.trainers.base import ColumnSpec, RowSpec
from packline.trainers.columns import ids_and_labels
from packline.trainers.one_sample import OneSample, sample_columns
from packline.trainers.training_code import StoredVersion, command

_LENGTHS = ("length", "lengths")  # ms-swift plans its packing by the second, and joins samples by the first


class Swift(OneSample):
    default_format = "dataset_dict"
    formats = ("dataset_dict",)
    language = "sh"

    def columns(self, spec: RowSpec) -> dict[str, ColumnSpec]:
        """ms-swift makes its own attention mask. A stored one fails when it packs for Qwen's VL models."""
        return ids_and_labels(spec)

    def other_columns(self, spec: RowSpec) -> dict[str, pa.DataType]:
        return dict.fromkeys(_LENGTHS, pa.int64())

    def encode(self, rows: Rows, spec: RowSpec) -> pa.RecordBatch:
        columns = sample_columns(rows.samples)
        kept = {name: columns[name] for name in self.columns(spec)}
        return pa.record_batch(kept | dict.fromkeys(_LENGTHS, rows.samples.lengths))

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        splits = {"--cached_dataset": TRAIN, "--cached_val_dataset": stored.validation}
        arguments = [
            *((flag, f"{stored.folder}/{split}") for flag, split in splits.items() if split),
            ("--truncation_strategy", "split"),  # with any other value, ms-swift looks for messages to encode
            ("--max_length", str(spec.length)),
            *([("--packing", "true"), ("--attn_impl", "flash_attn")] if spec.may_pack else []),
        ]
        return command('swift sft --model "$MODEL"', arguments)
