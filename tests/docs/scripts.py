"""Python blocks, and the settings that the docs give for other programs."""

import ast
import re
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
    """test_readers.py and test_training.py, in tests/records/, run the lines that `packline run` prints."""
    assert _statements(text) == _statements(_printed(work))


def more_than_printed(work, text):
    assert set(_statements(text)) > set(_statements(_printed(work)))


def bridge_settings(work, text):
    settings = [each for each in ast.parse(text).body if isinstance(each, ast.Assign)]

    assert all(each.targets[0].attr in _printed(work) for each in settings)
    assert ast.unparse(settings[-1].value) in _printed(work)


def mindformers_settings(work, text):
    shown, printed = yaml.safe_load(text), _printed(work).replace("folder", "FOLDER")

    assert shown["train_dataset"] == yaml.safe_load("\n".join(re.findall(r"(?m)^#   (.*)", printed)))
    assert all(f"{key}: {value}" in printed for key, value in shown["model"]["model_config"].items())


def megatron_command(work, text):
    """Its arguments must be the weights and prefixes that the page's Python has found."""
    script = f'folder=$1; function pretrain_gpt.py {{ echo "$@"; }}; {text}'

    flag, *blend, _ = subprocess.check_output(
        ["bash", "-c", script, "", work.result.output], text=True
    ).split()

    assert (flag, list(map(float, blend[::2]))) == ("--data-path", work.names["weights"])
    assert blend[1::2] == work.names["prefixes"]
    assert all(Path(f"{prefix}.idx").is_file() for prefix in blend[1::2])
