"""The command line. Each command imports what it needs only when it runs, so `--help` is quick."""

import argparse
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from packline.cli import gc, yizhao
from packline.cli.console import STOPPED, show_log, stop_on_signals
from packline.engines.process import escape_output, freeze_imports, tune_process
from packline.errors import PacklineError, RecipeError, disk_errors, one_line

_OUTPUT = "a recipe's output.path, OUTPUT@NAME, or one version's folder"


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 when done, 1 if the run failed, and 2 for a bad call or recipe."""
    escape_output()
    options = _parser().parse_args(arguments)
    stop_on_signals()
    try:
        with show_log():
            options.command(options)
            sys.stdout.flush()
    except PacklineError as error:
        if error.report:
            print(one_line(f"Report: {error.report}"), file=sys.stderr)
        print(f"packline: {error}", file=sys.stderr)
        if getattr(options, "json", False):
            report = {"report": error.report} if error.report else {}
            print(json.dumps({"error": "\n".join(error.args)} | report))
        return 2 if isinstance(error, RecipeError) else 1
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print(f"packline: {STOPPED}", file=sys.stderr)
        return 130
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(one_line(message))  # it may quote file names that the shell filled in


class _Version(argparse.Action):
    """Looks the release up only when asked. argparse's own action would do so for every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print(f"packline {version('packline')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    # Were flags known by their first letters, each new one could break somebody's script.
    exact: Any = partial(_Parser, allow_abbrev=False)
    parser: argparse.ArgumentParser = exact(
        prog="packline",
        description="Turn chats and text into the tokenized, packed records that LLM trainers read.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print packline's release, and end")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=exact)

    init = commands.add_parser(
        "init",
        help="write a recipe for your data",
        description="Look at the data, write a recipe that runs on it, and show one sample.",
    )
    init.add_argument("data", metavar="DATA", help="a file, a folder, a glob or an s3:// URI")
    init.add_argument(
        "--tokenizer", required=True, metavar="NAME", help="a hub name, a model folder or a tokenizer file"
    )
    init.add_argument(
        "--columns",
        type=_columns,
        default={},
        metavar="FIELD=COLUMN,…",
        help="as in prompt=question,completion=answer",
    )
    init.add_argument(
        "--recipe", default="recipe.yaml", metavar="FILE", help="the file to write (default: recipe.yaml)"
    )
    _add_overrides(init)
    init.set_defaults(command=_init)

    run = commands.add_parser("run", help="run a recipe", description="Run a recipe and publish its output.")
    run.add_argument("recipe", metavar="RECIPE", help="a YAML file")
    _add_overrides(run)
    _add_date(run)
    run.add_argument("--json", action="store_true", help="print the result as one JSON object")
    run.add_argument(
        "--rebuild",
        action="append",
        default=[],
        metavar="STAGE",
        help="do this stage again, such as export or tokenize, whatever is stored; may be repeated",
    )
    run.add_argument("--no-publish", action="store_true", help="make the version, and leave latest alone")
    run.set_defaults(command=_run)

    inspect = commands.add_parser(
        "inspect",
        help="show a recipe's first samples, or a written row, and which tokens are trained",
        description="Show each source's first samples, or an output's row, and which tokens are trained.",
    )
    inspect.add_argument("target", metavar="RECIPE|OUTPUT", help=f"a YAML file; or {_OUTPUT}")
    _add_overrides(inspect)
    _add_date(inspect)
    inspect.add_argument("-n", dest="records", type=_count, metavar="N", help="of each source (default: 3)")
    inspect.add_argument("--row", type=_row, metavar="N", help="of an output, from 0 (default: 0)")
    inspect.add_argument("--split", metavar="NAME", help="of an output (default: train)")
    inspect.add_argument("--full", action="store_true", help="don't shorten long stretches of text")
    inspect.set_defaults(command=_inspect)

    verify = commands.add_parser(
        "verify",
        help="read an output back, and name any file that is damaged",
        description="Read every file of an output, or of a copy, and check it against the manifest.",
    )
    verify.add_argument("output", metavar="OUTPUT", help=_OUTPUT)
    verify.set_defaults(command=_verify)

    path = commands.add_parser("path", help="print the folder of an output's latest version")
    path.add_argument("output", metavar="OUTPUT", help=_OUTPUT)
    path.set_defaults(command=_path)

    versions = commands.add_parser("versions", help="list an output's versions, with their tags")
    versions.add_argument("output", metavar="OUTPUT", help="a recipe's output.path")
    versions.add_argument("--json", action="store_true", help="print them as one JSON list")
    versions.set_defaults(command=_versions)

    tag = commands.add_parser(
        "tag",
        help="name a version, or make it the latest",
        description="Name a version, so that OUTPUT@NAME means it and gc keeps it. latest is a name too.",
    )
    tag.add_argument("output", metavar="OUTPUT", help=_OUTPUT)
    tag.add_argument("name", metavar="NAME", help="such as v1, or latest")
    tag.add_argument(
        "version",
        nargs="?",
        metavar="VERSION",
        help="a fingerprint or its first digits, or a tag (default: the version that OUTPUT means)",
    )
    tag.add_argument("--delete", action="store_true", help="delete the tag, and keep its version")
    tag.set_defaults(command=_tag)

    diff = commands.add_parser(
        "diff",
        help="show what differs between two versions",
        description="Show the settings and counts that differ, and the records added, removed or moved.",
    )
    diff.add_argument("old", metavar="OLD", help=_OUTPUT)
    diff.add_argument("new", metavar="NEW", help="likewise")
    diff.add_argument(
        "-n",
        dest="records",
        type=_count,
        default=5,
        metavar="N",
        help="records to list of each kind (default: 5)",
    )
    diff.add_argument("--json", action="store_true", help="print the difference as one JSON object")
    diff.set_defaults(command=_diff)

    clear = commands.add_parser(
        "gc",
        help="delete abandoned work, and the shards that no version needs",
        description="Delete abandoned work, and the shards that no version needs. It is safe beside runs.",
    )
    gc.add_flags(clear)
    _add_overrides(clear)

    summary = "write one MindRecord file, as YiZhao's script does"
    yizhao.add_flags(commands.add_parser("yizhao", help=summary, allow_abbrev=True))  # as that script has it
    return parser


