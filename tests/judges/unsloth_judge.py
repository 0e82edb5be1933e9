"""Train a tiny model with Unsloth, by printed lines.

    python unsloth_judge.py FOLDER BACKEND

The backend `cpu` is Unsloth's own, which leaves TRL's data path alone. On a GPU, Unsloth rewrites TRL's
trainer. The backend `gpu` runs that trainer on a CPU, with transformers' model in place of Unsloth's kernels.
"""

# ruff: noqa: E402

import os
import sys
from pathlib import Path

import watching
from tiny_llama import samples_in, tiny_llama

ON_CPU = sys.argv[2] == "cpu"
os.chdir(sys.argv[1])  # Unsloth writes the code that it generates here
os.environ |= dict.fromkeys(["UNSLOTH_DISABLE_STATISTICS", "DO_NOT_TRACK", "TORCH_COMPILE_DISABLE"], "1")
os.environ["UNSLOTH_FORCE_CPU" if ON_CPU else "UNSLOTH_ALLOW_CPU"] = "1"
sys.modules["kernels"] = None  # this release of transformers fails on the torch environment's

import unsloth  # isort: skip
import torch
import transformers

if not ON_CPU:  # without a GPU, the import leaves these two steps out
    from unsloth.models import rl

    rl._patch_trl_rl_trainers("sft_trainer")
    unsloth.trainer._patch_trl_trainer()


def load(max_seq_length):
    if ON_CPU:
        options = {"dtype": torch.float32, "load_in_4bit": False, "full_finetuning": True}
        return unsloth.FastLanguageModel.from_pretrained("model", max_seq_length, **options)
    model = tiny_llama("model")
    model.max_seq_length = max_seq_length
    return model, transformers.AutoTokenizer.from_pretrained("model")


def train(name, case):
    model, tokenizer = load(case["max_seq_length"])
    seen, labels = {"train": [], "validation": []}, []

    def record(_, __, inputs, output):
        logits = torch.nn.functional.linear(output.last_hidden_state, model.lm_head.weight)
        seen["train" if model.training else "validation"] += samples_in(
            inputs, labels.pop(), logits, REFERENCE
        )

    model.register_forward_pre_hook(lambda _, __, inputs: labels.append(inputs["labels"]), with_kwargs=True)
    model.model.register_forward_hook(record, with_kwargs=True)
    # The rate is low and the precision full, so that the first weights stay a fair reference.
    settings = "learning_rate=1e-7, warmup_steps=0, num_train_epochs=1, bf16=False, optim='adamw_torch', "
    try:
        exec(
            case["lines"].replace("SFTConfig(", f"SFTConfig({settings}"),
            {"model": model, "tokenizer": tokenizer},
        )
    except AssertionError as error:
        return {"refusal": str(error)}
    return seen | {"learned": not torch.equal(model.lm_head.weight, REFERENCE.lm_head.weight)}


REFERENCE = tiny_llama(Path("model"))
watching.judge_each(train)
