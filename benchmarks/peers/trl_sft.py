"""TRL's preparation of chats, with packing and loss on the replies alone. Prints its time and its output.

    python benchmarks/peers/trl_sft.py TOKENIZER_FOLDER LENGTH SCRATCH_FOLDER WORKERS FILE...

On the clock are loading the tokenizer and the data, and the trainer's `_prepare_dataset`. The model and the
rest of the trainer are not.
"""

import json
import os
import sys
import time
from typing import Any

# No look-up of the hub on the clock, and no threads to compete with the worker processes.
os.environ |= {"HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}

import datasets
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer


class TimedTrainer(SFTTrainer):
    def _prepare_dataset(self, *args: Any, **kwargs: Any) -> datasets.Dataset:
        started = time.perf_counter()
        rows = super()._prepare_dataset(*args, **kwargs)
        self.seconds = time.perf_counter() - started
        return rows


def load_chats(files: list[str], cache: str, workers: int) -> datasets.Dataset:
    processes = workers if len(files) >= workers else None  # it shares out whole files
    chats = datasets.Dataset.from_json(files, cache_dir=cache, num_proc=processes)
    if "conversations" in chats.column_names:
        chats = chats.rename_column("conversations", "messages")
    # Any other column would be copied at each step.
    return chats.select_columns([name for name in chats.column_names if name in ("messages", "tools")])


def main(tokenizer_folder: str, length: str, scratch: str, workers: str, *files: str) -> None:
    datasets.disable_progress_bars()
    started = time.perf_counter()
    # AutoTokenizer may put a class's own pre-tokenizer in place of the file's.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tokenizer_folder)
    chats = load_chats(list(files), f"{scratch}/cache", int(workers))
    loading_seconds = time.perf_counter() - started

    tiny = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
    )
    settings = SFTConfig(
        output_dir=scratch,
        use_cpu=True,
        report_to="none",
        packing=True,
        assistant_only_loss=True,
        max_length=int(length),
        dataset_num_proc=int(workers),
    )
    trainer = TimedTrainer(LlamaForCausalLM(tiny), settings, train_dataset=chats, processing_class=tokenizer)
    rows = trainer.train_dataset
    written = [each["filename"] for each in rows.cache_files]
    seconds, tokens = loading_seconds + trainer.seconds, sum(map(sum, rows["seq_lengths"]))
    print(json.dumps({"seconds": seconds, "rows": len(rows), "tokens": tokens, "files": written}))


if __name__ == "__main__":
    main(*sys.argv[1:])
