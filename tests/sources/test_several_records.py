"""A transform may make several records of one line, and each is accounted for."""

import pytest

from packline import PacklineError
from packline.cli import main
from tests.support import origins, read_lines, run, write_recipe

CODE = """
def each(record):
    for question in record["questions"]:
        made = {"id": question, "prompt": question, "completion": record["answer"]}
        yield None if question is None else made

def listed(record):
    return list(each(record))

def endless(record):
    while True:
        yield {"text": "x"}

def fails_late(record):
    yield {"text": "x"}
    raise ValueError("late")
"""
LINES = [
    {"questions": ["Q1", "Q2", None, "Q3"], "answer": "A"},
    {"questions": [], "answer": "A"},
    {"questions": ["chain " * 300, "Q2", "Q4", {}], "answer": "A"},
    {"questions": ["Q4", "Q5"], "answer": "A"},
]


def source(folder, function, **keys):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(CODE)
    return {"sources": [{"path": "data", "transform": f"mine:{function}", **keys}], "max_rejected": 0.5}


@pytest.mark.parametrize(("function", "dedup", "size"), [("each", "exact", 1 << 20), ("listed", "near", 100)])
def test_the_counts_add_up_and_every_record_traces_to_its_line(tmp_path, function, dedup, size):
    result = run(
        tmp_path, LINES, **source(tmp_path, function), curate={"dedup": dedup}, shards={"source_size": size}
    )

    records, listed = result.records, read_lines(result.rejects)
    assert (records["read"], records["kept"]) == (10, 5)
    assert [(each["line"], each["reason"]) for each in listed] == [
        (2, "transform"),
        (3, "too_long"),
        (3, "duplicate"),
        (3, "not_a_chat"),
        (4, "duplicate"),
    ]
    assert 'line 1 (id "Q2")' in listed[2]["message"]
    assert 'line 3 (id "Q4")' in listed[4]["message"]
    assert sorted(each["line"] for each in origins(result)) == [1, 1, 1, 3, 4]


def test_records_of_one_line_are_drawn_split_and_compared_one_by_one(tmp_path, capsys):
    lines = [{"questions": [f"Why {n}?" for n in range(40)], "answer": "A"}]
    keys = source(tmp_path, "each", repeat=0.5) | {"curate": {"splits": {"validation": 0.25}}}

    first = run(tmp_path, lines, **keys)
    second = run(tmp_path, **source(tmp_path, "each"))
    main(["diff", first.output, second.output])

    drawn = first.records["filtered"]["not_drawn"]
    assert 10 < drawn == len(read_lines(first.rejects)) == 40 - first.records["kept"] < 20
    assert f"{drawn} added" in capsys.readouterr().out


def test_inspect_shows_each_record_of_a_line(tmp_path, capsys):
    main(["inspect", str(write_recipe(tmp_path, LINES, **source(tmp_path, "each"))), "-n", "3"])

    assert capsys.readouterr().out.count("line 1") == 3


@pytest.mark.parametrize(("function", "said"), [("endless", "over 100,000"), ("fails_late", "ValueError")])
def test_a_line_whose_transform_fails_gives_no_record(tmp_path, function, said):
    with pytest.raises(PacklineError, match=f"(?s)All 1 records were rejected.*{said}"):
        run(tmp_path, LINES[:1], **source(tmp_path, function))
