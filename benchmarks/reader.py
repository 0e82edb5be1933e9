"""A shuffled epoch through `Reader`, `datasets` and `StreamingDataset`, on the same rows.

    make judges && python benchmarks/reader.py CORPUS [--length N] [--batch-size N] [--runs N]

Each side runs alone, on two cores of a Linux machine, with its library imported and its files in the page
cache. It gives dicts of NumPy arrays. One epoch warms it up, and the clock runs for the next. So `datasets`
has already made its uncompressed Arrow cache. Only `Reader` is charged for opening its files.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

import packline

PYTHON = Path(__file__).parent.parent / ".venvs" / "torch" / "bin" / "python"
PEERS = {"datasets": "parquet", "streaming": "mds"}
OUTPUTS = {name: {"output.format": name} for name in ("parquet", "arrow", "mds", "mindrecord", "tfrecord")}
OUTPUTS["parquet with zstd"] = {"output.compression": "zstd"}

Batches = Iterator[dict[str, np.ndarray]]


class Measure(NamedTuple):
    seconds: float
    megabytes: float


def reader(folder: str, batch_size: int, seed: int) -> Batches:
    return iter(packline.Reader(folder, batch_size=batch_size, seed=seed))


def datasets(folder: str, batch_size: int, seed: int) -> Batches:
    from datasets import load_dataset

    rows = load_dataset(folder, split="train", cache_dir=f"{Path(folder).parent}/cache")
    yield {}  # starts the clock
    yield from rows.shuffle(seed, keep_in_memory=True).with_format("numpy").iter(batch_size)


def streaming(folder: str, batch_size: int, seed: int) -> Batches:
    # These parts of it are sample data sets that need torchvision and an older transformers.
    sys.modules |= {f"streaming.{part}": ModuleType(part) for part in ("multimodal", "text", "vision")}
    from streaming import StreamingDataset

    rows = iter(StreamingDataset(local=folder, batch_size=batch_size, shuffle=True, shuffle_seed=seed))
    yield {}
    while some := list(islice(rows, batch_size)):
        yield {name: np.stack([row[name] for row in some]) for name in some[0]}


def epoch(side: str, folder: str, batch_size: int) -> dict[str, float]:
    trained = 0
    for seed in (0, 1):
        began = time.perf_counter()
        for batch in globals()[side](folder, batch_size, seed):
            if not batch:
                began = time.perf_counter()
            elif seed == 0:
                trained += int((batch["labels"] >= 0).sum())
    return {"seconds": time.perf_counter() - began, "trained": trained}


def first_batch(percent: str, folder: str, batch_size: int) -> dict[str, float]:
    """From opening the output to the first batch."""
    reader_class, began = packline.Reader, time.perf_counter()
    rows = reader_class(folder, batch_size=batch_size, seed=1)
    rows.load_state_dict(rows.state_dict() | {"step": len(rows) * int(percent) // 100})
    next(iter(rows))
    return {"seconds": time.perf_counter() - began}


def one_side(measure: str, side: str, folder: str, batch_size: str) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    figures = globals()[measure](side, folder, int(batch_size))
    # ru_maxrss would include the parent's peak.
    [peak] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(json.dumps(figures | {"megabytes": int(peak) * 1024 / 1e6}))


def medians(
    measure: str, sides: dict[str, tuple[str, str]], options: argparse.Namespace
) -> dict[str, Measure]:
    results: dict[str, list[dict[str, float]]] = {name: [] for name in sides}
    for _ in range(options.runs):
        for name, side in sides.items():
            command = [PYTHON, __file__, "--side", measure, *side, str(options.batch_size)]
            printed = subprocess.check_output(command, stderr=subprocess.DEVNULL)
            results[name].append(json.loads(printed.splitlines()[-1]))
    if len({each.get("trained") for runs in results.values() for each in runs}) > 1:
        sys.exit(f"The sides did not read the same rows: {results}")
    return {
        name: Measure(*(statistics.median(each[key] for each in runs) for key in Measure._fields))
        for name, runs in results.items()
    }


def main() -> None:
    from harness import add_tokenizer, tokenizer_folder, write_recipe

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="a folder of chats")
    parser.add_argument("--length", type=int, default=8192)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--runs", type=int, default=5)
    add_tokenizer(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        path = write_recipe(Path(scratch), options.corpus.absolute(), tokenizer_folder(options.tokenizer))
        folders = {}
        for name, output in OUTPUTS.items():
            changes = output | {"pack.length": options.length, "max_rejected": 1}
            result = packline.run(packline.Recipe.load(path, changes))
            folders[name] = result.output
        print(
            f"{result.splits['train']['rows']:,} rows of {options.length:,}, {options.batch_size} to a batch"
        )

        sides = {peer: (peer, folders[name]) for peer, name in PEERS.items()}
        sides |= {f"Reader, {name}": ("reader", folder) for name, folder in folders.items()}
        epochs = medians("epoch", sides, options)
        for name, (seconds, megabytes) in epochs.items():
            ratios = ", ".join(f"{epochs[peer].seconds / seconds:.1f} times {peer}" for peer in PEERS)
            print(f"{name}: {seconds:.3f} s, {ratios}, {megabytes:.0f} MB")

        options.runs *= 5  # these take milliseconds
        sides = {percent: (percent, folders["parquet"]) for percent in ("0", "90")}
        start, resume = (each.seconds for each in medians("first_batch", sides, options).values())
        print(
            f"First batch: {start:.4f} s at the start, {resume:.4f} s at 90%, {resume / start:.2f} times that"
        )


if __name__ == "__main__":
    one_side(*sys.argv[2:]) if sys.argv[1:2] == ["--side"] else main()
