"""The driver's share of a 10 TB run: 100,000 shards through the real stages, with a stand-in for the engine.

    python benchmarks/planning.py [--shards N] [--spark]

The sources are sparse files. The stand-in does no task. It leaves the receipt and a sparse file that the task
would have, sized as the benchmark corpus is, and its own time is not counted.
"""

import argparse
import json
import pickle
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import psutil
from harness import add_tokenizer, high_water, tokenizer_folder, write_recipe

from packline import Recipe
from packline.cleanup import Sweep, clear
from packline.engines.spark import SparkEngine
from packline.engines.spark.sessions import Settings
from packline.output.version import RowFile, StoredFile
from packline.packing.lengths import Lengths
from packline.pipeline import STAGES, begin, run_stage
from packline.runs.outcome.result import finish
from packline.runs.run import Run
from packline.stages.export.shards import Exported
from packline.stages.write.row_file import FileTask, Receipt, states_of
from packline.storage.documents import digest
from packline.store.shards import Amount, Shard
from packline.trainers.base import Tally

SHARD_BYTES, SHARDS_IN_A_FILE, GROUP_TOKENS, LENGTH = 100_000_000, 100, 100_000_000, 8192
RECORDS, TOKENS = 136_000, 3500 * LENGTH  # in one shard
SETTINGS = {"shards.source_size": SHARD_BYTES, "shards.group_tokens": GROUP_TOKENS}


def sparse(path: Path, size: int, head: bytes = b"") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)


class StandIn:
    is_one_machine = False

    def __init__(self, run: Run) -> None:
        self._store, self._held_out = run.store, len(run.job.splits) - 1
        self.seconds = 0.0
        self.sent: dict[str, tuple[int, int]] = {}  # the number of tasks, and their bytes
        self.sample: Sequence[Any] = []  # the tasks of tokenize

    def map(self, label: str, function: Callable[..., Any], tasks: Sequence[Any]) -> list[Any]:
        pickled = [pickle.dumps(task) for task in tasks]  # as the Spark engine does, so it is counted
        self.sent[label] = len(tasks), sum(map(len, pickled))
        self.sample = tasks if label == "tokenize" else self.sample
        began = time.perf_counter()
        results = [self._result(label, task, number, len(tasks)) for number, task in enumerate(tasks)]
        results = list(map(pickle.dumps, results))
        self.seconds += time.perf_counter() - began
        return list(map(pickle.loads, results))

    def exchange(
        self, label: str, send: Any, senders: Sequence[Any], receive: Any, receivers: Any
    ) -> list[Any]:
        self.map("shuffle", send, senders)
        return self.map(label, receive, receivers)

    def close(self) -> None:
        pass

    def _result(self, label: str, task: Any, number: int, count: int) -> Any:
        match label:
            case "export":
                key, counts = digest(number), {"records": RECORDS, "lines": RECORDS, "kinds": (0,)}
                shard = self._shard("export", key, lines_digest=key, **counts)
                return [Exported(shard, built=True)]
            case "tokenize":
                shard = self._shard("tokenize", task.key, records=RECORDS, tokens=TOKENS, outcome=task.key)
                return shard, True
            case "pack (lengths)":
                histogram = (RECORDS // 26).to_bytes(4, "little") * 26  # the bins up to LENGTH
                splits = (Amount(RECORDS, TOKENS), *[Amount(0, 0)] * self._held_out)
                counts = {"splits": splits, "lengths": Lengths(histogram, histogram, 0)}
                return self._shard("limit", task.key, records=RECORDS, tokens=TOKENS, **counts)
            case "pack":
                total = len(self.sample) * TOKENS // LENGTH
                rows = total * (number + 1) // count - total * number // count
                return self._shard(
                    "pack", task.key, records=rows * 39, tokens=rows * LENGTH, rows=rows, row_samples=99
                )
            case "write":
                return self._file(task[0]), True

    def _shard(self, kind: str, key: str, **counts: Any) -> Shard:
        shard = Shard(kind, key, (key[:16],), SHARD_BYTES, **counts)
        sparse(Path(str(self._store.files(shard)[0])), shard.size)
        self._store.remember(kind, key, shard)
        return shard

    def _file(self, task: FileTask) -> RowFile:
        rows = sum(stop - start for _, start, stop in task.ranges)
        for name in task.names:
            sparse(Path(str(task.folder / name)), SHARD_BYTES)
        file, origins, blocks = (StoredFile(name, SHARD_BYTES, digest(name) * 2) for name in task.names)
        written = RowFile(file, [], origins, blocks, Tally(rows, rows * 39, rows * LENGTH, rows * 5000))
        self._store.remember("files", task.key, Receipt(written, states_of(task)))
        return written


def plan(recipe: Recipe) -> tuple[Run, StandIn]:
    began = time.perf_counter()
    run = begin(recipe, None)
    engine = StandIn(run)
    for stage in STAGES:
        run_stage(stage, run, engine)
    finish(run, list(STAGES))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(
        f"  driver: {time.perf_counter() - began - engine.seconds:.0f} s, peak so far {peak:.0f} MB",
        flush=True,
    )
    return run, engine


def through_spark(tasks: Sequence[Any]) -> None:
    with closing(SparkEngine(Settings(workers=2))) as engine:
        engine.map("start", bool, [0])
        began = time.perf_counter()
        assert all(engine.map("nothing", bool, tasks))
        [java] = psutil.Process().children()
        print(
            f"local Spark, on {len(tasks):,} tasks that do nothing: {time.perf_counter() - began:.0f} s, "
            f"JVM {high_water(java) / 1e6:.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shards", type=int, default=100_000, help=f"a multiple of {SHARDS_IN_A_FILE}")
    parser.add_argument("--spark", action="store_true", help="also hand one stage's tasks to local Spark")
    add_tokenizer(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder, line = Path(scratch), json.dumps({"prompt": "Why " * 200, "completion": "So"}) + "\n"
        for number in range(options.shards // SHARDS_IN_A_FILE):
            sparse(
                folder / "data" / f"{number:05d}.jsonl", SHARD_BYTES * SHARDS_IN_A_FILE, line.encode() * 100
            )
        recipe = Recipe.load(
            write_recipe(folder, folder / "data", tokenizer_folder(options.tokenizer)), SETTINGS
        )

        print("first run")
        run, engine = plan(recipe)
        for label, (count, size) in engine.sent.items():
            print(f"  {label}: {count:,} tasks, {size / 1e6:.0f} MB")
        for path in [*folder.glob(".packline/runs/*/*.json"), *folder.glob("out/*/manifest.json")]:
            print(f"  {path.name}: {path.stat().st_size / 1e6:.1f} MB")
        print("unchanged rerun")
        assert not any(count for count, _ in plan(recipe)[1].sent.values())
        began = time.perf_counter()
        clear(run.output.root, run.store.root, 1, Sweep(24, dry_run=False))
        print(f"gc: {time.perf_counter() - began:.0f} s", flush=True)
        if options.spark:
            through_spark(engine.sample)


if __name__ == "__main__":
    main()
