"""Text from records, file names and templates never steers the terminal, and never forges a line."""

import json
import logging
import os
import pty
import re
import subprocess
import sys
import tty
import unicodedata
from contextlib import suppress

import pytest

import packline
from tests.support import EXAMPLE_MODEL, YIZHAO, chat, need_spark, random_chats, write_lines, write_recipe

# A window's title, a bell, a return, DEL, C1's own escape, three direction controls and two line breaks.
BAD = "\x1b]0;x\x07\r\x7f\x9b\u202e\u2066\u200f\u2028\nFORGED"
SHOWN = r"\x1b]0;x\x07\r\x7f\x9b\u202e\u2066\u200f\u2028\nFORGED"
OURS = re.compile(r"\x1b\[(0|7|32|32;7)m|\r\x1b\[K")


def harmless(text, own_lines=False):
    """`own_lines` is for a sample or a transform's print, whose line breaks are meant to show."""
    rest = OURS.sub("", text)
    kinds = ("Cc", "Cf", "Cs", "Zl", "Zp")
    assert {each for each in rest if unicodedata.category(each) in kinds} <= {"\n", "\t"}, ascii(text)
    assert own_lines or not re.search(r"^\s*FORGED", rest, re.MULTILINE), text
    return text


def on_terminal(*arguments, cwd, status=0, own_lines=False):
    """All that the command writes to a terminal, which must be harmless."""
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    command = [sys.executable, "-m", "packline", *map(str, arguments)]
    env = os.environ | {"NO_COLOR": ""}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, cwd=cwd, env=env) as process:
        os.close(theirs)
        written = b""
        with suppress(OSError):  # Linux's way to say that the other end has closed
            while data := os.read(ours, 1 << 16):
                written += data
    os.close(ours)
    text = written.decode(errors="surrogateescape")
    assert process.returncode == status and "Traceback" not in text, text
    return harmless(text, own_lines)


def piped(*arguments, cwd):
    return subprocess.run([sys.executable, "-m", "packline", *arguments], capture_output=True, cwd=cwd).stdout


@pytest.mark.slow
def test_on_a_terminal_a_long_step_shows_a_bar_with_its_rate_and_the_time_left(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\ndef wait(record):\n    time.sleep(0.2)\n    return record\n"
    )
    sources = [{"path": "data", "transform": "slow:wait"}]
    write_recipe(tmp_path, random_chats(12, most_words=3), sources=sources, shards={"source_size": 100})

    shown = on_terminal("run", "recipe.yaml", cwd=tmp_path)

    bars = [line for line in shown.split("\r\x1b[K") if "%|" in line]
    assert bars and all(len(bar) < 80 and "\n" not in bar for bar in bars)
    assert re.fullmatch(r"export: +\d+%\|.+\| \d+/\d+ \[00:0\d<00:0\d, +[\d.]+(task/s|s/task)\]", bars[0])


