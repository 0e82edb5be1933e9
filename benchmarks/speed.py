"""Run packline and its peers side by side, and check that they give the same tokens.

    python benchmarks/speed.py CORPUS_FOLDER

The corpus has JSON Lines in `chat/`, `text/`, `tools/`, `agents/` and `reasoning/`. Every side gets the same
two cores, and an empty folder for its caches. packline's time is that of the whole process. A peer's leaves
out its imports.
For a quick round of tuning, pick comparisons with --only, leave sides out with --without, and give --remember
a folder. A peer then runs only once, and later rounds take its time and output from that folder.
A missed target is only shown, but a difference that nothing explains makes the exit status 1.
"""

import argparse
import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from comparisons import COMPARISONS, Comparison, Inputs, Missing, Side, bytes_in
from harness import Command, add_tokenizer, pin_cores, run, summed_pss, tokenizer_folder

OPTIONAL_SIDES = ["spark", "transformers", "floor", "trl", "datatrove", "sentencepiece"]
MOST_MEGABYTES, MOST_STORE = 700, 1.2
# Seconds between looks at the memory. A look disturbs, so they are frequent only in a run that is not timed.
OFTEN, SELDOM = 0.02, 2


@dataclass
class Results:
    """One side's runs. The folder keeps the output of the last."""

    side: Side
    folder: Path
    times: list[float] = field(default_factory=list)
    cpu_times: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    rows: int | None = None
    files: list[str] = field(default_factory=list)
    tokens: int = 0

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    def watch_memory(self) -> None:
        run(self._fresh_commands(), self._look, OFTEN)

    def time(self) -> None:
        # A peer is too slow to run once more, and runs long enough for rare looks to find its level.
        before = cpu_seconds()
        seconds, printed = run(
            self._fresh_commands(), self._look if self.side.kind == "peer" else None, SELDOM
        )
        if self.side.kind == "peer":
            output = json.loads(printed.splitlines()[-1])
            seconds, self.rows, self.files = output["seconds"], output["rows"], output["files"]
            self.tokens = output.get("tokens", 0)
        elif self.side.kind == "packline":
            (self.folder / "run.json").write_text(printed)
            output = json.loads(printed)["splits"]["train"]
            self.rows, self.files, self.tokens = output["rows"], output["files"], output["tokens"]
        self.times.append(seconds)
        self.cpu_times.append(cpu_seconds() - before)

    def time_or_recall(self) -> None:
        """Run a peer only if its folder has no record of an earlier round."""
        record = self.folder / "results.json"
        if record.exists():
            vars(self).update(json.loads(record.read_text()))
            return
        self.time()
        record.write_text(
            json.dumps({key: each for key, each in vars(self).items() if key not in ("side", "folder")})
        )

    def _fresh_commands(self) -> list[Command]:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        os.sync()  # or this run would pay for writing out the files of the one before
        return self.side.commands(self.folder)

    def _look(self) -> None:
        self.peak_bytes = max(self.peak_bytes, summed_pss())


def cpu_seconds() -> float:
    """Of all the processes that this one has started and waited for."""
    return sum(os.times()[2:4])


def run_sides(sides: list[Side], runs: int, scratch: Path, memory: Path | None) -> dict[str, Results]:
    """`memory` is the folder in which the peers' results are remembered, if they are."""
    remembered = {side.name for side in sides if memory and side.kind == "peer"}
    results = {
        side.name: Results(side, (memory if side.name in remembered else scratch) / side.name)
        for side in sides
    }
    # These go first, so that they also bring the corpus into the page cache for every side.
    for each in results.values():
        if each.side.kind != "peer":
            each.watch_memory()
    for _ in range(runs):
        for name, each in results.items():
            each.time_or_recall() if name in remembered else each.time()
    if remembered:
        print(f"  The times of {' and '.join(remembered)} may be from an earlier round.")
    return results


