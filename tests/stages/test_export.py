import pytest

import packline
from packline import PacklineError
from packline.sources.formats.jsonl import JsonLines
from tests.support import chat, parquet_rows, run, write_lines, write_recipe


def test_a_file_that_changes_while_it_is_read_fails_the_run_and_poisons_nothing(tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, [chat("Q", "A")])
    lines = JsonLines.lines

    def read_then_edit(part):
        yield from lines(part)
        write_lines(tmp_path / "data" / "chats.jsonl", [chat("Q", "Another")])

    with monkeypatch.context() as patch, pytest.raises(PacklineError, match=r"chats\.jsonl changed while"):
        patch.setattr(JsonLines, "lines", read_then_edit)
        packline.run(recipe)

    assert parquet_rows(packline.run(recipe)) == parquet_rows(run(tmp_path / "new", [chat("Q", "Another")]))
