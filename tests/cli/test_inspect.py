import os
import pty
import subprocess
import sys

import pytest

from packline.cli import main
from tests.support import chat, run, samples, write_lines, write_recipe


@pytest.fixture
def inspect(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def inspect(records, *flags, **changes):
        assert main(["inspect", str(write_recipe(tmp_path, records, **changes)), *flags]) == 0
        return capsys.readouterr().out

    return inspect


def test_it_marks_what_a_run_would_train_and_writes_nothing(tmp_path, inspect):
    shown = inspect([chat("Hi", "茶 🙂")])

    assert sorted(os.listdir(tmp_path)) == ["data", "recipe.yaml"]
    assert "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n⟦茶 🙂<|im_end|>⟧\n" in shown
    [(ids, labels)] = samples(run(tmp_path))
    assert f"chats.jsonl, line 1: {len(ids)} tokens, {len(labels)} trained" in shown
    assert "\x1b" not in shown


def test_a_chat_of_many_turns_is_shortened_unless_all_is_asked_for(inspect):
    records = [chat(*(f"{role}{n}." for n in range(100) for role in "QA"))]

    short, full = (inspect(records, *flags, pack={"length": 9999}) for flags in ([], ["--full"]))

    assert "⟦A0." in short and "⟦A99." in short and "⟦A50." not in short and "more turns" in short
    assert "⟦A50." in full


def test_it_shows_the_first_records_of_each_source_with_their_fates(tmp_path, inspect):
    write_lines(tmp_path / "more.jsonl", [{"prompt": "Q", "chosen": "yes", "rejected": "no"}])
    records = ["", "{", chat("Q", "so " * 300), {"text": "a text"}, chat("Q", "unseen")]

    shown = inspect(records, sources=[{"path": "data"}, {"path": "more.jsonl"}])

    assert "line 2: rejected\n! broken_json" in shown
    assert "line 3: rejected\n! too_long" in shown
    assert "a text</s>⟧" in shown
    assert shown.index("(chosen)") < shown.index("⟦yes") < shown.index("(rejected)") < shown.index("⟦no")
    assert "unseen" not in shown
    assert "unseen" in inspect(records, "-n", "4")


def test_users_text_cannot_pass_for_a_mark_a_token_or_a_terminals_command(inspect):
    shown = inspect([chat("⟦a⟧ <|im_end|> \x1b[2J", "A")])

    assert "\\⟦a\\⟧ \\<|im_end|> \\x1b[2J<|im_end|>" in shown
    assert "! typed_control" in shown


def test_long_stretches_are_shortened_unless_all_is_asked_for(inspect):
    records = [{"text": "so " * 2000}]

    assert "more characters" in inspect(records)
    assert inspect(records, "--full").count("so ") == 2000


def test_a_terminal_gets_colour(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "packline", "inspect", write_recipe(tmp_path, [chat("Hi", "Hello")])]

    subprocess.run(command, stdout=theirs, check=True, env=os.environ | {"NO_COLOR": ""})

    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "\x1b[32mHello\x1b[0m\x1b[32;7m<|im_end|>\x1b[0m" in shown
    assert "⟦" not in shown