def show_sides(results: dict[str, Results]) -> None:
    print(f"  {'':15}{'seconds':>9}{'peak MB':>9}{'rows':>9}   runs")
    for name, each in results.items():
        peak = f"{each.peak_bytes / 1e6:,.0f}" if each.peak_bytes else ""
        rows = "" if each.rows is None else f"{each.rows:,}"
        spread = f"{len(each.times)}, from {min(each.times):.3f} to {max(each.times):.3f}"
        print(f"  {name:15}{each.seconds:9.3f}{peak:>9}{rows:>9}   {spread}")


def show_targets(results: dict[str, Results], comparison: Comparison) -> None:
    for side, other, at_least, at_most, by_cpu in comparison.ratios:
        if side in results and other in results:
            ours, theirs = (
                statistics.median(results[name].cpu_times if by_cpu else results[name].times)
                for name in (side, other)
            )
            show_target(f"{side} / {other}" + ", CPU" * by_cpu, ours / theirs, at_least, at_most)
    for name in ("packline", "transformers") if comparison.input_bytes else ():
        if name in results:
            show_target(f"peak MB of {name}", results[name].peak_bytes / 1e6, None, MOST_MEGABYTES)
    if comparison.input_bytes:
        store = bytes_in(results["packline"].folder / ".packline")
        show_target("store / input", store / comparison.input_bytes, None, MOST_STORE)


def show_target(label: str, value: float, at_least: float | None, at_most: float | None) -> None:
    target = ""
    if at_least:
        target = f"at least {at_least}: {'met' if value >= at_least else 'MISSED'}"
    elif at_most:
        target = f"at most {at_most}: {'met' if value <= at_most else 'MISSED'}"
    print(f"  {label:30}{value:7.2f}   {target}".rstrip())


def agrees(ours: Results, other: Results) -> bool:
    """In a process of its own, since libraries loaded here would take a share of each side's PSS."""
    print(f"  {other.side.name} against {ours.side.name}: ", end="", flush=True)
    peer = other.side.name if other.side.kind == "peer" else "packline"
    script = Path(__file__).with_name("agreement.py")
    return subprocess.call([sys.executable, script, ours.folder / "run.json", peer, *other.files]) == 0


def compare(
    comparison: Comparison, runs: int, without: list[str], scratch: Path, memory: Path | None
) -> bool:
    """Print the comparison, and return whether the outputs agree."""
    print(comparison.title, flush=True)
    first, *others = comparison.sides
    others = [side for side in others if side.name not in without]
    for side in others:
        if side.remedy:
            print(f"  Skipped {side.name}: {side.remedy}.", flush=True)
    sides = [first, *(side for side in others if not side.remedy)]
    results = run_sides(sides, runs * comparison.repeats, scratch, memory)
    show_sides(results)
    show_targets(results, comparison)
    if comparison.per_token:
        for name, each in results.items():
            print(
                f"  {name:15}{each.tokens:,} tokens, {each.seconds / each.tokens * 1e6:.2f} s for a million"
            )
        return True
    verdicts = [
        agrees(results[first.name], results[side.name]) for side in sides[1:] if side.kind != "process"
    ]
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    add_tokenizer(parser)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--without", nargs="+", choices=OPTIONAL_SIDES, default=[])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to packline")
    parser.add_argument("--remember", type=Path, metavar="FOLDER", help="keep and reuse the peers' results")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be 1 or more")

    corpus, tokenizer = options.corpus.resolve(), tokenizer_folder(options.tokenizer)
    pin_cores()
    differing = []
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                comparison = COMPARISONS[name](Inputs(corpus, tokenizer, options.set, Path(scratch)))
            except Missing as remedy:
                print(f"Skipped {name}: {remedy}.")
            else:
                key = hashlib.sha256(f"{comparison.title} {corpus} {tokenizer}".encode()).hexdigest()[:8]
                memory = options.remember and options.remember.resolve() / f"{name}-{key}"
                if not compare(comparison, options.runs, options.without, Path(scratch), memory):
                    differing.append(name)
        print(flush=True)
    if differing:
        sys.exit(f"The outputs differ in a way that nothing explains: {', '.join(differing)}.")


if __name__ == "__main__":
    main()
