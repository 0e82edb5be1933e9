"""The usual names of keys, and a source's `columns`, `where` and `transform`."""

import json
import re

import pytest
import yaml

from packline import PacklineError, RecipeError
from packline.errors import Rejected
from tests.support import chat, parquet_rows, read_lines, read_with, run, write_lines

PLAIN = {"prompt": "Q", "completion": "A"}
PAIR = {"prompt": "Q", "chosen": "A", "rejected": "B"}
USER, GOOD, BAD = *chat("Q", "A")["messages"], {"role": "assistant", "content": "B"}


def read(record, **rules):
    return read_with(record, **rules)


def reject_of(record, **rules):
    with pytest.raises(Rejected) as caught:
        read(record, **rules)
    return caught.value


@pytest.mark.parametrize(
    ("record", "same"),
    [
        ({"question": "Q", "answer": "A"}, PLAIN),
        ({" Instruction": "Q", "INPUT": "", "Response": "A"}, PLAIN),
        ({"input": "Q", "output": "A", "text": "In: Q Out: A"}, PLAIN),
        ({"problem": "Q", "solution": 18}, PLAIN | {"completion": "18"}),
        ({"instruction": "Q", "input": "More", "output": "A"}, PLAIN | {"prompt": "Q\nMore"}),
        ({"instruction": "Q", "context": "More", "response": "A"}, PLAIN | {"prompt": "Q\nMore"}),
        (
            {"instruction": "Q", "output": "A", "system": "S", "history": [["Q0", "A0"]]},
            chat("Q0", "A0", "Q", "A", system="S"),
        ),
        ({"Conversations": [{"From": "Human", "Value": "Q"}, {"FROM": "GPT", "VALUE": "A"}]}, PLAIN),
        ({"messages": json.dumps([USER, GOOD])}, PLAIN),
        ({"messages": repr([USER, GOOD])}, PLAIN),
        ({"messages": f"[{USER}\n {GOOD}]"}, PLAIN),
        ({"prompt": json.dumps([USER]), "completion": json.dumps([GOOD])}, PLAIN),
        ({"prompt": "Q", "completion": json.dumps([GOOD])}, chat("Q", json.dumps([GOOD]))),
        ({"input": "Q", "context": "More", "output": "A"}, PLAIN | {"prompt": "Q\nMore"}),
        ({"instruction": "", "input": "Q", "output": "A"}, PLAIN),
        ({"instruction": "Q", "input": [1, 2], "output": "A"}, chat("Q\n[1, 2]", "A")),
        (
            {"instruction": "Q", "input": json.dumps([USER]), "output": "A"},
            chat(f"Q\n{json.dumps([USER])}", "A"),
        ),
        ({"instruction": "Q", "output": "", "text": "Both"}, chat("Q", "")),
        (PLAIN | {"reasoning": "R"}, {"messages": [USER, GOOD | {"reasoning": "R"}]}),
        (
            PLAIN | {"tool_calls": [{"name": "f"}]},
            {"messages": [USER, GOOD | {"tool_calls": [{"name": "f"}]}]},
        ),
        (PLAIN | {"label": "True"}, PLAIN),
        (PAIR | {"prompt": json.dumps([USER])}, PAIR),
        ({"question": "Q", "Chosen": "A", "Rejected": "B"}, PAIR),
        ({"instruction": "Q", "input": "", "chosen_response": "A", "rejected_response": "B"}, PAIR),
        ({"chosen": json.dumps([USER, GOOD]), "rejected": json.dumps([USER, BAD])}, PAIR),
        ({"input": {"messages": [USER]}, "preferred_output": [GOOD], "non_preferred_output": [BAD]}, PAIR),
        ({"chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B"}, PAIR),
    ],
)
def test_the_usual_names_and_shapes_give_the_same_example(record, same):
    assert read(record) == read(same)


@pytest.mark.parametrize(
    ("record", "said"),
    [
        ({"instruction": None, "input": "", "output": "A"}, "Expected a prompt"),
        ({"user": "u123", "input": "Q", "output": "A"}, "Either 'user' or 'input'"),
        ({"question": "Q", "choices": ["a", "b"], "answer": 1}, "prompt: [question, choices]"),
        ({"problem": "Q", "solution": "So, 18", "answer": "18"}, "Either 'answer' or 'solution'"),
    ],
)
def test_a_prompt_or_completion_is_never_guessed(record, said):
    assert said in reject_of(record).message


