"""A source that gives no record fails the run, however small it is beside the others."""

import pytest

from packline import PacklineError
from tests.support import chat, read_lines, run, write_lines

CHATS = [chat(f"Q{n}", "A") for n in range(3)]


def run_beside(folder, records, curate=None, **keys):
    write_lines(folder / "small.jsonl", records)
    sources = [{"path": "data"}, {"path": "small.jsonl", **keys}]
    return run(folder, CHATS, sources=sources, curate=curate or {}, max_rejected=0.9)


@pytest.mark.parametrize(
    ("records", "keys", "said"),
    [
        ([chat("Q")], {}, r"1 no_reply, first at .*small.jsonl, line 1.*Fix those records, or remove"),
        ([chat("Q", "chain " * 300)], {"split": "test", "repeat": 0}, r"1 too_long.*Raise pack.length"),
        ([chat("Q", "A", lang="en")], {"where": {"lang": "english"}}, r"'lang' is \"en\".*Check its `where`"),
        ([chat("Q", "A")], {"transform": "change:drop"}, r"Check its `transform`"),
        ([], {}, r"It is empty"),
    ],
    ids=["rejected", "too long and held out", "where", "transform", "empty"],
)
def test_the_error_names_the_source_the_cause_and_the_remedy(tmp_path, records, keys, said):
    (tmp_path / "change.py").write_text("def drop(record): return None\n")

    with pytest.raises(PacklineError, match=rf"(?s)^sources\[1\] \(small.jsonl\) gives no record.*{said}"):
        run_beside(tmp_path, records, **keys)

    (rejects,) = tmp_path.glob("out/runs/*/rejects.jsonl")
    assert len(read_lines(rejects)) == len(records)
    assert not (tmp_path / "out" / "latest.json").exists()


def test_a_source_that_is_switched_off_and_one_empty_file_among_others_fail_nothing(tmp_path):
    write_lines(tmp_path / "data" / "empty.jsonl", [])

    assert run_beside(tmp_path, [chat("Q")], repeat=0).records["kept"] == 3


def test_a_source_that_curate_removes_whole_is_warned_of(tmp_path, caplog):
    assert run_beside(tmp_path, CHATS, {"dedup": "exact"}).records["kept"] == 3
    assert "No record of sources[1] (small.jsonl) is kept: 3 duplicate." in caplog.text
