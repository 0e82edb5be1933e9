"""Python blocks, and the settings that the docs give for other programs."""

import ast
import re
import shlex
import subprocess
from pathlib import Path
from unittest.mock import patch

import yaml

import packline
from tests.support import printed_lines


def python(work, text):
    """A comment after `print` is what it prints. A first comment that names a file saves the block there."""
    if file := re.match(r"# (\w+\.py)\b", text):
        (work.folder / file[1]).write_text(text)
    work.capsys.readouterr()

    exec(compile(text, work.folder / "shown.py", "exec"), work.names)

    assert set(re.findall(r"print\(.*\)  # (.*)", text)) <= set(work.capsys.readouterr().out.splitlines())


def on_the_example(work, text):
    work.result = packline.run("recipes/example.yaml")
    work.names["folder"] = work.result.output
    python(work, text)


def without(owner, name, **given):
    """Run it with a stand-in, which checks the arguments, for a function that needs Spark or torch."""

    def check(work, text):
        work.names |= given
        with patch.object(owner, name, autospec=True) as function:
            python(work, text)
        function.assert_called_once()

    return check


def _printed(work):
    lines, folder = printed_lines(work.result), work.result.output
    return lines.replace(f"'{folder}'", "folder").replace(f"'{folder}/", "f'{folder}/")


def _statements(text):
    return sorted(map(ast.unparse, ast.parse(text).body))


def as_printed(work, text):
    """The slow tests in tests/trainers/ run the lines that `packline run` prints."""
    assert _statements(text) == _statements(_printed(work))


def keys_as_printed(work, text):
    assert yaml.safe_load(text) == yaml.safe_load(
        printed_lines(work.result).replace(work.result.output, "FOLDER")
    )


def command_as_printed(work, text):
    assert shlex.split(text) == shlex.split(printed_lines(work.result).replace(work.result.output, "FOLDER"))


def _commented(work):
    """The settings for another program, which are printed as comments."""
    return "\n".join(re.findall(r"(?m)^#   (.*)", _printed(work)))


def bridge_settings(work, text):
    assert _statements(text) == _statements(_commented(work))


def mindformers_settings(work, text):
    printed = _commented(work).replace(work.result.output, "FOLDER")

    assert yaml.safe_load(text) == yaml.safe_load(printed)


def megatron_settings(work, text):
    python(work, text)

    assert ast.unparse(ast.parse(text).body[-1]) in _statements(_printed(work))


def megatron_command(work, text):
    """Its arguments must be the weights and prefixes that the page's Python has found."""
    script = f'folder=$1; function pretrain_gpt.py {{ echo "$@"; }}; {text}'

    words = subprocess.check_output(["bash", "-c", script, "", work.result.output], text=True).split()

    blend = words[1 : words.index("--eval-iters")]
    assert list(map(float, blend[::2])) == work.names["weights"]
    assert blend[1::2] == work.names["prefixes"]
    assert all(Path(f"{prefix}.idx").is_file() for prefix in blend[1::2])
    assert re.findall(r"--[\w-]+", text) == re.findall(r"--[\w-]+", _printed(work))
