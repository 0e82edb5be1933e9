"""An unchanged rerun against the first run, and a corpus against one a tenth of its size.

python benchmarks/growth.py TEN_COPIES HUNDRED_COPIES
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from harness import Measure, add_tokenizer, pin_cores, run_recipe, tokenizer_folder, write_recipe


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def run_twice(corpus: Path, tokenizer: Path, settings: list[str]) -> tuple[Measure, Measure]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        recipe = write_recipe(folder, corpus, tokenizer)
        first = run_recipe(recipe, settings)
        result = json.loads(next(folder.glob("out/runs/*/run.json")).read_text())
        again = run_recipe(recipe, settings)
        stages = ", ".join(f"{name} {each['seconds']:.1f}" for name, each in result["stages"].items())
        kinds = ("export", "tokenize", "pack")
        stored = ", ".join(f"{kind} {size_of(folder / '.packline' / kind) / 1e6:.0f}" for kind in kinds)
        print(
            f"{size_of(corpus) / 1e6:.0f} MB, {result['records']['read']:,} records, "
            f"{result['splits']['train']['tokens']:,} tokens: {first.seconds:.1f} s ({stages}), "
            f"rerun {again.seconds:.2f} s. MB stored: {stored}, output {size_of(folder / 'out') / 1e6:.0f}",
            flush=True,
        )
        return first, again


def median(measures: tuple[Measure, ...]) -> Measure:
    return Measure(*map(statistics.median, zip(*measures, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("small", type=Path)
    parser.add_argument("large", type=Path)
    add_tokenizer(parser)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="passed to packline")
    options = parser.parse_args()
    tokenizer = tokenizer_folder(options.tokenizer)
    pin_cores()

    corpora = (options.small.resolve(), options.large.resolve())
    rounds = [
        [each for corpus in corpora for each in run_twice(corpus, tokenizer, options.set)]
        for _ in range(options.runs)
    ]
    small, rerun, large, _ = map(median, zip(*rounds, strict=True))
    print(f"rerun: {rerun.seconds:.2f} s, {rerun.seconds / small.seconds:.3f} of the first run")
    for name, scale, one, other in zip(Measure._fields, (1, 1e6, 1e6), small, large, strict=True):
        unit = name.replace("_bytes", " MB")
        print(f"{unit}: {one / scale:.1f} and {other / scale:.1f}, {other / one:.2f} times")


if __name__ == "__main__":
    main()
