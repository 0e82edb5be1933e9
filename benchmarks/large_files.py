"""Run one huge file of each kind, and report the largest process and the cores that were busy.

    python benchmarks/large_files.py CORPUS_FOLDER

The corpus is JSON Lines chats. It is repeated until the file has its size, with each copy's number in
every message. The temporary folder needs about six times that size.
"""

import argparse
import json
import resource
import tempfile
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import add_tokenizer, run_packline, tokenizer_folder


def lines_of(corpus: Path, size: int) -> Iterator[bytes]:
    records = [json.loads(line) for file in sorted(corpus.rglob("*.jsonl")) for line in file.open("rb")]
    for copy in count():
        for record in records:
            chat = record.get("messages") or record["conversations"]
            messages = [{"role": each["role"], "content": f"{copy} {each['content']}"} for each in chat]
            yield (line := json.dumps({"messages": messages}, ensure_ascii=False).encode())
            if (size := size - len(line) - 1) <= 0:
                return


def write_jsonl(path: Path, lines: Iterator[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(line + b"\n" for line in lines)


def write_array(path: Path, lines: Iterator[bytes]) -> None:
    """All on one line."""
    with path.open("wb") as file:
        file.writelines((b"," if number else b"[") + line for number, line in enumerate(lines))
        file.write(b"]")


def write_parquet(path: Path, lines: Iterator[bytes]) -> None:
    """In row groups of pyarrow's default size."""
    batches = iter(lambda: list(map(json.loads, islice(lines, 10_000))), [])
    pq.write_table(pa.Table.from_batches(map(pa.RecordBatch.from_pylist, batches)), path)


WRITERS = {"jsonl": write_jsonl, "json": write_array, "parquet": write_parquet}


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    add_tokenizer(parser)
    parser.add_argument("--gigabytes", type=float, default=2, help="as JSON")
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    options = parser.parse_args()

    tokenizer = tokenizer_folder(options.tokenizer)
    for format in options.formats:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / f"chats.{format}"
            WRITERS[format](path, lines_of(options.corpus, int(options.gigabytes * 1e9)))
            before = cpu_seconds()
            seconds, *peaks = run_packline(path, tokenizer, [])
            print(
                f"{format:8} {path.stat().st_size / 1e6:,.0f} MB in {seconds:.0f} s, largest process "
                f"{max(peaks) / 1e6:.0f} MB, {(cpu_seconds() - before) / seconds:.2f} cores busy",
                flush=True,
            )


if __name__ == "__main__":
    main()