def _add_date(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--date", metavar="DAY", help="the day that {{ ds }} stands for (default: today in UTC)"
    )


def _add_overrides(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--set",
        action="append",
        default=[],
        type=_setting,
        metavar="KEY=VALUE",
        help="replace a key of the recipe, as in pack.length=4096; may be repeated",
    )


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 1_000_000:
        raise argparse.ArgumentTypeError(f"expected a number from 1 to 1,000,000, found {text!r}")
    return int(text)


def _row(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise argparse.ArgumentTypeError(f"expected a row's number, from 0, found {text!r:.40}")
    return int(text)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, as in pack.length=4096, found {text!r}")
    return key.strip(), value


def _columns(text: str) -> dict[str, str]:
    pairs = [each.partition("=") for each in re.split(r",(?=\s*\w+\s*=)", text)]
    if not all(field.strip() and column.strip() for field, _, column in pairs):
        raise argparse.ArgumentTypeError(
            f"expected pairs such as prompt=question,completion=answer, found {text!r}"
        )
    return {field.strip(): column.strip() for field, _, column in pairs}


def _init(options: argparse.Namespace) -> None:
    from packline.cli.init import init

    with disk_errors():
        init(options.data, options.tokenizer, options.columns, Path(options.recipe), dict(options.set))


def _run(options: argparse.Namespace) -> None:
    tune_process()
    from dataclasses import asdict

    from packline import Recipe, run
    from packline.cli.summary import summary

    freeze_imports()
    with redirect_stdout(sys.stderr):  # a transform may print
        recipe = Recipe.load(options.recipe, dict(options.set))
        result = run(recipe, date=options.date, rebuild=options.rebuild, publish=not options.no_publish)
    print(json.dumps(asdict(result)) if options.json else summary(result))


def _inspect(options: argparse.Namespace) -> None:
    from packline.output.names import split_name
    from packline.output.vocabulary_file import VOCABULARY

    path = Path(os.path.expanduser(options.target))
    is_in_version = path.suffix not in (".yaml", ".yml") and os.path.exists(path.parent / VOCABULARY)
    wants_a_row = options.row is not None or options.split
    if os.path.isfile(path) and (is_in_version or wants_a_row):
        raise RecipeError(f"{path} is a file. To see a written row, give {_OUTPUT}.")
    is_output = "://" in options.target or os.path.isdir(path) or wants_a_row
    if not is_output and "@" in path.name and not os.path.isfile(path):
        with disk_errors():
            is_output = split_name(path)[0].exists
    if not is_output:
        _inspect_recipe(options)
    elif options.set or options.date or options.records:
        raise RecipeError("--set, --date and -n are for a recipe. For an output, choose a row with --row.")
    else:
        from packline.cli.outputs import inspect_row

        inspect_row(options.target, options.split, options.row or 0, shorten=not options.full)


def _inspect_recipe(options: argparse.Namespace) -> None:
    from packline import Recipe
    from packline.cli.inspect import show
    from packline.preview.records import Preview
    from packline.recipe.dates import interval_of

    recipe = Recipe.load(options.target, dict(options.set))
    with disk_errors():
        preview = Preview(recipe, interval_of(options.date))
        records = preview.records(options.records or 3)
    show(records, preview.vocabulary, shorten=not options.full)


def _verify(options: argparse.Namespace) -> None:
    tune_process()
    from packline.cli.outputs import verify_output

    verify_output(options.output)


def _versions(options: argparse.Namespace) -> None:
    from packline.cli.versions import list_versions

    list_versions(options.output, as_json=options.json)


def _tag(options: argparse.Namespace) -> None:
    from packline.cli.versions import tag_version

    tag_version(options.output, options.name, options.version, delete=options.delete)


def _diff(options: argparse.Namespace) -> None:
    from packline.cli.versions import diff_versions

    diff_versions(options.old, options.new, options.records, as_json=options.json)


def _path(options: argparse.Namespace) -> None:
    from packline.output.names import find_version

    with disk_errors():
        folder = str(find_version(options.output))
    if sys.stdout.isatty():
        print(one_line(folder))
    else:  # as in `$(packline path out)`, which needs the very name
        sys.stdout.buffer.write(os.fsencode(folder) + b"\n")
