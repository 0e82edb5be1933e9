"""`packline yizhao`: take the flags of YiZhao's preparation script, and write its one output file."""

import os
import tempfile
from pathlib import Path

from packline.cli.summary import record_lines, row_line
from packline.errors import RecipeError, disk_errors, one_line, spelled
from packline.recipe import Recipe
from packline.single_file import run_to_file

# This size gives MindSpore's default header and page sizes, so the file can be listed with the script's own.
_ONE_FILE_BYTES = 1 << 41

# This command has no recipe, so its errors name these flags in place of the recipe's keys.
_FLAGS = {
    "tokenizer.path": "--vocab_file",
    "tokenizer.preset": "",
    "sources[0].path": "--ori_data_file_path",
    "sources": "in --ori_data_file_path",
    "source": " to the source of a recipe for `packline run`, as this command has no such flag",
    "pack.length": "--seq_length",
    "engine.workers": "--num_proc",
    "max_rejected": "--max_rejected",
}


def convert(
    vocab_file: str,
    ori_data_file_path: str,
    output_file: str,
    seq_length: int,
    aggregated_multitask: bool,
    num_proc: int,
    max_rejected: float,
) -> None:
    target = Path(os.path.abspath(output_file))
    if target.is_dir():
        raise RecipeError(f"--output_file: {target} is a folder. Give the name of a file.")
    if not os.path.exists(vocab_file):
        raise RecipeError(f"--vocab_file: {vocab_file} does not exist. Give YiZhao's tokenizer.model.")
    # The folder is hidden, so that no trainer or later run mistakes the lists of rejects for data.
    aside = target.parent / ".packline" / target.name
    with spelled(lambda setting: _FLAGS.get(setting.key, str(setting))), disk_errors():
        aside.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=aside) as scratch:
            strategy = "in_order" if aggregated_multitask else "none"
            recipe = Recipe(
                name="yizhao",
                sources=[
                    {
                        "path": ori_data_file_path,
                        "format": "jsonl",
                        "schema": "messages",
                        "special_tokens": "none",
                    }
                ],
                tokenizer={"path": vocab_file, "preset": "yizhao"},
                pack={"length": seq_length, "strategy": strategy, "overflow": "truncate"},
                output={"path": aside, "trainer": "yizhao", "max_shard_size": _ONE_FILE_BYTES},
                max_rejected=max_rejected,
                store=scratch,
                engine={"workers": num_proc},
            )
            records, tally, rejects = run_to_file(recipe, target)
    lines = [*record_lines(records, rejects), f"{row_line(tally, seq_length)}: {target}"]
    print(*map(one_line, lines), sep="\n")
