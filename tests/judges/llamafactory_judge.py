"""Train tiny models in LLaMA-Factory, with the printed keys added to a small config.

python llamafactory_judge.py FOLDER
"""

# ruff: noqa: E402

from watching import add_weights, judge_each, stand_in_for_flash_attention, watch  # isort: skip

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from unittest import mock

sys.modules["kernels"] = None  # the environment's own is too new for this transformers

import transformers
import yaml

# LLaMA-Factory imports it for sound, and its wheels need CUDA.
sys.modules["torchaudio"] = module_from_spec(ModuleSpec("torchaudio", None))

from llamafactory.model import loader
from llamafactory.train.dpo.trainer import CustomDPOTrainer
from llamafactory.train.kto.trainer import CustomKTOTrainer
from llamafactory.train.rm.trainer import PairwiseTrainer
from llamafactory.train.sft.trainer import CustomSeq2SeqTrainer
from llamafactory.train.tuner import run_exp

TRAINERS = {"sft": CustomSeq2SeqTrainer, "dpo": CustomDPOTrainer, "rm": PairwiseTrainer}
TRAINERS["kto"] = CustomKTOTrainer
CONFIG = {
    "do_train": True,
    "finetuning_type": "full",
    "num_train_epochs": 1,
    "use_cpu": True,
    "report_to": "none",
    "save_strategy": "no",
}


class ImageProcessor:
    """Qwen3-VL's processor without its part for videos, which needs torchvision."""

    def __init__(self, *_, **__):
        self.image_processor = transformers.Qwen2VLImageProcessor(patch_size=16)
        self.video_processor = mock.Mock(merge_size=2)

    def save_pretrained(self, folder):
        pass


def train(name, case):
    add_weights(case["model"])
    has_images = case["model"].endswith("qwen3_vl")
    config = CONFIG | {"model_name_or_path": case["model"], "output_dir": f"{name}/trained"}
    config |= {"template": "qwen3_vl" if has_images else "chatml"} | yaml.safe_load(case["lines"])
    backbone = transformers.Qwen3VLModel if has_images else transformers.LlamaModel
    processors = mock.Mock(from_pretrained=ImageProcessor) if has_images else loader.AutoProcessor
    with (
        watch(TRAINERS[config["stage"]], backbone, case["known"]) as seen,
        mock.patch.object(loader, "AutoProcessor", processors),
    ):
        run_exp(config | case.get("config", {}))
    return seen


if __name__ == "__main__":
    stand_in_for_flash_attention()
    transformers.utils.is_flash_attn_2_available = lambda: True
    judge_each(train)
