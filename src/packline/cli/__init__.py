"""The command line. Each command imports what it needs only when it runs, so `--help` is quick."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from packline.cli import yizhao
from packline.cli.console import show_log
from packline.errors import PacklineError, RecipeError, disk_errors


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 1 if the run failed, and 2 for a bad call or recipe."""
    options = _parser().parse_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it too stops the workers
    try:
        with show_log():
            options.command(options)
    except PacklineError as error:
        print(f"packline: {error}", file=sys.stderr)
        if getattr(options, "json", False):
            print(json.dumps({"error": str(error)}))
        return 2 if isinstance(error, RecipeError) else 1
    except KeyboardInterrupt:
        print("packline: stopped. A rerun keeps the finished work.", file=sys.stderr)
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="packline", description="Turn chats into the tokenized, packed records that LLM trainers read."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="run a recipe", description="Run a recipe and publish its output.")
    run.add_argument("recipe", metavar="RECIPE", help="a YAML file")
    run.add_argument(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="KEY=VALUE",
        help="replace a key of the recipe, as in pack.length=4096; may be repeated",
    )
    run.add_argument("--date", metavar="DAY", help="the day that {{ ds }} stands for (default: today in UTC)")
    run.add_argument("--json", action="store_true", help="print the result as one JSON object")
    run.set_defaults(command=_run)

    path = commands.add_parser("path", help="print the folder of an output's latest version")
    path.add_argument("output", metavar="OUTPUT", help="a recipe's output.path, or one version's folder")
    path.set_defaults(command=_path)

    yizhao.add_flags(commands.add_parser("yizhao", help="write one MindRecord file, as YiZhao's script does"))
    return parser


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, as in pack.length=4096, found {text!r}")
    return key.strip(), value


def _run(options: argparse.Namespace) -> None:
    from dataclasses import asdict

    from packline import Recipe, run
    from packline.cli.summary import summary
    from packline.engines.process import tune_process

    tune_process()
    result = run(Recipe.load(options.recipe, dict(options.set)), date=options.date)
    print(json.dumps(asdict(result)) if options.json else summary(result))


def _path(options: argparse.Namespace) -> None:
    from packline.store.output import find_version

    with disk_errors():
        print(find_version(Path(os.path.abspath(options.output))))
