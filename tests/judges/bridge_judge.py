"""Build Megatron-Bridge's datasets from printed settings, and collate each row.

python bridge_judge.py FOLDER
"""

import importlib.util
import sys
from types import SimpleNamespace

from stand_ins import stand_in_for
from watching import judge_each, plain

# These packages import every model and trainer, and so CUDA. Their modules can be imported without that.
for part in ("", ".data", ".data.builders", ".training"):
    name = f"megatron.bridge{part}"
    sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
stand_in_for("megatron.core", "megatron.training", "megatron.bridge.training.tokenizers")
msc = importlib.import_module("megatron.core.msc_utils")
msc.MultiStorageClientFeature = SimpleNamespace(is_enabled=lambda: False)
builders = importlib.import_module("megatron.bridge.data.builders.gpt_sft")
sys.modules["megatron.bridge.data.builders"].GPTSFTDatasetConfig = builders.GPTSFTDatasetConfig


builders.GPTSFTDatasetBuilder._extract_tokenizer_model_name = lambda _: "tiny"  # it names a cache folder


def collate(name, case):
    config = SimpleNamespace(**{part: SimpleNamespace() for part in ("model", "train", "validation", "ddp")})
    exec(case["lines"], {"config": config})
    config.dataset.finalize()
    train, validation, _ = builders.GPTSFTDatasetBuilder(
        config.dataset, SimpleNamespace(eos_id=case["eos_id"])
    ).build()
    return {
        split: [plain(rows.collate_fn([rows[n]])) for n in range(len(rows))]
        for split, rows in [("train", train), ("validation", validation)]
    }


judge_each(collate)
