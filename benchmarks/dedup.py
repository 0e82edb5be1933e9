"""Time `dedup: exact` against a run without it, or `dedup: near` against datatrove's MinHash.

    python benchmarks/dedup.py exact CORPUS_FOLDER
    python benchmarks/dedup.py near FOLDER_OF_TEXTS

Each side gets two cores. packline's time is that of the whole `packline run` process, from an empty store,
so it includes tokenizing, packing and writing. datatrove shares out whole files, so give it an even number.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import (
    PEERS,
    WORKERS,
    Measure,
    add_tokenizer,
    measure,
    pin_cores,
    python_of,
    run_packline,
    tokenizer_folder,
)

DATATROVE = python_of("datatrove")


def run_datatrove(corpus: Path) -> Measure:
    with tempfile.TemporaryDirectory() as scratch:
        return measure([[DATATROVE, PEERS / "datatrove_minhash.py", corpus, scratch, WORKERS]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dedup", choices=["exact", "near"])
    parser.add_argument("corpus", type=Path)
    add_tokenizer(parser)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    if options.dedup == "near" and not DATATROVE.exists():
        parser.error("install datatrove first, with `make .venvs/datatrove/ready`")

    corpus = options.corpus.resolve()
    packline = partial(run_packline, corpus, tokenizer_folder(options.tokenizer))
    sides: dict[str, Callable[[], Measure]] = {
        options.dedup: partial(packline, [f"curate.dedup={options.dedup}"])
    }
    if options.dedup == "exact":
        sides["no dedup"] = partial(packline, [])
    else:
        sides["datatrove"] = partial(run_datatrove, corpus)
    pin_cores()

    rounds = [[side() for side in sides.values()] for _ in range(options.runs)]
    medians = []
    for name, runs in zip(sides, zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(each.seconds for each in runs))
        times, peak = " ".join(f"{each.seconds:.1f}" for each in runs), max(each.peak_bytes for each in runs)
        print(f"{name:9} median {medians[-1]:.1f} s ({times}), largest process {peak / 1e6:.0f} MB")
    ours, other = medians
    print(
        f"exact adds {ours / other - 1:.1%}"
        if options.dedup == "exact"
        else f"{other / ours:.1f} times as fast"
    )


if __name__ == "__main__":
    main()
