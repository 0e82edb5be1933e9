"""Our MindRecord and TFRecord writers against the frameworks' own, fed row by row, on the same rows.

    make judges && python benchmarks/writers.py CORPUS [--runs N]

Each side runs alone in its own environment, on one core. Its clock starts with the rows in memory as NumPy
arrays and its library imported, and stops when the file is closed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
ENVIRONMENTS = {"mindrecord": "mindspore", "tfrecord": "tensorflow"}
BATCH_ROWS = 128  # as the write stage has them at this length

Columns = dict[str, np.ndarray]


def ours(name: str, columns: Columns, path: Path) -> float:
    # Arrow would import numpy.ma and its own compute on the clock. The frameworks import nothing on theirs.
    import numpy.ma  # noqa: F401
    import pyarrow as pa
    import pyarrow.compute

    from packline.engines.process import tune_process
    from packline.formats import FORMATS
    from packline.formats.base import FileSpec
    from packline.trainers.columns import lists

    tune_process()
    rows, length = columns["input_ids"].shape
    spec = FileSpec(dict.fromkeys(columns, length), 1 << 24, 500_000_000)
    began = time.perf_counter()
    offsets = np.arange(rows + 1) * length
    whole = pa.record_batch({key: lists(column.ravel(), offsets) for key, column in columns.items()})
    FORMATS[name].write(path, (whole.slice(n, BATCH_ROWS) for n in range(0, rows, BATCH_ROWS)), spec)
    return time.perf_counter() - began


def mindspore(columns: Columns, path: Path) -> float:
    from mindspore.mindrecord import FileWriter

    began = time.perf_counter()
    writer = FileWriter(str(path))
    writer.add_schema({name: {"type": "int32", "shape": [-1]} for name in columns}, "packline")
    for row in zip(*columns.values(), strict=True):
        writer.write_raw_data([dict(zip(columns, row, strict=True))])
    writer.commit()
    return time.perf_counter() - began


def tensorflow(columns: Columns, path: Path) -> float:
    import tensorflow as tf

    began = time.perf_counter()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in zip(*columns.values(), strict=True):
            example = tf.train.Example()
            for name, values in zip(columns, row, strict=True):
                # Filled in place and from a list, which is quicker than the usual nest of constructors.
                example.features.feature[name].int64_list.value.extend(values.tolist())
            writer.write(example.SerializeToString(deterministic=True))
    return time.perf_counter() - began


def one_side(side: str, name: str, rows: str, target: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    columns, path = dict(np.load(rows)), Path(target)
    print(ours(name, columns, path) if side == "ours" else globals()[side](columns, path))


def save_rows(corpus: Path, tokenizer: str, folder: Path) -> int:
    import pyarrow.parquet as pq
    from harness import tokenizer_folder, write_recipe

    import packline

    result = packline.run(write_recipe(folder, corpus, tokenizer_folder(tokenizer)))
    table = pq.read_table(result.splits["train"]["files"]).combine_chunks()
    columns = {name: table[name].chunk(0).flatten().to_numpy() for name in table.schema.names}
    np.savez(folder / "rows.npz", **{name: each.reshape(len(table), -1) for name, each in columns.items()})
    return len(table)


def main() -> None:
    from harness import add_tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="a folder of chats")
    parser.add_argument("--runs", type=int, default=5)
    add_tokenizer(parser)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = save_rows(options.corpus.absolute(), options.tokenizer, folder)
        for name, peer in ENVIRONMENTS.items():
            pythons = {"ours": sys.executable, peer: ROOT / ".venvs" / peer / "bin" / "python"}
            seconds: dict[str, list[float]] = {side: [] for side in pythons}
            for _ in range(options.runs):
                for side, python in pythons.items():
                    for old in folder.glob(f"{side}.*"):
                        old.unlink()
                    command = [
                        python,
                        __file__,
                        "--side",
                        side,
                        name,
                        folder / "rows.npz",
                        folder / f"{side}.{name}",
                    ]
                    printed = subprocess.check_output(command, stderr=subprocess.DEVNULL)
                    seconds[side].append(json.loads(printed.splitlines()[-1]))
            our_time, their_time = map(statistics.median, seconds.values())
            is_same = len({(folder / f"{side}.{name}").read_bytes() for side in pythons}) == 1
            print(
                f"{name}: {rows:,} rows in {our_time:.3f} s, {peer} {their_time:.3f} s, "
                f"{their_time / our_time:.1f} times as fast" + ", with the same bytes" * is_same
            )


if __name__ == "__main__":
    one_side(*sys.argv[2:]) if sys.argv[1:2] == ["--side"] else main()
