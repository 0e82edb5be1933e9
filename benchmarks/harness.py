"""What the benchmarks share: running commands on the clock, watching their memory, and running packline."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

WORKERS = 2
LENGTH = 8192
ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / "benchmarks" / "peers"

Command = Sequence[str | int | Path]


class Finished(NamedTuple):
    seconds: float
    printed: str


class Measure(NamedTuple):
    seconds: float
    # The largest resident size of any one of the commands' own processes, and of those that they started.
    driver_bytes: int
    worker_bytes: int

    @property
    def peak_bytes(self) -> int:
        return max(self.driver_bytes, self.worker_bytes)


def pin_cores() -> None:
    """Whatever this process starts afterwards gets the same cores."""
    psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[:WORKERS])


def python_of(environment: str) -> Path:
    return ROOT / ".venvs" / environment / "bin" / "python"


def run(commands: list[Command], look: Callable[[], None] | None = None, every: float = 0) -> Finished:
    """Run the commands at once, until the last ends. Meanwhile, call `look` after every so many seconds."""
    ended = threading.Event()

    def watch() -> None:
        while look and not ended.wait(every):
            with suppress(psutil.Error, OSError):  # a process may end at any moment
                look()

    with ThreadPoolExecutor(2 * len(commands) + 1) as threads:
        started = time.perf_counter()
        processes = [
            subprocess.Popen(list(map(str, each)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
            for each in commands
        ]
        # These also outwait a JVM that is still shutting down, so it can't slow the next run.
        outputs = [threads.submit(process.stdout.read) for process in processes]
        errors = [threads.submit(process.stderr.read) for process in processes]
        watching = threads.submit(watch)
        try:
            for process in processes:
                process.wait()  # with a timeout it would poll, and be late
            seconds = time.perf_counter() - started
        finally:
            ended.set()
    watching.result()
    for process, error in zip(processes, errors, strict=True):
        if process.returncode:
            sys.exit(f"{error.result()[-2000:]}\nThis failed: {' '.join(process.args)}")
    return Finished(seconds, "".join(output.result() for output in outputs))


def measure(commands: list[Command]) -> Measure:
    """Run the commands, and find their largest processes."""
    drivers, workers = [0], [0]

    def look() -> None:
        for driver in psutil.Process().children():
            drivers.append(high_water(driver))
            workers.extend(map(high_water, driver.children(recursive=True)))

    return Measure(run(commands, look, every=0.1).seconds, max(drivers), max(workers))


def high_water(process: psutil.Process) -> int:
    """Linux keeps each process's peak, so no spike between two looks is missed."""
    return _memory_figure(process, "status", "VmHWM:")


def summed_pss() -> int:
    """The memory of all that this process has started, with each shared page counted once.

    The kernel walks every page for this, which takes milliseconds and holds up the process that it walks.
    """
    tree = psutil.Process().children(recursive=True)
    return sum(_memory_figure(process, "smaps_rollup", "Pss:") for process in tree)


def _memory_figure(process: psutil.Process, file: str, label: str) -> int:
    try:
        lines = Path(f"/proc/{process.pid}/{file}").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):  # it has ended
        return 0
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(label)), 0)


def write_recipe(folder: Path, corpus: Path, tokenizer: Path) -> Path:
    keys = {
        "name": "benchmark",
        "sources": [{"path": str(corpus)}],
        "tokenizer": {"path": str(tokenizer)},
        "pack": {"length": LENGTH},
        "output": {"path": "out"},
        "engine": {"kind": "local", "workers": WORKERS},
    }
    (folder / "recipe.yaml").write_text(json.dumps(keys))
    return folder / "recipe.yaml"


def recipe_command(recipe: Path, settings: Sequence[str], python: str | Path = sys.executable) -> Command:
    return [python, "-m", "packline", "run", recipe, "--json", *(f"--set={each}" for each in settings)]


def run_recipe(recipe: Path, settings: list[str]) -> Measure:
    return measure([recipe_command(recipe, settings)])


def run_packline(corpus: Path, tokenizer: Path, settings: list[str]) -> Measure:
    with tempfile.TemporaryDirectory() as scratch:
        return run_recipe(write_recipe(Path(scratch), corpus, tokenizer), settings)


def add_tokenizer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="hub name or folder"
    )


def tokenizer_folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name).resolve()
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja"])).resolve()