@pytest.mark.parametrize(
    ("record", "columns", "same"),
    [
        ({"act": "Q", "prompt": "A"}, {"prompt": "act", "completion": "prompt"}, PLAIN),
        ({"A b": "Q", "x": {"y": "A"}}, {"prompt": "a_b", "completion": "x.y"}, PLAIN),
        ({"problem": "Q", "solution": "A", "answer": "18"}, {"completion": "solution"}, PLAIN),
        (PLAIN | {"input": "More"}, {"input": None}, PLAIN),
        ({"q": "Q", "output": "A", "input": "More", "context": "More"}, {"prompt": "q"}, PLAIN),
        ({"q": "Q", "a": "Q", "output": "A"}, {"prompt": "q", "input": "a"}, chat("Q\nQ", "A")),
        (
            {"instruction": "Q", "input": "Q", "a": "A"},
            {"prompt": "instruction", "completion": "a"},
            chat("Q\nQ", "A"),
        ),
        (PLAIN | {"reasoning": "R"}, {"reasoning": None}, PLAIN),
        ({"prompt": "Q", "chosen": [USER, GOOD], "rejected": [USER, BAD]}, {"completion": "chosen"}, PLAIN),
        (PAIR, {"completion": "chosen"}, PLAIN),
        ({"chosen": [USER, GOOD], "rejected": [USER, BAD]}, {"messages": "chosen"}, PLAIN),
        (chat("Q", "A", body="Q: A"), {"text": "body"}, {"text": "Q: A"}),
        ({"a": "Q", "b": None, "c": 7, "output": "A"}, {"prompt": ["a", "b", "c"]}, chat("Q\n\n7", "A")),
        (
            {"q": ["x", "y"], "output": ["A", "B"]},
            {"prompt": "q", "completion": "output.0"},
            chat("x\ny", "A"),
        ),
    ],
)
def test_columns_outweigh_the_usual_names(record, columns, same):
    assert read(record, columns=columns) == read(same)


@pytest.mark.parametrize(
    ("record", "same"),
    [
        ({"act": "Q", "prompt": "A"}, PLAIN),
        ({"task_id": "a/1", "prompt": "Q", "canonical_solution": "A", "test": "assert f() == 1"}, PLAIN),
        ({"1": "Q", "2": "A"}, PLAIN),
        ({'Our "ask"': "Q", "Réponse: 1": "A"}, PLAIN),
        ({"dialog": [USER, GOOD], "topic": "x"}, PLAIN),
        ({"uuid": "0123-4567", "body": "T"}, {"text": "T"}),
    ],
)
def test_when_nothing_fits_the_error_has_the_keys_and_a_columns_line_that_works(record, same):
    message = reject_of(record).message

    suggested = yaml.safe_load(re.search(r"`(columns: .*?)`", message)[1])["columns"]
    assert all(repr(key) in message for key in record)
    assert read(record, columns={field: str(column) for field, column in suggested.items()}) == read(same)


@pytest.mark.parametrize(
    ("found", "wanted", "kept"),
    [
        (True, [True], True),
        ("TRUE", [True], True),
        (False, [True], False),
        ("5", [4, 5], True),
        ("007", ["7"], False),
        ("en", ["EN"], False),
        (None, [None], True),
        (None, ["en"], False),
    ],
)
def test_where_keeps_records_by_value(found, wanted, kept):
    record, where = PLAIN | {"meta": {"x": found}}, {"meta.x": wanted}

    if kept:
        assert read(record, where=where) == read(PLAIN)
    else:
        assert reject_of(record, where=where).reason == "where"


@pytest.mark.parametrize("kind", [int, float, str])
def test_a_kto_tag_of_0_stops_the_run_and_the_suggested_where_keeps_the_good_answers(tmp_path, kind):
    records = [chat("Q", f"A{n}", kto_tag=kind(int(n != 2))) for n in range(1, 4)]

    with pytest.raises(PacklineError, match=r"chats\.jsonl, line 2: .*`where: \{kto_tag: 1\}`"):
        run(tmp_path, records)
    result = run(tmp_path, sources=[{"path": "data", "where": {"kto_tag": 1}}])

    assert [each["line"] for each in read_lines(result.rejects)] == [2]