def test_a_caller_gets_harmless_errors_and_log_lines(tmp_path, caplog):
    write_lines(tmp_path / "data" / f"a{BAD}.jsonl", [chat("Hi", BAD)])
    (tmp_path / "data" / f"b{BAD}.txt.bak").write_text("stray")
    (tmp_path / "bad.jinja").write_text(
        "{% for m in messages %}{% if 'FORGED' in m.content %}{{ raise_exception(m.content) }}{% endif %}"
        "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    )

    with caplog.at_level(logging.INFO), pytest.raises(packline.PacklineError) as caught:
        packline.run(write_recipe(tmp_path, chat={"template": "bad.jinja"}))
    logging.getLogger("packline").warning("%s", BAD)

    _, second, _ = harmless(str(caught.value)).splitlines()
    assert f"a{SHOWN}.jsonl, line 1" in second and second.count("FORGED") == 2
    assert harmless("\n".join(caplog.messages)).endswith(SHOWN)


@pytest.mark.slow
def test_every_command_shows_such_names_and_records_harmlessly(tmp_path):
    folder, output = f"data{BAD}", f"out{BAD}"
    write_lines(tmp_path / folder / f"a{BAD}.jsonl", [chat("Hi", BAD, id=BAD), *random_chats(20)])
    write_lines(tmp_path / folder / f"b{BAD}.jsonl", [{"messages": [{"role": BAD, "content": "x"}]}])

    def shown(*arguments, **options):
        return on_terminal(*arguments, cwd=tmp_path, **options)

    settings = ["--set", f"output.path={output}"]
    shown("init", folder, "--tokenizer", EXAMPLE_MODEL, *settings, own_lines=True)
    sample = shown("inspect", "recipe.yaml", own_lines=True)
    assert f"a{SHOWN}.jsonl, line 1" in sample and "\x1b[32m" + SHOWN[:10] in sample
    assert f"b{SHOWN}.jsonl" in shown("run", "recipe.yaml", "--set", "max_rejected=0", status=1)
    printed = shown("run", "recipe.yaml")
    assert SHOWN in printed and "\r\x1b[K" in printed
    result = json.loads(re.search("{.*}", shown("run", "recipe.yaml", "--json"))[0])
    assert result["output"] == str(tmp_path / output / result["fingerprint"])
    assert repr(result["output"]) in printed  # in the lines that load it
    assert piped("path", output, cwd=tmp_path) == os.fsencode(result["output"]) + b"\n"
    for command in ("path", "verify", "gc"):
        assert SHOWN in shown(command, output)
    assert f"{SHOWN}.jsonl" in shown("inspect", output, own_lines=True)
    (tmp_path / result["output"] / f"train-{BAD}.parquet").touch()
    assert f"train-{SHOWN}.parquet" in shown("verify", output, status=1)
    flags = ["--vocab_file", YIZHAO / "tokenizer.model", "--ori_data_file_path", folder, "--num_proc", 1]
    assert SHOWN in shown("yizhao", *flags, "--output_file", f"sft{BAD}")
    assert "\n  1 unknown_role" in shown("yizhao", *flags, "--max_rejected", 0, status=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", [BAD, os.fsdecode(b"\x9b\xff")], ids=["controls", "not UTF-8"])
def test_a_bad_call_is_harmless(tmp_path, name):
    for command in ("run", "inspect", "gc"):
        on_terminal(command, name, cwd=tmp_path, status=2)
    for command in ("verify", "path"):
        on_terminal(command, name, cwd=tmp_path, status=1)
    on_terminal("run", "recipe.yaml", name, cwd=tmp_path, status=2)
    on_terminal("init", name, "--tokenizer", EXAMPLE_MODEL, cwd=tmp_path, status=2)
    on_terminal("yizhao", "--vocab_file", name, cwd=tmp_path, status=2)

    assert name in json.loads(piped("run", name, "--json", cwd=tmp_path))["error"]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", "spark"])
def test_what_workers_print_and_raise_is_harmless(tmp_path, engine):
    if engine == "spark":
        need_spark()
    for name in "ab":
        write_lines(tmp_path / "data" / f"{name}.jsonl", [chat(name, BAD)])
    (tmp_path / "loud.py").write_text(
        "import sys\n"
        "def say(record):\n"
        "    text = record['messages'][1]['content']\n"
        "    print('said', text, file=sys.stderr, flush=True)\n"
        "    raise OSError(text)\n"
    )
    sources = [{"path": "data", "transform": "loud.py:say"}]
    recipe = write_recipe(tmp_path, sources=sources, engine={"kind": engine, "workers": 2})

    shown = on_terminal("run", recipe, cwd=tmp_path, status=2, own_lines=True)

    assert f"said {SHOWN[:10]}" in shown and f"OSError ({SHOWN})" in shown


@pytest.mark.slow
def test_an_airflow_task_logs_and_raises_harmless_text(tmp_path, monkeypatch):
    from airflow.sdk.exceptions import AirflowFailException

    from packline.airflow import PipelineOperator

    write_lines(tmp_path / "data" / f"a{BAD}.jsonl", [chat("Hi", BAD), "{"])
    (tmp_path / "loud.py").write_text("def say(record):\n    print(record['messages'][1]['content'])\n")
    sources = [{"path": "data", "transform": "loud.py:say"}]
    recipe = write_recipe(tmp_path, sources=sources, engine={"kind": "local"})
    logged = []
    monkeypatch.setattr(PipelineOperator, "_show", staticmethod(logged.append))

    with pytest.raises(AirflowFailException) as caught:
        PipelineOperator(task_id="all", recipe=recipe).execute({})

    assert f"a{SHOWN}.jsonl, line 2" in harmless(str(caught.value))
    assert SHOWN[:10] in harmless("\n".join(logged), own_lines=True)
