"""The `axolotl` trainer. Axolotl's packing overwrites stored positions, so it gets one sample to a row."""

import glob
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
            return [
                {
                    "path": stored.folder,  # a path that is not on the disk is looked up on the hub
                    "ds_type": stored.file_format.suffix[1:],
                    "data_files": [glob.escape(path) for path in stored.paths(split)],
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
            "eval_sample_packing": spec.may_pack,
        }
        lines = ["# Put these keys in your Axolotl config, in place of any that it has.", *yaml_lines(keys)]
        if stored.validation:
            lines += [
                "# Leave this out if you set eval_steps or evals_per_epoch.",
                *yaml_lines({"eval_strategy": "epoch"}),
            ]
        if spec.may_pack:
            lines += [
                "# A larger batch would drop the last rows. Raise gradient_accumulation_steps instead.",
                *yaml_lines({"micro_batch_size": 1, "eval_batch_size": 1}),
                "# flash_attention_2 is right too. Without this key, packed samples see each other.",
                *yaml_lines({"attn_implementation": "sdpa"}),
            ]
        return lines
