"""What the judges of real trainers share. Import it first, since it sets what others read on import."""

import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

os.environ |= dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"], "1")
os.environ["HF_HOME"] = str(Path(sys.argv[1], "cache"))

import torch


def judge_each(train):
    """Call `train(name, case)` for each case in FOLDER/cases.json, and write the results to seen.json."""
    os.chdir(sys.argv[1])
    cases = json.loads(Path("cases.json").read_text())
    Path("seen.json").write_text(json.dumps({name: train(name, case) for name, case in cases.items()}))


def add_weights(folder):
    import transformers

    if not Path(folder, "model.safetensors").exists():
        config = transformers.AutoConfig.from_pretrained(folder)
        torch.manual_seed(0)
        getattr(transformers, config.architectures[0])(config).save_pretrained(folder)


def plain(batch):
    return {name: value.tolist() for name, value in batch.items() if torch.is_tensor(value)}


def _known_in(row, known):
    start = 0
    while sample := next((each for each in known if row[start : start + len(each)] == each), None):
        yield start, sample
        start += len(sample)


@contextmanager
def watch(trainer_class, backbone_class, known):
    """Record each split's batches, and compare each known sample's hidden states with those it has alone.

    `leak` is the largest difference, and `compared` is how many of the known samples were found.
    """
    seen = {"train": [], "validation": [], "leak": 0.0, "compared": 0, "learned": False}
    found, first_weights, latest = set(), {}, {}
    forward, evaluate = backbone_class.forward, trainer_class.evaluate

    def recording(method, split):
        def step(trainer, model, inputs, *others, **more):
            seen[split].append(plain(inputs))
            latest.update(inputs)
            weights = torch.cat([each.detach().flatten() for each in model.parameters()])
            seen["learned"] |= not torch.equal(first_weights.setdefault(trainer, weights), weights)
            return original(trainer, model, inputs, *others, **more)

        original = getattr(trainer_class, method)
        return mock.patch.object(trainer_class, method, step)

    def evaluating(*arguments, **options):
        seen["validation"].clear()  # a trainer may evaluate again at its end
        return evaluate(*arguments, **options)

    def comparing(model, input_ids=None, **others):
        output = forward(model, input_ids=input_ids, **others)
        rows = latest["input_ids"] if input_ids is None else input_ids  # with images, it gets embeddings
        for row, states in zip(rows.tolist(), output.last_hidden_state, strict=True):
            for start, sample in _known_in(row, known):
                with torch.no_grad():
                    alone = forward(model, input_ids=torch.tensor([sample]), use_cache=False)
                    gaps = alone.last_hidden_state[0] - states[start : start + len(sample)]
                found.add(tuple(sample))
                seen.update(leak=max(seen["leak"], gaps.abs().max().item()), compared=len(found))
        return output

    with (
        recording("training_step", "train"),
        recording("prediction_step", "validation"),
        mock.patch.object(trainer_class, "evaluate", evaluating),
        mock.patch.object(backbone_class, "forward", comparing),
    ):
        yield seen


def stand_in_for_flash_attention():
    """Flash attention needs a GPU, so its two kernels are replaced. They get what the real ones would."""
    from tiny_models import _attention, _varlen_attention
    from transformers import PreTrainedModel
    from transformers import modeling_flash_attention_utils as flash
    from transformers.integrations import flash_attention

    flash._lazy_imports = lambda *_, **__: (
        _attention,
        _varlen_attention,
        flash._pad_input,
        flash._unpad_input,
    )
    flash_attention.get_target_dtype = lambda *_: None
    PreTrainedModel._check_and_adjust_attn_implementation = lambda _, name, *__, **___: name or "sdpa"
