"""Read our files with OLMo-core's loaders, through the printed lines, and train a tiny model of its own.

python olmo_judge.py FOLDER

Its `Trainer` is left out, for a plain loop over the batches.
"""

# ruff: noqa: E402

from watching import judge_each  # isort: skip

import os
from functools import partial
from itertools import accumulate, pairwise
from types import SimpleNamespace
from unittest import mock

import torch
from stand_ins import stand_in_for

stand_in_for("google")  # the client of its cloud storage
os.environ["OLMO_DATA_PREP_WORKERS"] = "1"

from olmo_core.data import DataCollator, NumpyDataLoaderConfig, TokenizerConfig
from olmo_core.data.utils import get_labels
from olmo_core.eval import LMEvaluator
from olmo_core.nn.attention import AttentionBackendName, flash_attn_api
from olmo_core.nn.transformer import TransformerConfig


def _attention(q, k, v, **_):
    q, k, v = (each.transpose(-3, -2) for each in (q, k, v))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(-3, -2)


def _varlen_attention(q, k, v, edges, *_, **__):
    return torch.cat([_attention(q[a:b], k[a:b], v[a:b]) for a, b in pairwise(edges.tolist())])


# Flash attention needs a GPU, so its two kernels are replaced. They get what the real ones would.
flash_attn_api.flash_attn_2 = SimpleNamespace(
    flash_attn_func=_attention, flash_attn_varlen_func=_varlen_attention
)


def tiny_model(vocab_size):
    sizes = {"d_model": 16, "n_layers": 1, "n_heads": 2, "hidden_size_multiple_of": 16, "init_std": 0.5}
    config = TransformerConfig.llama_like(
        vocab_size=vocab_size, attn_backend=AttentionBackendName.flash_2, **sizes
    )
    with mock.patch("torch.cuda.is_available", return_value=True):  # or it picks another backend
        model = config.build()
    model.init_weights(device=torch.device("cpu"))
    return model


def unshifted(batch):
    labels = torch.nn.functional.pad(get_labels(batch)[:, :-1], (1, 0), value=-100)
    return {"input_ids": batch["input_ids"].tolist(), "labels": labels.tolist()}


@torch.no_grad()
def gaps(model, batch, lengths):
    """For each document, how far its logits in the batch are from those that it has alone."""
    packed = model(batch["input_ids"], **lengths)
    for ids, logits, sizes in zip(batch["input_ids"], packed, batch["doc_lens"].tolist(), strict=True):
        for start, stop in pairwise(accumulate(filter(None, sizes), initial=0)):
            gap = (model(ids[None, start:stop])[0] - logits[start:stop]).abs().max().item()
            yield ids[start:stop].tolist(), gap


def train(name, case):
    os.environ.pop("OLMO_DATA_PREP_USE_ARRAY_IF_LOCAL", None)
    tokenizer = TokenizerConfig(**case["tokenizer"])
    exec(case["lines"], names := {"tokenizer_config": tokenizer})
    dataset, model = names["train"].build(), tiny_model(tokenizer.vocab_size)
    loader = NumpyDataLoaderConfig(global_batch_size=dataset.sequence_length, seed=0).build(dataset)
    loader.reshuffle(epoch=1)

    seen = {"train": [], "documents": [], "without_lengths": [], "losses": []}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in loader:
        lengths = {key: batch[key] for key in ("doc_lens", "max_doc_lens")}
        seen["train"].append(unshifted(batch))
        seen["documents"] += gaps(model, batch, lengths)
        seen["without_lengths"] += gaps(model, batch, {})
        forward = partial(model, batch["input_ids"], labels=get_labels(batch), **lengths)
        loss = forward().loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seen["losses"].append([loss.item(), forward().loss.item()])

    evaluator = LMEvaluator.from_numpy_dataset(
        names["validation"].build(),
        name="lm",
        global_batch_size=dataset.sequence_length,
        collator=DataCollator(pad_token_id=tokenizer.pad_token_id),
    )
    return seen | {"validation": list(map(unshifted, evaluator))}


if __name__ == "__main__":
    judge_each(train)
