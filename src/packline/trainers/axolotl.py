"""The `axolotl` trainer. Axolotl's packing overwrites stored positions, so it gets one sample to a row."""

from collections.abc import Sequence
from typing import Any

from packline.model.splits import TRAIN
from packline.trainers.base import RowSpec
from packline.trainers.one_sample import OneSample
from packline.trainers.training_code import StoredVersion, yaml_lines


class Axolotl(OneSample):
    language = "yaml"

    def how_to_train(self, stored: StoredVersion, spec: RowSpec) -> Sequence[str]:
        def datasets(split: str) -> list[dict[str, Any]]:
            kind = stored.file_format.suffix[1:]
            return [
                {
                    "path": kind,
                    "ds_type": kind,
                    "data_files": stored.paths(split),
                    "split": TRAIN,
                    "type": None,
                }
            ]

        keys = {
            "datasets": datasets(TRAIN),
            **({"test_datasets": datasets(stored.validation)} if stored.validation else {}),
            "val_set_size": 0,
            "sequence_len": spec.length,
            "sample_packing": spec.may_pack,
        }
        return ["# Add these keys to your Axolotl config.", *yaml_lines(keys)]
