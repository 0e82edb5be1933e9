"""Time the whole `packline run` process, from an empty store, against the floor in floor.py.

    python benchmarks/speed.py CORPUS_FOLDER

Both get two cores. The corpus is JSON Lines chats, in an even number of files of about one size.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from huggingface_hub import snapshot_download

WORKERS = 2


class Measure(NamedTuple):
    seconds: float
    # The largest resident size of any one of the commands' own processes, and of those that they started.
    driver_bytes: int
    worker_bytes: int

    @property
    def peak_bytes(self) -> int:
        return max(self.driver_bytes, self.worker_bytes)


def measure(commands: list[list[str]]) -> Measure:
    """Run the commands at once, until the last ends."""
    started = time.perf_counter()
    running = [
        psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for command in commands
    ]
    driver = worker = 0
    while alive := [process for process in running if process.poll() is None]:
        with suppress(psutil.Error, OSError):
            driver = max(driver, *map(high_water, alive))
            workers = [each for top in alive for each in top.children(recursive=True)]
            worker = max([worker, *map(high_water, workers)])
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            alive[0].wait(0.1)
    seconds = time.perf_counter() - started
    for command, process in zip(commands, running, strict=True):
        if process.returncode:
            sys.exit(f"This failed: {' '.join(command)}")
    return Measure(seconds, driver, worker)


def high_water(process: psutil.Process) -> int:
    """Linux keeps each process's peak, so no spike between two looks is missed."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), 0)


def run_floor(files: list[Path], tokenizer: Path) -> Measure:
    floor = [sys.executable, str(Path(__file__).with_name("floor.py")), str(tokenizer / "tokenizer.json")]
    return measure([floor + [str(file) for file in files[n::WORKERS]] for n in range(WORKERS)])


def write_recipe(folder: Path, corpus: Path, tokenizer: Path) -> Path:
    keys = {
        "name": "benchmark",
        "sources": [{"path": str(corpus)}],
        "tokenizer": {"path": str(tokenizer)},
        "pack": {"length": 8192},
        "output": {"path": "out"},
        "engine": {"kind": "local", "workers": WORKERS},
    }
    (folder / "recipe.yaml").write_text(json.dumps(keys))
    return folder / "recipe.yaml"


def run_recipe(recipe: Path, settings: list[str]) -> Measure:
    return measure(
        [[sys.executable, "-m", "packline", "run", str(recipe), *(f"--set={s}" for s in settings)]]
    )


def run_packline(corpus: Path, tokenizer: Path, settings: list[str]) -> Measure:
    with tempfile.TemporaryDirectory() as scratch:
        return run_recipe(write_recipe(Path(scratch), corpus, tokenizer), settings)


def add_tokenizer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="hub name or folder"
    )


def tokenizer_folder(name: str) -> Path:
    return Path(
        name if Path(name).is_dir() else snapshot_download(name, allow_patterns=["*.json", "*.jinja"])
    ).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    add_tokenizer(parser)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to packline")
    options = parser.parse_args()

    corpus, tokenizer = options.corpus.resolve(), tokenizer_folder(options.tokenizer)
    files = sorted(corpus.rglob("*.jsonl"))
    if len(files) < WORKERS:
        parser.error(f"{corpus} needs at least {WORKERS} .jsonl files, or the floor would use one core")
    psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:WORKERS])
    print(f"{sum(file.stat().st_size for file in files) / 1e6:.0f} MB in {len(files)} files")

    measures: dict[str, list[Measure]] = {"floor": [], "packline": []}
    for _ in range(options.runs):
        measures["floor"].append(run_floor(files, tokenizer))
        measures["packline"].append(run_packline(corpus, tokenizer, options.set))
    medians = {name: statistics.median(each.seconds for each in runs) for name, runs in measures.items()}
    for name, runs in measures.items():
        times = " ".join(f"{each.seconds:.2f}" for each in runs)
        peak = max(each.peak_bytes for each in runs) / 1e6
        print(f"{name:9} median {medians[name]:.2f} s ({times}), largest process {peak:.0f} MB")
    print(f"packline takes {medians['packline'] / medians['floor']:.2f} times the floor")


if __name__ == "__main__":
    main()
