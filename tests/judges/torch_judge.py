"""Train tiny, randomly initialised models on our records.

    python torch_judge.py TOKENIZER FOLDER

FOLDER/scripts.json has the printed lines of a `generic` output, and of some `trl` ones.
FOLDER/trained.json gets the losses of the first, and what reached the model under each of the others.
"""

import copy
import json
import os
import sys
from pathlib import Path

import datasets
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import DPOTrainer

DPO_LOSS = DPOTrainer.compute_loss


def tiny_model(tokenizer):
    """With large weights, so that what a token can see shows in its loss."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes)).save_pretrained(
        "tiny"
    )
    return LlamaForCausalLM.from_pretrained("tiny")


@torch.no_grad()
def summed_loss(model, **row):
    inputs = {name: torch.tensor([values]) for name, values in row.items()}
    return model(**inputs, use_cache=False, num_items_in_batch=1).loss.item()


def losses(script, samples, tokenizer):
    model = tiny_model(tokenizer)
    exec(script, names := {})

    def over_rows(*columns):
        return sum(summed_loss(model, **{name: row[name] for name in columns}) for row in names["rows"])

    return {
        "packed": over_rows("input_ids", "labels", "position_ids"),
        "without_positions": over_rows("input_ids", "labels"),
        "one_by_one": sum(summed_loss(model, **sample) for sample in samples),
    }


def train(script, tokenizer):
    model, batches, masks = tiny_model(tokenizer), [], []
    untrained = copy.deepcopy(model)

    def watch(_, __, inputs):
        batches.append({name: value for name, value in inputs.items() if torch.is_tensor(value)})

    def dpo_loss(trainer, model, inputs, **others):
        masks.append(inputs["completion_mask"].tolist())
        return DPO_LOSS(trainer, model, inputs, **others)

    model.register_forward_pre_hook(watch, with_kwargs=True)
    DPOTrainer.compute_loss = dpo_loss
    exec(script, names := {"model": model, "tokenizer": tokenizer})

    state = names["trainer"].state
    epoch = batches[: round(len(batches) / state.epoch)]
    with torch.no_grad():  # again, with the first weights and in full precision
        replayed = [
            untrained(**batch | {"num_items_in_batch": 1}, use_cache=False).loss.item()
            for batch in epoch
            if "labels" in batch
        ]
    return {
        "steps": state.global_step,
        "learned": not torch.equal(untrained.lm_head.weight, model.lm_head.weight),
        "batches": [{name: value.tolist() for name, value in batch.items()} for batch in epoch],
        "completion_masks": masks[: len(epoch)],
        "loss": sum(replayed),
    }


def main(name, folder):
    os.chdir(folder)
    datasets.config.HF_DATASETS_CACHE = Path("cache").absolute()
    tokenizer, given = AutoTokenizer.from_pretrained(name), json.loads(Path("scripts.json").read_text())
    results = {name: train(script, tokenizer) for name, script in given["trl"].items()}
    results["generic"] = losses(given["generic"], given["samples"], tokenizer)
    Path("trained.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
