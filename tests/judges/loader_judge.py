"""Read an output through torch's `DataLoader`, and print the input ids of each batch under each setting.

python loader_judge.py OUTPUT
"""

import json
import sys
from itertools import islice

import torch

from packline import Reader, RecipeError, block_causal_mask, cu_seqlens


def opened(**options):
    return Reader(sys.argv[1], batch_size=4, seed=2, epochs=3, **options)


def ids(batches):
    return [batch["input_ids"].tolist() for batch in batches]


def stopped_and_resumed():
    """Workers are some batches ahead whenever the state is taken."""
    seen, state = [], opened().state_dict()
    for world_size, workers, steps in [(2, 2, 3), (1, 3, 4), (4, 0, 1), (2, 1, None)]:
        ranks = []
        for rank in range(world_size):
            reader = opened(rank=rank, world_size=world_size)
            loader = reader.data_loader(num_workers=workers)
            loader.load_state_dict(state)
            ranks.append(ids(islice(loader, steps)))
        seen += [[row for part in parts for row in part] for parts in zip(*ranks, strict=True)]
        state = reader.state_dict()
    return seen


def epoch_by_epoch(**options):
    """With the same workers throughout, after the parent has started its own threads and connections."""
    reader = opened()
    seen, loader = ids(islice(reader, 1)), reader.data_loader(persistent_workers=True, **options)
    for steps in (reader.batches_per_epoch - 1, reader.batches_per_epoch, None):
        seen += ids(islice(loader, steps))
    assert (len(loader), ids(loader), loader.state_dict()["step"]) == (len(seen), seen, len(seen))
    return seen


def with_peeks():
    """Persistent workers serve every loop over the loader through one iterator."""
    seen, loader = [], opened().data_loader(num_workers=2, persistent_workers=True, shuffle=False)
    for batch in loader:
        seen += ids([batch])
        if len(seen) in (2, 5):
            state = loader.state_dict()
            next(iter(loader))
            loader.load_state_dict(state)
    return seen


def attention_differs_by():
    """Attention under the mask, against attention on each sample alone."""
    segments = next(iter(opened().data_loader()))["segment_ids"]
    assert segments.dtype == torch.int64
    attend, states = torch.nn.functional.scaled_dot_product_attention, torch.randn(*segments.shape, 8)
    masked = attend(states, states, states, torch.from_numpy(block_causal_mask(segments)))
    samples = states.flatten(0, 1).tensor_split(cu_seqlens(segments)[1:-1].tolist())
    alone = torch.cat([attend(each, each, each, is_causal=True) for each in samples])
    return (masked.flatten(0, 1) - alone).abs().max().item()


def refusal(**options):
    try:
        opened().data_loader(**options)
    except RecipeError as error:
        return str(error)


if __name__ == "__main__":
    batches = {
        **{f"{n} workers": ids(opened().data_loader(num_workers=n)) for n in (0, 1, 3)},
        "resumed": stopped_and_resumed(),
        "peeked": with_peeks(),
        "forked": epoch_by_epoch(num_workers=3, multiprocessing_context="fork"),
        "spawned": epoch_by_epoch(num_workers=2, multiprocessing_context="spawn"),
    }
    print(json.dumps([batches, attention_differs_by(), refusal(in_order=False)]))
