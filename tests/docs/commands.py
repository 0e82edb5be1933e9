"""Shell blocks. packline's commands are run. Others would install, serve or measure, so are looked up."""

import argparse
import re
import runpy
import shlex
import sys
import tomllib
from unittest.mock import patch

import pytest

from packline.cli import main
from tests.support import ROOT

_VARYING = re.compile(r"\d+\.\d (s|KB)\b|\d{4}-\d\d-\d\d \d\d:\d\d")
_FINGERPRINT = re.compile(r"[0-9a-f]{16}")


def shell(_, text):
    for line in text.replace("\\\n", " ").splitlines():
        for command in line.split(" && "):
            _follow(command)


def console(work, text):
    """Each command must print what follows it. `…` stands for anything.

    Seconds, times and sizes may differ. So may a fingerprint, if it stands for one version on the whole page.
    """
    before, *parts = re.split(r"(?m)^\$ (.*)\n", text)
    assert not before
    for command, shown in zip(parts[::2], parts[1::2], strict=True):
        work.capsys.readouterr()
        for in_docs, real in work.fingerprints.items():
            command = re.sub(rf"\b{in_docs[:4]}\w*", real, command)
        _follow(command)
        output, progress = work.capsys.readouterr()
        printed, shown = (_VARYING.sub("~", each).strip() for each in (progress + output, shown))
        pattern = _FINGERPRINT.sub("([0-9a-f]{16})", ".*".join(map(re.escape, shown.split("…"))))
        found = re.fullmatch(pattern, printed, re.DOTALL)
        assert found, printed
        for in_docs, real in zip(_FINGERPRINT.findall(shown), found.groups(), strict=True):
            assert work.fingerprints.setdefault(in_docs, real) == real


def _follow(command):
    match shlex.split(command, comments=True):
        case []:
            pass
        case ["packline", *arguments]:
            assert main(arguments) == 0
        case ["make", *targets]:
            assert set(targets) <= _make_targets()
        case ["pip", "install", target] if found := re.fullmatch(r"\.(?:\[(.*)\])?", target):
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert set(re.findall(r"[^,]+", found[1] or "")) <= extras.keys()
        case ["docker", "compose", "up", "--build"]:  # tests/airflow/test_compose.py runs its services
            assert (ROOT / "docker-compose.yml").is_file()
        case [".venv/bin/python", "-m", module]:
            assert (ROOT / f"{module.replace('.', '/')}.py").is_file()
        case [".venv/bin/python", script, *arguments]:
            _parse_arguments(ROOT / script, arguments)
        case [python, script, *_] if found := re.fullmatch(r"(\.venvs/\w+)/bin/python", python):
            assert f"{found[1]}/ready" in _make_targets()
            assert (ROOT / script).is_file()
        case _:
            pytest.fail(f"Teach tests/docs/commands.py how to check `{command}`.")


def _make_targets():
    def spelled_out(loop):
        return " ".join(loop[2].replace("$(name)", name) for name in loop[1].split())

    text = re.sub(r"\$\(foreach name,([^,]*),(\S*)\)", spelled_out, (ROOT / "Makefile").read_text())
    return {name for names in re.findall(r"(?m)^([\w./ -]+):(?!=)", text) for name in names.split()}


class _Parsed(Exception):
    pass


def _parse_arguments(script, arguments):
    """Run a script until its own parser has taken them."""
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        parse(parser)
        raise _Parsed

    assert ".parse_args()" in script.read_text(), "it would run to its end"
    with (
        patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        patch.object(sys, "argv", [str(script), *arguments]),
        patch.object(sys, "path", [str(script.parent), *sys.path]),
        pytest.raises(_Parsed),
    ):
        runpy.run_path(str(script), run_name="__main__")
