"""Train tiny models in TRL's KTO, reward and GRPO trainers, with the printed lines.

python trl_judge.py FOLDER
"""

from watching import add_weights, judge_each, plain, watch  # isort: skip

from functools import partial
from unittest import mock

import transformers
import trl

# These only save time, except that full precision lets hidden states be compared closely.
QUICK = {"num_train_epochs": 1, "bf16": False, "save_strategy": "no", "report_to": "none"}
trl.KTOConfig, trl.RewardConfig = partial(trl.KTOConfig, **QUICK), partial(trl.RewardConfig, **QUICK)
trl.GRPOConfig = partial(trl.GRPOConfig, max_completion_length=2, **QUICK)


def _names_for(case):
    add_weights(case["model"])
    if case["trainer"] == "RewardTrainer":
        model = transformers.AutoModelForSequenceClassification.from_pretrained(case["model"], num_labels=1)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(case["model"])
    return {"model": model, "tokenizer": transformers.AutoTokenizer.from_pretrained(case["model"])}


def _train_on_prompts(case):
    """Record each prompt as the model got it, and the columns that the reward function got with it."""
    rewarded, generate = {"train": [], "validation": []}, trl.GRPOTrainer._generate_and_score_completions
    names, columns = _names_for(case), {}

    def reward(completions, completion_ids, ground_truth, **others):
        columns.update({name: others[name] for name in case["columns"]}, ground_truth=ground_truth)
        return [float(ids[0]) for ids in completion_ids]

    def recording(trainer, inputs):
        batch = plain(output := generate(trainer, inputs))
        for n, (ids, mask) in enumerate(zip(batch["prompt_ids"], batch["prompt_mask"], strict=True)):
            row = {name: values[n] for name, values in columns.items()} | {"ids": ids[mask.index(1) :]}
            rewarded["train" if trainer.model.training else "validation"].append(row)
        return output

    first_weights = names["model"].lm_head.weight.clone()
    with mock.patch.object(trl.GRPOTrainer, "_generate_and_score_completions", recording):
        exec(case["lines"], names | {"reward": reward})
    return rewarded | {"learned": not first_weights.equal(names["model"].lm_head.weight)}


def train(name, case):
    if case["trainer"] == "GRPOTrainer":
        return _train_on_prompts(case)
    with watch(getattr(trl, case["trainer"]), transformers.LlamaModel, case["known"]) as seen:
        try:
            exec(case["lines"], _names_for(case))
        except Exception as error:
            if not case.get("may_fail"):
                raise
            seen["error"] = repr(error)
    return seen


if __name__ == "__main__":
    judge_each(train)
