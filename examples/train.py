"""Train a tiny model on two CPU processes, stop, resume on one, and compare that with an unbroken run.

    pip install torch
    packline run recipes/example.yaml
    python examples/train.py out/example

It takes any output of the `generic` trainer.
"""

import json
import os
import sys
import tempfile
import zlib
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

import packline

BATCH_SIZE, STOP_AFTER, STEPS = 8, 5, 16
WIDTH, IDS = 32, 1024  # larger ids are folded, so that the model is tiny under any tokenizer


class TinyModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(IDS, WIDTH), nn.Linear(WIDTH, IDS)
        self.project = nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """The sum of the losses."""
        states, labels = self.embed(batch["input_ids"] % IDS), batch["labels"]
        mask = torch.from_numpy(packline.block_causal_mask(batch["segment_ids"]))
        states = states + functional.scaled_dot_product_attention(*self.project(states).chunk(3, -1), mask)
        trained = labels >= 0
        return functional.cross_entropy(self.head(states[trained]), labels[trained] % IDS, reduction="sum")


def train(rank: int, world_size: int, output: str, checkpoint: Path, until: int) -> None:
    """Go on from the checkpoint, if there is one, and save it again after step `until`."""
    meeting = checkpoint.with_suffix(f".until{until}").as_uri()
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=world_size)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(TinyModel())
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    reader = packline.Reader(
        output,
        batch_size=BATCH_SIZE,
        seed=0,
        epochs=None,
        shift_labels=True,
        rank=rank,
        world_size=world_size,
    )
    parts, log = {"model": model, "optimizer": optimizer, "reader": reader}, []
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        log = saved["log"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    for batch in islice(reader.data_loader(), until - len(log)):
        trained = (batch["labels"] >= 0).sum()
        dist.all_reduce(trained)  # a mean over the global batch, so that the number of ranks plays no part
        loss = model(batch) / trained
        optimizer.zero_grad()
        (loss * world_size).backward()  # the ranks' gradients are averaged
        optimizer.step()
        log.append(whole_step(batch["input_ids"], loss.detach()))

    if rank == 0:
        torch.save({name: part.state_dict() for name, part in parts.items()} | {"log": log}, checkpoint)
    dist.destroy_process_group()


def whole_step(ids: torch.Tensor, loss: torch.Tensor) -> dict:
    slices = [torch.empty_like(ids) for _ in range(dist.get_world_size())]
    dist.all_gather(slices, ids)
    dist.all_reduce(loss)
    return {
        "ranks": len(slices),
        "batch": f"{zlib.crc32(torch.cat(slices).numpy()):08x}",
        "loss": loss.item(),
    }


def main(output: str) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with tempfile.TemporaryDirectory() as scratch:
        resumed, unbroken = Path(scratch, "resumed.pt"), Path(scratch, "unbroken.pt")
        torch.multiprocessing.spawn(train, (2, output, resumed, STOP_AFTER), nprocs=2)
        train(0, 1, output, resumed, STEPS)
        train(0, 1, output, unbroken, STEPS)
        print("The reader's state:", json.dumps(torch.load(resumed)["reader"]))
        steps = list(zip(torch.load(resumed)["log"], torch.load(unbroken)["log"], strict=True))

    print("step  ranks  batch     loss    unbroken  loss")
    for number, (one, other) in enumerate(steps, 1):
        both = "  ".join(f"{each['batch']}  {each['loss']:.4f}" for each in (one, other))
        print(f"{number:4}  {one['ranks']:5}  {both}")
    if any(one["batch"] != other["batch"] for one, other in steps):
        sys.exit("The resumed run saw other batches.")
    print("The resumed run saw the batches of the unbroken one.")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
