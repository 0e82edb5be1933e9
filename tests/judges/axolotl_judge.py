"""Train a tiny model with Axolotl, on configs that end in printed keys.

python axolotl_judge.py FOLDER
"""

# ruff: noqa: E402

import gc
import os
import sys
from pathlib import Path

import watching
from stand_ins import stand_in_for
from tiny_llama import samples_in, tiny_llama

os.environ["AXOLOTL_DO_NOT_TRACK"] = "1"
stand_in_for(
    "posthog",
    "numba",
    "bitsandbytes",
    "wandb",
    "evaluate",
    "mistral_common",
    "fire",
    "dotenv",
    "termcolor",
    "fastcore",
)

import numba

numba.njit = lambda function: function  # the packer runs as plain Python

import datasets
import torch
import yaml
from axolotl.cli.config import load_cfg
from axolotl.common.datasets import load_datasets
from axolotl.train import setup_model_and_trainer

# Each worker process would import everything again.
save_to_disk = datasets.Dataset.save_to_disk
datasets.Dataset.save_to_disk = lambda rows, path, **_: save_to_disk(rows, path)

# What a user's config might hold before the keys are added. The second run finds the first one's cache.
CONFIG = {
    "base_model": "model",
    "output_dir": "trained",
    "dataset_prepared_path": "prepared",
    "sequence_len": 64,
    "micro_batch_size": 4,
    "gradient_accumulation_steps": 1,
    "num_epochs": 1,
    "learning_rate": 1e-7,  # so that the first weights stay a fair reference
    "warmup_steps": 0,
    "optimizer": "adamw_torch",
    "bf16": False,
    "eval_on_start": False,
    "save_strategy": "no",
    "dataloader_num_workers": 0,
}


def train(name, lines):
    Path("config.yaml").write_text(yaml.safe_dump(CONFIG) + lines)
    config = load_cfg("config.yaml")
    config.dataset_num_proc = None
    trainer, model, *_ = setup_model_and_trainer(config, load_datasets(cfg=config))
    seen = {"train": [], "validation": []}

    def record(_, __, inputs, output):
        split = "train" if model.training else "validation"
        seen[split] += samples_in(inputs, inputs["labels"], output.logits, REFERENCE)

    model.register_forward_hook(record, with_kwargs=True)
    trainer.train()
    return seen | {"learned": not torch.equal(model.lm_head.weight, REFERENCE.lm_head.weight)}


REFERENCE = tiny_llama(Path(sys.argv[1], "model"))
gc.freeze()  # Axolotl collects garbage often
watching.judge_each(train)
