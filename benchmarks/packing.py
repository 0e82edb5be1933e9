"""Compare the rows that each strategy uses with the fewest possible, ceil(tokens / length).

python benchmarks/packing.py CORPUS_FOLDER
"""

import argparse
import math
import tempfile
from pathlib import Path

import packline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="hub name or folder"
    )
    options = parser.parse_args()

    print("length  strategy  too long  groups    fewest      rows     over")
    with tempfile.TemporaryDirectory() as scratch:
        for length in (512, 1024, 2048, 8192):
            for strategy in ("best_fit", "in_order"):
                recipe = packline.Recipe(
                    name="packing",
                    sources=[{"path": options.corpus}],
                    tokenizer={"path": options.tokenizer},
                    pack={"length": length, "strategy": strategy},
                    output={"path": f"{scratch}/out"},
                    store=f"{scratch}/store",
                    max_rejected=1,
                )
                result = packline.run(recipe)
                rows, fewest = (
                    result.splits["train"]["rows"],
                    math.ceil(result.splits["train"]["tokens"] / length),
                )
                too_long, groups = (
                    result.records["rejected"].get("too_long", 0),
                    result.stages["pack"]["built"],
                )
                over = rows / fewest - 1
                print(f"{length:6}  {strategy}  {too_long:8}  {groups:6}  {fewest:8}  {rows:8}  {over:7.3%}")


if __name__ == "__main__":
    main()
