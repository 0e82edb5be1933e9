"""Measure how much a sample's log-probabilities change when it shares a batch with others.

    python isolation_judge.py train FOLDER

FOLDER/cases.json has printed lines, each with the model to train and the samples of each split.
FOLDER/results.json gets what became of each.

    python isolation_judge.py architectures OUTPUT MODEL_TYPE...

Prints, as JSON, the change under each architecture and kind of attention, for the first rows of OUTPUT.
"""

import copy
import json
import os
import sys
from pathlib import Path

import torch
import transformers
from tiny_models import classes_of, tiny_model, use_attention

import packline


def largest_change(ids, log_probs, samples, alone):
    """Samples are found by their ids, and not by the boundaries that are on trial. Gives those found too."""
    change, found = 0.0, []
    for row, values in zip(ids.tolist(), log_probs, strict=True):
        for sample in samples:
            for start in (n for n in range(len(row)) if row[n : n + len(sample)] == sample):
                change = max(change, (values[start : start + len(sample)] - alone(sample)).abs().max().item())
                found.append(sample)
    return change, found


def train(case):
    """What reached the model's layers is given to them again, with the first weights, in full precision."""
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained("tokenizer")
    config = case["config"]
    model = tiny_model(config.pop("model_type"), vocab_size=len(tokenizer), **config)
    untrained, calls = copy.deepcopy(model), []
    use_attention(model, case["attention"])

    def watch(layers, positional, named):
        inputs = dict(zip(["input_ids"], positional, strict=False)) | named
        calls.append(("train" if layers.training else "validation", inputs))

    model.base_model.register_forward_pre_hook(watch, with_kwargs=True)
    exec(case["script"], names := {"model": model, "tokenizer": tokenizer})
    untrained.config.use_cache = model.config.use_cache

    @torch.no_grad()
    def log_probs(attention, **inputs):
        use_attention(untrained, attention)
        return untrained.lm_head(untrained.base_model(**inputs)[0]).log_softmax(-1)

    def alone(sample):
        return log_probs("eager", input_ids=torch.tensor([sample]), use_cache=False)[0]

    state = names["trainer"].state
    result = {
        "trl": getattr(sys.modules.get("trl"), "__version__", None),
        "learned": not torch.equal(untrained.lm_head.weight, model.lm_head.weight),
        "finite": all(weights.isfinite().all() for weights in model.parameters()),
        "eval_losses": [entry["eval_loss"] for entry in state.log_history if "eval_loss" in entry],
    }
    every = [sample for samples in case["samples"].values() for sample in samples]
    for split in ("train", "validation"):
        own = [inputs for name, inputs in calls if name == split]
        epoch = own[: round(len(own) / state.epoch)]
        compared = [
            largest_change(each["input_ids"], log_probs(case["attention"], **each), every, alone)
            for each in epoch
        ]
        result[split] = {
            "change": max((change for change, _ in compared), default=None),
            "samples": sorted(sample for _, found in compared for sample in found),
            "shared_rows": any(
                len(found) > len(each["input_ids"]) for each, (_, found) in zip(epoch, compared, strict=True)
            ),
        }
    return result


def train_all(folder):
    os.chdir(folder)
    os.environ["HF_DATASETS_CACHE"] = os.path.abspath("cache")
    cases = json.loads(Path("cases.json").read_text())
    Path("results.json").write_text(json.dumps({name: train(case) for name, case in cases.items()}))


@torch.no_grad()
def changes_under(model, batch):
    supported = {"eager": True, "sdpa": model._supports_sdpa, "flash_attention_2": model._supports_flash_attn}

    def log_probs(**inputs):
        return model(**inputs).logits.log_softmax(-1)

    # Each sample has a row to itself, and no token of a causal model sees the padding that follows it.
    lengths = batch["cu_seq_lens_q"].diff()
    rows = torch.nn.utils.rnn.pad_sequence(batch["input_ids"][0].split(lengths.tolist()), batch_first=True)
    changes = {}
    for attention in filter(supported.get, supported):
        use_attention(model, attention)
        try:
            alone = log_probs(input_ids=rows, use_cache=False)[torch.arange(rows.shape[1]) < lengths[:, None]]
        except ValueError as error:
            if "Flash Attention cannot" in str(error):  # some refuse it only when they run
                continue
            raise
        changes[attention] = log_probs(**batch) - alone
        if attention == "eager":
            changes["without_boundaries"] = log_probs(input_ids=batch["input_ids"], use_cache=False) - alone
    return {name: change.abs().max().item() for name, change in changes.items()}


def architectures(output, *model_types):
    batch = packline.Collator(output)(next(iter(packline.Reader(output, batch_size=2))))
    del batch["labels"]
    vocab_size = int(batch["input_ids"].max()) + 1
    changes = {
        f"{name} {model_class.__name__}": changes_under(tiny_model(name, vocab_size, model_class), batch)
        for name in model_types
        for model_class in classes_of(name)
    }
    print(json.dumps(changes))


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    {"train": train_all, "architectures": architectures}[sys.argv[1]](*sys.argv[2:])
