import gzip
import json

import pytest

import packline
from packline import PacklineError
from packline.sources.files.json_files.jsonl import JsonLines
from tests.support import (
    chat,
    judge,
    messy_lines,
    origins,
    parquet_rows,
    random_chats,
    read_lines,
    run,
    write_lines,
    write_recipe,
)


def test_a_file_that_changes_while_it_is_read_fails_the_run_and_poisons_nothing(tmp_path, monkeypatch):
    recipe = write_recipe(tmp_path, [chat("Q", "A")])
    lines = JsonLines._lines

    def read_then_edit(part):
        yield from lines(part)
        write_lines(tmp_path / "data" / "chats.jsonl", [chat("Q", "Another")])

    with monkeypatch.context() as patch, pytest.raises(PacklineError, match=r"chats\.jsonl changed while"):
        patch.setattr(JsonLines, "_lines", read_then_edit)
        packline.run(recipe)

    assert parquet_rows(packline.run(recipe)) == parquet_rows(run(tmp_path / "new", [chat("Q", "Another")]))


def test_one_file_is_read_in_many_tasks_and_its_rejects_keep_their_lines(tmp_path):
    lines, reasons = messy_lines(60)
    data = write_lines(tmp_path / "a.jsonl", lines).read_bytes()
    (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    settings = {"max_rejected": 1, "pack": {"strategy": "in_order"}}
    whole = run(tmp_path, sources=[{"path": "a.jsonl"}], **settings)

    for name in ("a.jsonl", "a.gz"):
        result = run(tmp_path, sources=[{"path": name}], shards={"source_size": 700}, **settings)

        assert result.stages["tokenize"]["built"] + result.stages["tokenize"]["reused"] > 5
        assert {each["line"]: each["reason"] for each in read_lines(result.rejects)} == reasons
        assert (parquet_rows(result), origins(result)) == (parquet_rows(whole), origins(whole))


def test_a_damaged_file_fails_the_run_whatever_max_rejected_allows(tmp_path):
    write_lines(tmp_path / "data" / "a.jsonl", random_chats(20))
    (tmp_path / "data" / "b.jsonl.gz").write_bytes(
        gzip.compress((tmp_path / "data" / "a.jsonl").read_bytes())[:-9]
    )

    with pytest.raises(PacklineError, match=r"b\.jsonl\.gz: .*cut short"):
        run(tmp_path, max_rejected=1)

    assert not (tmp_path / "out" / "latest.json").exists()


@pytest.mark.slow
def test_a_folder_that_datasets_saved_gives_the_rows_of_each_split(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(random_chats(30)))
    judge("datasets", "save", tmp_path / "a.json", tmp_path / "data")
    assert list(tmp_path.glob("data/train/cache-*.arrow"))

    saved, plain = (
        run(tmp_path, sources=[{"path": path}], pack={"strategy": "none"}) for path in ("data", "a.json")
    )

    assert parquet_rows(saved) == parquet_rows(plain)[1:]  # the first is in the test split too
    assert (saved.splits["test"]["samples"], saved.records["filtered"]) == (1, {"held_out": 1})