def test_a_false_label_stops_the_run_and_the_suggested_where_accounts_for_each_record(tmp_path):
    records = [chat("Q", f"A{n}", label=n != 2, id=n) for n in range(1, 4)]

    with pytest.raises(PacklineError, match=r"chats\.jsonl, line 2: .*`where: \{label: true\}`"):
        run(tmp_path, records, max_rejected=1)
    result = run(tmp_path, sources=[{"path": "data", "where": {"label": True}}])

    assert (result.records["read"], result.records["kept"], result.records["filtered"]) == (
        3,
        2,
        {"where": 1},
    )
    assert [(each["line"], each["reason"], each["id"]) for each in read_lines(result.rejects)] == [
        (2, "where", 2)
    ]


def test_the_columns_that_spark_moves_into_folders_are_read(tmp_path):
    for folder in ("label=true/system=Be %3Akind", "label=false/system=__HIVE_DEFAULT_PARTITION__"):
        write_lines(tmp_path / "data" / folder / "part-0.json", [PLAIN])

    with pytest.raises(PacklineError, match="bad answer"):
        run(tmp_path)
    result = run(tmp_path, sources=[{"path": "data", "where": {"label": True}}])

    assert parquet_rows(result) == parquet_rows(run(tmp_path / "plain", [PLAIN | {"system": "Be :kind"}]))


def test_a_misspelled_column_is_refused_even_where_records_could_do_without_it(tmp_path):
    with pytest.raises(RecipeError, match=r"columns\.system: no record has 'persna'"):
        run(tmp_path, [PLAIN | {"persona": "S"}], sources=[{"path": "data", "columns": {"system": "persna"}}])


TRANSFORM = """
from endings import ENDING

def fix(record):
    if not record.get("skip"):
        return {"prompt": record["turn"][0], "completion": record["turn"][1] + ENDING}
"""


def with_transform(folder, code=TRANSFORM, ending="!", name="mine:fix", **changes):
    write_lines(folder / "data" / "chats.jsonl", [{"turn": ["Q", "A"]}, {"skip": 1}, {"id": 3}])
    (folder / "mine.py").write_text(code)
    (folder / "endings.py").write_text(f"ENDING = {ending!r}")
    return run(folder, sources=[{"path": "data", "transform": name}], max_rejected=0.5, **changes)


def test_a_transform_keeps_filters_or_fails_each_record_in_any_worker(tmp_path):
    result = with_transform(tmp_path, name="mine.py:fix", engine={"workers": 2}, shards={"source_size": 16})

    filtered, failed = read_lines(result.rejects)
    assert parquet_rows(result) == parquet_rows(run(tmp_path / "plain", [chat("Q", "A!")]))
    assert (filtered["line"], filtered["reason"]) == (2, "transform")
    assert (failed["line"], failed["reason"], failed["id"]) == (3, "transform_failed", 3)
    assert "KeyError ('turn') at mine.py, line 6" in failed["message"]


def test_a_transforms_code_is_part_of_the_fingerprint_and_its_folder_is_not(tmp_path):
    first = with_transform(tmp_path)
    edited = with_transform(tmp_path, TRANSFORM.replace("+ ENDING", "+ ENDING * 2"))
    imported = with_transform(tmp_path, ending="!!")

    assert len({first.fingerprint, edited.fingerprint, imported.fingerprint}) == 3
    assert parquet_rows(first) != parquet_rows(edited) == parquet_rows(imported)
    assert with_transform(tmp_path / "moved").fingerprint == first.fingerprint


@pytest.mark.parametrize(
    ("code", "name", "said"),
    [
        (TRANSFORM, "yours:fix", "no module yours"),
        (TRANSFORM, "mine:mend", "no function mend"),
        ("def fix(:", "mine:fix", r"mine\.py, line 1: not valid Python"),
        ("import no_such_library", "mine:fix", "ModuleNotFoundError"),
    ],
)
def test_a_transform_that_cannot_be_loaded_is_refused_before_any_work(tmp_path, code, name, said):
    with pytest.raises(RecipeError, match=rf"sources\[0\]\.transform: .*{said}"):
        with_transform(tmp_path, code, name=name)

    assert not (tmp_path / "out").exists()
