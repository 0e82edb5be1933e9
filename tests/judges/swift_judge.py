"""Train tiny models in ms-swift, with the arguments of the printed command.

python swift_judge.py FOLDER
"""

# ruff: noqa: E402

from watching import add_weights, judge_each, stand_in_for_flash_attention, watch  # isort: skip

import shlex
import sys
from unittest import mock

from stand_ins import stand_in_for

sys.modules["kernels"] = None  # the environment's own is too new for this transformers

import transformers

stand_in_for("modelscope", "aiohttp")  # they only download things

from swift.model.models.qwen import Qwen3VLLoader
from swift.pipelines import sft_main
from swift.trainers import Seq2SeqTrainer

SETTINGS = """
    --tuner_type full --torch_dtype float32 --num_train_epochs 1
    --use_cpu true --report_to none --check_model false --dataloader_num_workers 0
"""


class ImageProcessor:
    """Qwen3-VL's processor without its part for videos, which needs torchvision."""

    def __init__(self, folder, _):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.image_processor = transformers.Qwen2VLImageProcessor(patch_size=16)

    def save_pretrained(self, folder):
        pass


def train(name, case):
    add_weights(case["model"])
    command = shlex.split(case["lines"].replace("\\\n", "").replace("$MODEL", case["model"]), comments=True)
    assert command[:2] == ["swift", "sft"]
    has_images = case["model"].endswith("qwen3_vl")
    kind = "--model_type qwen3_vl" if has_images else "--model_type llama --template default"
    flags = f"{SETTINGS} {kind} --output_dir {name}/trained {case.get('flags', '')}".split()
    backbone = transformers.Qwen3VLTextModel if has_images else transformers.LlamaModel
    with (
        watch(Seq2SeqTrainer, backbone, case["known"]) as seen,
        mock.patch.object(Qwen3VLLoader, "get_processor", ImageProcessor),
    ):
        sft_main([*command[2:], *flags])
    return seen


if __name__ == "__main__":
    stand_in_for_flash_attention()
    judge_each(train)
