"""Every command with its flags. A command's function gets each flag as a keyword argument."""

import argparse
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

from packline.errors import one_line

OUTPUT_FORMS = "a recipe's output.path, OUTPUT@NAME, or one version's folder"

_LEAST_HOURS = 0.1  # a running job renews its lease every minute


def _number(kind: Callable[[str], Any], least: float, most: float, expected: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        with suppress(ValueError):
            if least <= (number := kind(text)) <= most:
                return number
        raise argparse.ArgumentTypeError(f"expected {expected}, found {text!r:.40}")

    return convert


_count = _number(int, 1, 1_000_000, "a number from 1 to 1,000,000")
_row = _number(int, 0, 10**18, "a row's number, from 0")
_versions = _number(int, 1, math.inf, "1 or more, since the latest always stays")
_some_hours = _number(
    float, _LEAST_HOURS, math.inf, f"0, or at least {_LEAST_HOURS}, since a running job would seem abandoned"
)


def _hours(text: str) -> float:
    return 0.0 if re.fullmatch(r"0*\.?0+", text) else float(_some_hours(text))


def _condition(text: str) -> tuple[str, str]:
    field, equals, value = text.partition("=")
    if not field.strip() or not equals:
        raise argparse.ArgumentTypeError(f"expected FIELD=VALUE, as in customer=acme, found {text!r}")
    return field.strip(), value


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, as in pack.length=4096, found {text!r}")
    return key.strip(), value


def _columns(text: str) -> dict[str, list[str]]:
    """Each field with its columns. A field that is given several times gets several columns."""
    pairs = [each.partition("=") for each in re.split(r",(?=\s*\w+\s*=)", text)]
    if not all(field.strip() and column.strip() for field, _, column in pairs):
        raise argparse.ArgumentTypeError(
            f"expected pairs such as prompt=question,completion=answer, found {text!r}"
        )
    columns: dict[str, list[str]] = {}
    for field, _, column in pairs:
        columns.setdefault(field.strip(), []).append(column.strip())
    return columns


def _boolean(text: str) -> bool:
    words = dict.fromkeys(["true", "yes", "1"], True) | dict.fromkeys(["false", "no", "0"], False)
    if text.lower() not in words:
        raise argparse.ArgumentTypeError(f"expected True or False, found {text!r}")
    return words[text.lower()]


Flag = tuple[str, dict[str, Any]]


def _flag(name: str, metavar: str | None, help: str, **options: Any) -> Flag:
    return name, {"metavar": metavar, "help": help, **options}


def _switch(name: str, help: str, **options: Any) -> Flag:
    return name, {"action": "store_true", "help": help, **options}


_repeated = partial(_flag, action="append", default=[])
_json = partial(_switch, "--json", dest="as_json")

_OUTPUT = _flag("output", "OUTPUT", OUTPUT_FORMS)
_DATE = _flag("--date", "DAY", "the day that {{ ds }} stands for (default: today in UTC)")
_SET = _repeated(
    "--set",
    "KEY=VALUE",
    "replace a key of the recipe, as in pack.length=4096; may be repeated",
    type=_setting,
    dest="overrides",
)


class Command(NamedTuple):
    function: str  # module:function, relative to `packline.cli`
    summary: str
    flags: list[Flag]
    more: str = ""  # a longer description, for the command's own --help


COMMANDS = {
    "init": Command(
        "samples.init:init",
        "write a recipe for your data",
        [
            _flag(
                "data",
                "DATA",
                "a file, a folder, a glob, a URI, or a data set on the hub, as in openai/gsm8k",
            ),
            _flag("--config", "NAME", "the configuration of a data set on the hub"),
            _flag(
                "--tokenizer", "NAME", "a hub name, or the path or URI of a model folder or tokenizer file"
            ),
            _flag("--trainer", "NAME", "the trainer to write for, such as trl, llamafactory or messages"),
            _flag("--task", "NAME", "sft, preference, reward, kto or rl (default: by the records)"),
            _flag(
                "--columns",
                "FIELD=COLUMN,…",
                "as in prompt=question,completion=answer. Repeat a field to join columns",
                type=_columns,
                default={},
            ),
            _flag("--recipe", "FILE", "the file to write (default: recipe.yaml)", default="recipe.yaml"),
            _SET,
        ],
        "Look at the data, write a recipe that runs on it, and show one sample.",
    ),
    "run": Command(
        "run:run_recipe",
        "run a recipe",
        [
            _flag("recipe", "RECIPE", "a YAML file"),
            _SET,
            _DATE,
            _json("print the result as one JSON object"),
            _repeated(
                "--rebuild",
                "STAGE",
                "do this stage again, such as export, whatever is stored; may be repeated",
            ),
            _switch("--no-publish", "make the version, and leave latest alone"),
        ],
        "Run a recipe and publish its output.",
    ),
    "inspect": Command(
        "samples.inspect:inspect",
        "show a recipe's first samples, or a written row, and which tokens are trained",
        [
            _flag("target", "RECIPE|OUTPUT", f"a YAML file; or {OUTPUT_FORMS}"),
            _SET,
            _DATE,
            _flag("-n", "N", "records to show of each source (default: 3)", dest="records", type=_count),
            _flag("--row", "N", "the row of an output, from 0 (default: 0)", type=_row),
            _flag("--split", "NAME", "the split of an output (default: train)"),
            _switch("--full", "don't shorten long texts and long chats"),
        ],
    ),
    "verify": Command(
        "outputs.verify:verify_output",
        "read an output back, and name any file that is damaged",
        [_OUTPUT],
        "Read every file of an output, or of a copy, and check it against the manifest.",
    ),
    "path": Command(
        "outputs.versions:print_path", "print the folder of an output's latest version", [_OUTPUT]
    ),
    "versions": Command(
        "outputs.versions:list_versions",
        "list an output's versions, with their tags",
        [_flag("location", "OUTPUT", "a recipe's output.path"), _json("print the versions as one JSON list")],
    ),
    "tag": Command(
        "outputs.versions:tag_version",
        "name a version, or make it the latest",
        [
            _flag("location", "OUTPUT", OUTPUT_FORMS),
            _flag("name", "NAME", "such as v1, or latest"),
            _flag(
                "version",
                "VERSION",
                "a fingerprint, its first digits or a tag (default: what OUTPUT means)",
                nargs="?",
            ),
            _switch("--delete", "delete the tag, and keep its version"),
        ],
        "Name a version, so that OUTPUT@NAME means it and gc keeps it. latest is a name too.",
    ),
    "diff": Command(
        "outputs.versions:diff_versions",
        "show what differs between two versions",
        [
            _flag("old", "OLD", OUTPUT_FORMS),
            _flag("new", "NEW", OUTPUT_FORMS),
            _flag(
                "-n", "N", "records to list of each kind (default: 5)", dest="listed", type=_count, default=5
            ),
            _json("print the difference as one JSON object"),
        ],
        "Show the settings and counts that differ, and the records added, removed or moved.",
    ),
    "find": Command(
        "outputs.find:find",
        "list the rows and source lines that have some words, or a kept field's value",
        [
            _OUTPUT,
            _flag("--text", "WORDS", "these words in this order, whatever their case and spacing"),
            _repeated(
                "--where",
                "FIELD=VALUE",
                "the id, the source's name or a field in output.keep; may be repeated",
                type=_condition,
            ),
            _json("print the matches as one JSON list"),
        ],
        "Search every split of one version. A record must match all that is given.",
    ),
    "gc": Command(
        "outputs.gc:collect_garbage",
        "delete abandoned work, and the shards that no version needs",
        [
            _flag("target", "RECIPE|OUTPUT", "a YAML file, or its output.path"),
            _flag(
                "--keep", "N", "keep only the N newest versions, and any tagged or being read", type=_versions
            ),
            _switch("--forget", "delete the text of every record that the latest version no longer has"),
            _switch("--dry-run", "say what would go, and delete nothing"),
            _flag(
                "--expiry",
                "HOURS",
                "how long an unfinished run's work is kept (default: 24). --forget implies 0",
                type=_hours,
            ),
            _SET,
        ],
        "Delete abandoned work, and the shards that no version needs. It is safe beside runs.",
    ),
    "yizhao": Command(
        "yizhao:convert",
        "write one MindRecord file, as YiZhao's script does",
        [
            _flag("--vocab_file", None, "YiZhao's tiktoken rank file", default="tokenizer.model"),
            _flag(
                "--ori_data_file_path",
                None,
                "a file, or a folder of jsonl files",
                default="alpaca_data.jsonl",
            ),
            _flag(
                "--output_file",
                None,
                "written with its .db index",
                default="alpaca_yizhao_tokenized.mindrecord",
            ),
            _flag("--seq_length", None, "tokens in a row", type=int, default=8192),
            _flag(
                "--aggregated_multitask",
                None,
                "True packs several chats into a row",
                type=_boolean,
                default=True,
            ),
            _flag("--num_proc", None, "worker processes", type=int, default=4),
            _flag(
                "--max_rejected",
                None,
                "fail if a larger share of the records is left out",
                type=float,
                default=1.0,
            ),
        ],
    ),
}
# YiZhao's script accepts abbreviated flags. Other commands don't, since a new flag could break a script.
_AS_YIZHAO: dict[str, Any] = {"allow_abbrev": True, "formatter_class": argparse.ArgumentDefaultsHelpFormatter}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(one_line(message))  # it may quote file names that the shell filled in


class _Version(argparse.Action):
    """The --version flag. Unlike argparse's own action, it looks up the release only when it is used."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from importlib.metadata import version

        print(f"packline {version('packline')}")
        parser.exit()


def parser() -> argparse.ArgumentParser:
    about = "Turn chats and text into the tokenized, packed rows that LLM trainers read."
    top = _Parser(prog="packline", description=about, allow_abbrev=False)
    top.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="print packline's release"
    )
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        style = _AS_YIZHAO if name == "yizhao" else {"allow_abbrev": False}
        own = commands.add_parser(
            name, help=command.summary, description=command.more or command.summary, **style
        )
        own.set_defaults(function=command.function)
        for flag, options in command.flags:
            own.add_argument(flag, **options)
    return top
