"""A tiny model, and the samples in the batches that a trainer gives it."""

from itertools import pairwise

import torch
from watching import add_weights


def tiny_llama(folder):
    """Add the weights to a model's folder, and return a copy of the model that no trainer has touched."""
    from transformers import LlamaForCausalLM

    add_weights(folder)
    return LlamaForCausalLM.from_pretrained(folder).eval()


@torch.no_grad()
def samples_in(inputs, labels, logits, reference):
    """Cut a batch where its positions restart, and leave out its padding.

    A sample's `leak` is the largest difference between its logits here and those that it gets alone.
    """
    ids, mask, positions = (inputs.get(name) for name in ("input_ids", "attention_mask", "position_ids"))
    for row in range(len(ids)):
        starts = [0] if positions is None else (positions[row] == 0).nonzero()[:, 0].tolist()
        for start, end in pairwise([*starts, ids.shape[1]]):
            here = torch.arange(start, end)
            if mask is not None:
                assert (labels[row, here[mask[row, here] == 0]] == -100).all(), "padding carries loss"
                here = here[mask[row, here] != 0]
            if len(here):
                alone = reference(input_ids=ids[row, here][None]).logits[0]
                yield {
                    "ids": ids[row, here].tolist(),
                    "labels": labels[row, here].tolist(),
                    "leak": (logits[row, here] - alone).abs().max().item(),
                    "shares_row": start > 0,
                }
