import pytest

import packline
from packline import PacklineError
from packline.stages import export
from tests.support import chat, write_lines, write_recipe


def test_a_file_that_changes_while_it_is_read_fails_the_run_and_poisons_nothing(tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, [chat("Q", "A")])
    read_blocks = export.read_blocks

    def read_then_edit(path, start, end):
        yield from read_blocks(path, start, end)
        write_lines(path, [chat("Q", "B")])

    monkeypatch.setattr(export, "read_blocks", read_then_edit)

    with pytest.raises(PacklineError, match=r"chats\.jsonl changed while"):
        packline.run(recipe)

    assert not list(tmp_path.glob(".packline/export/*/*"))
