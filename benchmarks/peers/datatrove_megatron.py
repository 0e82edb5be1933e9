"""datatrove's tokenizer of texts into Megatron's files. Prints seconds, rows and files.

python benchmarks/peers/datatrove_megatron.py TOKENIZER_FOLDER SCRATCH_FOLDER WORKERS CORPUS_FOLDER
"""

import json
import os
import sys
import time
from pathlib import Path

import orjson  # noqa: F401  (the reader would import it on the clock)
import tokenizers
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens.megatron_tokenizer import MegatronDocumentTokenizer

FILES = "**/*.jsonl"


def main(tokenizer_folder: str, scratch: str, workers: str, corpus: str) -> None:
    if not tokenizers.__version__.startswith("0."):
        sys.exit(f"datatrove needs tokenizers below 1.0, and {sys.prefix} has {tokenizers.__version__}.")
    # It shares out whole files. Where those don't divide evenly, the tokenizer's threads fill the cores.
    files = len(list(Path(corpus).glob(FILES)))
    tasks = min(files, int(workers))
    os.environ["TOKENIZERS_PARALLELISM"] = "true" if files % int(workers) else "false"
    end_token = json.loads(Path(tokenizer_folder, "tokenizer_config.json").read_text())["eos_token"]

    started = time.perf_counter()
    pipeline = [
        JsonlReader(corpus, glob_pattern=FILES, add_file_path=False),
        MegatronDocumentTokenizer(
            f"{scratch}/out",
            tokenizer_name_or_path=f"{tokenizer_folder}/tokenizer.json",
            eos_token=end_token,
        ),
    ]
    # Forked workers need not import anything again.
    stats = LocalPipelineExecutor(pipeline, tasks, tasks, f"{scratch}/logs", start_method="fork").run()
    seconds = time.perf_counter() - started

    written = sorted(map(str, Path(scratch, "out").glob("*.bin")))
    print(json.dumps({"seconds": seconds, "rows": stats.stats[-1]["tokens"].n, "files": written}))


if __name__ == "__main__":
    main(*sys.argv[1:])
