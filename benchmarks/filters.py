"""Compare the `gopher` and `fineweb` filters with datatrove's: their verdicts, and their speed.

    python benchmarks/filters.py FOLDER_OF_TEXTS

The folder has JSON Lines files with a `text` key. Each side is timed on one core, in processor time, with its
texts in memory. datatrove's repetition rules are timed only on the texts that its quality rules keep, as in a
pipeline.

A whole `packline run` with one worker is timed too, by the clock. It includes starting, reading, tokenizing,
packing and writing, and is set against the time of datatrove's filter alone.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
from harness import PEERS, add_tokenizer, pin_cores, python_of, run, run_packline, tokenizer_folder

from packline.curation.filters.web import gopher, words
from packline.curation.filters.web.fineweb import FineWeb
from packline.model.example import Example
from packline.model.example_batch import batch_of

DATATROVE = python_of("datatrove")
BATCH = 1000


def run_filter(chosen, texts: list[str]) -> tuple[list[bool], float]:
    """Whether the filter keeps each text, and the seconds that it takes."""
    examples = list(map(Example.of_text, texts))
    batches = [batch_of(examples[start : start + BATCH]) for start in range(0, len(texts), BATCH)]
    words._KNOWN.clear()  # or a run would gain from the one before it
    started = time.process_time()
    objections = [chosen.objections(batch, None) for batch in batches]
    seconds = time.process_time() - started
    return [n % BATCH not in objections[n // BATCH] for n in range(len(texts))], seconds


def agreement(name: str, ours: list[bool], theirs: np.ndarray) -> str:
    differing = int((theirs != ours).sum())
    return (
        f"{name:17} agrees on {1 - differing / len(ours):.2%} of {len(ours):,} texts ({differing} differ), "
        f"keeps {sum(ours):,} against {theirs.sum():,}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    add_tokenizer(parser)
    parser.add_argument("--runs", type=int, default=3, help="of packline. datatrove runs once")
    options = parser.parse_args()
    if not DATATROVE.exists():
        parser.error("install datatrove first, with `make .venvs/datatrove/ready`")
    files = sorted(options.corpus.glob("*.jsonl"))
    texts = [json.loads(line)["text"] for file in files for line in file.read_bytes().splitlines()]
    if not texts:
        parser.error(f"{options.corpus} has no JSON Lines files with texts")
    tokenizer = tokenizer_folder(options.tokenizer)
    pin_cores()

    peer = json.loads(run([[DATATROVE, PEERS / "datatrove_filters.py", options.corpus]]).printed)
    kept = {name: np.array(result["kept"]) for name, result in peer.items()}
    seconds = {name: np.array(result["seconds"]) for name, result in peer.items()}
    both_halves = seconds["quality"].sum() + seconds["repetition"][kept["quality"]].sum()

    for name, chosen, their_verdicts, their_seconds in (
        ("gopher", gopher.Gopher(), kept["quality"] & kept["repetition"], both_halves),
        ("fineweb", FineWeb(), kept["fineweb"], seconds["fineweb"].sum()),
    ):
        verdicts, times = zip(*(run_filter(chosen, texts) for _ in range(options.runs)), strict=True)
        settings = [f"curate.filters=[{name}]", "engine.workers=1"]
        runs = [run_packline(options.corpus.resolve(), tokenizer, settings) for _ in range(options.runs)]
        print(agreement(name, verdicts[0], their_verdicts))
        for what, each in (("the filter", times), ("a whole run", [each.seconds for each in runs])):
            ours = statistics.median(each)
            ratio = their_seconds / ours
            print(f"  {what:15} {ours:.2f} s against {their_seconds:.1f} s: {ratio:.1f} times as fast")
    for half, fault_in in (("quality", gopher.quality_fault), ("repetition", gopher.repetition_fault)):
        verdicts = [fault_in(text, words.words_of(text)) is None for text in texts]
        print(agreement(f"gopher {half}", verdicts, kept[half]))


if __name__ == "__main__":
    main()
