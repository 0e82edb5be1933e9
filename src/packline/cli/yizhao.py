"""`packline yizhao`: the flags of YiZhao's preparation script, and its one output file."""

import argparse
import os
import tempfile
from pathlib import Path

from packline.errors import PacklineError, RecipeError, disk_errors, one_line

# At this size, header and pages have MindSpore's default sizes, so the file can be listed with the script's.
_ONE_FILE_BYTES = 1 << 41

# Errors name recipe keys. Here they must name flags.
_FLAGS = {
    "The recipe: ": "",
    "tokenizer.path": "--vocab_file",
    ", or remove the preset or pattern": "",
    "sources[0].path": "--ori_data_file_path",
    "under `sources`": "in --ori_data_file_path",
    "`sources`": "--ori_data_file_path",
    "pack.length": "--seq_length",
    "engine.workers": "--num_proc",
    "max_rejected": "--max_rejected",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    add = parser.add_argument
    add("--vocab_file", default="tokenizer.model", help="YiZhao's tiktoken rank file")
    add("--ori_data_file_path", default="alpaca_data.jsonl", help="a file, or a folder of jsonl files")
    add("--output_file", default="alpaca_yizhao_tokenized.mindrecord", help="written with its .db index")
    add("--seq_length", type=int, default=8192, help="tokens in a row")
    add("--aggregated_multitask", type=_boolean, default=True, help="True packs several chats into a row")
    add("--num_proc", type=int, default=4, help="worker processes")
    add("--max_rejected", type=float, default=1.0, help="fail if a larger share of the records is left out")
    parser.set_defaults(command=_run)


def _boolean(text: str) -> bool:
    words = dict.fromkeys(["true", "yes", "1"], True) | dict.fromkeys(["false", "no", "0"], False)
    if text.lower() not in words:
        raise argparse.ArgumentTypeError(f"expected True or False, found {text!r}")
    return words[text.lower()]


def _run(options: argparse.Namespace) -> None:
    target = Path(os.path.abspath(options.output_file))
    if target.is_dir():
        raise RecipeError(f"--output_file: {target} is a folder. Give the name of a file.")
    if not os.path.exists(options.vocab_file):
        raise RecipeError(
            f"--vocab_file: {options.vocab_file} does not exist. Give YiZhao's tokenizer.model."
        )
    # Hidden, so that neither a trainer nor a later run takes the lists of rejects for data.
    aside = target.parent / ".packline" / target.name
    try:
        with disk_errors():
            aside.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=aside) as scratch:
                _convert(options, target, aside, Path(scratch))
    except PacklineError as error:
        lines = error.args
        for key, flag in _FLAGS.items():
            lines = tuple(line.replace(key, flag) for line in lines)
        raise type(error)(*lines) from None


def _convert(options: argparse.Namespace, target: Path, aside: Path, scratch: Path) -> None:
    from packline.cli.summary import record_lines, row_line
    from packline.pipeline import run_to_file
    from packline.recipe import Recipe

    recipe = Recipe(
        name="yizhao",
        sources=[{"path": options.ori_data_file_path, "format": "jsonl", "schema": "messages"}],
        tokenizer={"path": options.vocab_file, "preset": "yizhao"},
        pack={
            "length": options.seq_length,
            "strategy": "in_order" if options.aggregated_multitask else "none",
            "overflow": "truncate",
        },
        output={"path": aside, "trainer": "yizhao", "max_shard_size": _ONE_FILE_BYTES},
        max_rejected=options.max_rejected,
        store=scratch,
        engine={"workers": options.num_proc},
    )
    records, tally, rejects = run_to_file(recipe, target)
    lines = [*record_lines(records, rejects), f"{row_line(tally, options.seq_length)}: {target}"]
    print(*map(one_line, lines), sep="\n")
