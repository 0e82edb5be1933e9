"""What is held out by a name, a column or a source stays out of training."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from packline import PacklineError, RecipeError
from packline.cli import main
from tests.stages.curate.runs import assert_accounted_for, placed, removed
from tests.support import built, chat, read_lines, run, write_lines, write_recipe

QUESTION = "Why is the sky blue by day, and red at dusk?"


def numbered(name, count=2, **other):
    return [chat(f"{name} {n}", "A", **other) for n in range(count)]


def files_in(result):
    return {split: sorted({name for name, _ in places}) for split, places in placed(result).items()}


def lines_in(result):
    return {split: sorted(line for _, line in places) for split, places in placed(result).items()}


@pytest.fixture
def folder(tmp_path):
    """Its own name, and those above it, play no part."""
    for name in ("train.jsonl", "gsm_test.jsonl", "validation/0.jsonl"):
        write_lines(tmp_path / "test" / "data" / name, numbered(name))
    return tmp_path / "test"


BY_NAME = {"train": ["train.jsonl"], "test": ["gsm_test.jsonl"], "validation": ["validation/0.jsonl"]}


@pytest.mark.parametrize("path", ["data", "data/**/*.jsonl"])
def test_files_go_to_the_split_that_they_are_named_for(folder, caplog, path):
    assert files_in(run(folder, sources=[{"path": path}])) == BY_NAME
    assert "the test split gets gsm_test.jsonl" in caplog.text


def test_a_sources_split_and_a_path_named_outright_outweigh_names(folder):
    run(folder)

    whole = run(folder, sources=[{"path": "data", "split": "train"}])
    outright = run(folder, sources=[{"path": "data/gsm_test.jsonl"}, {"path": "data/validation"}])

    assert (list(whole.splits), whole.records["kept"]) == (["train"], 6)
    assert built(whole).keys().isdisjoint(["export", "tokenize"])
    assert files_in(outright) == {"train": ["0.jsonl", "gsm_test.jsonl"]}


def test_only_held_out_files_stop_the_run_with_a_line_for_each_reading(folder):
    with pytest.raises(RecipeError, match=r"gsm_test\.jsonl .*`split: train`.*`split: test`"):
        run(folder, sources=[{"path": "data/gsm*"}])

    assert list(run(folder, sources=[{"path": "data/gsm*"}, {"path": "data/train*"}]).splits) == [
        "train",
        "test",
    ]


def test_shares_repeats_and_dedup_leave_named_files_whole(folder):
    copy = numbered("gsm_test.jsonl", 1, customer=1)
    write_lines(folder / "data" / "a.jsonl", copy + [chat(f"Q{n}", "A", customer=n) for n in range(20)])
    (folder / "data" / "train.jsonl").unlink()
    curate = {"splits": {"validation": 0.5}, "split_by": "customer", "dedup": "exact"}

    result = run(folder, sources=[{"path": "data", "repeat": 2}], curate=curate)

    assert sorted(placed(result)["test"]) == [("gsm_test.jsonl", 1), ("gsm_test.jsonl", 2)]
    assert files_in(result)["validation"] == ["a.jsonl", "validation/0.jsonl"]
    assert removed(result, "duplicate") == {("a.jsonl", 1): ("gsm_test.jsonl", 1)}


def test_a_named_file_can_be_an_evaluation_too(folder):
    result = run(folder, curate={"decontaminate": [{"path": "data/gsm_test.jsonl"}]})

    assert (files_in(result), result.records["filtered"]) == (BY_NAME, {})


def test_inspect_shows_training_records_first_and_names_the_split_of_the_others(folder, capsys):
    assert main(["inspect", str(write_recipe(folder))]) == 0

    shown = capsys.readouterr().out
    assert shown.index("train.jsonl, line 1:") < shown.index("gsm_test.jsonl, line 1 (test split):")


VALUES = ["train", "test", " Dev", "2024", None, "latest"]
ROWS = [{"prompt": f"Q{n}", "completion": "A", "split": value} for n, value in enumerate(VALUES)]
BY_COLUMN = {"train": [1, 4, 5, 6], "test": [2], "validation": [3]}


@pytest.mark.parametrize("form", ["chats", "texts", "pairs", "parquet", "csv"])
def test_a_split_column_holds_records_out(tmp_path, caplog, form):
    path = tmp_path / "rows"
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), path)
    elif form == "csv":
        write_lines(
            path, ["prompt,completion,Split", *(f"Q{n},A,{each or ''}" for n, each in enumerate(VALUES))]
        )
    else:
        record = {
            "chats": lambda prompt: chat(prompt, "A"),
            "texts": lambda prompt: {"text": prompt},
            "pairs": lambda prompt: {"prompt": prompt, "chosen": "A", "rejected": "B"},
        }[form]
        write_lines(path, [record(row["prompt"]) | {"split": row["split"]} for row in ROWS])

    found = lines_in(run(tmp_path, sources=[{"path": "rows"}]))

    assert {split: sorted({line - (form == "csv") for line in found[split]}) for split in found} == BY_COLUMN
    assert "the test split gets 1 of its records" in caplog.text


@pytest.mark.slow
def test_so_does_a_column_of_a_spark_table(tmp_path, spark):
    spark.createDataFrame(ROWS, "prompt string, completion string, split string").createTempView(
        "with_splits"
    )

    result = run(tmp_path, sources=[{"table": "with_splits", "order_by": "prompt"}])

    assert lines_in(result) == BY_COLUMN


def test_so_does_a_partition_folder(tmp_path):
    for split in ("train", "test"):
        write_lines(tmp_path / "data" / f"split={split}" / "0.jsonl", numbered(split))

    assert files_in(run(tmp_path)) == {"train": ["split=train/0.jsonl"], "test": ["split=test/0.jsonl"]}


def test_the_column_counts_from_before_or_after_a_transform(tmp_path):
    (tmp_path / "change.py").write_text(
        "def drop(row): return {'text': row['prompt']}\n"
        "def flip(row): return row | {'split': 'test' if row['split'] == 'train' else 'train'}\n"
    )

    dropped, flipped = (
        run(tmp_path, ROWS, sources=[{"path": "data", "transform": f"change:{name}"}])
        for name in ("drop", "flip")
    )

    assert lines_in(dropped) == BY_COLUMN
    assert lines_in(flipped) == {"train": [2, 3, 4, 5, 6], "test": [1]}


def test_the_column_can_be_outweighed_left_out_or_renamed(tmp_path):
    def with_keys(**keys):
        return lines_in(
            run(
                tmp_path,
                [row | {"fold": row["split"] or "val"} for row in ROWS],
                sources=[{"path": "data", **keys}],
            )
        )

    assert with_keys(split="train") == with_keys(columns={"split": None}) == {"train": [1, 2, 3, 4, 5, 6]}
    assert with_keys(columns={"split": "fold"}) == {"train": [1, 4, 6], "test": [2], "validation": [3, 5]}
    assert with_keys(where={"split": "train"}) == {"train": [1]}
    with pytest.raises(
        PacklineError, match=r"column holds out all of sources\[0\].*`split: train`.*`split: test`"
    ):
        with_keys(where={"split": "test"})


@pytest.mark.parametrize("route", ["itself", "link", "copy"])
def test_a_held_out_file_is_not_trained_through_another_source(tmp_path, route):
    """The two sources read other columns of it, so the prompts differ."""
    records = [{"prompt": f"Q{n}", "completion": "A", "de": f"F{n}"} for n in range(3)]
    write_lines(tmp_path / "data" / "a.jsonl", numbered("a"))
    golden = write_lines(tmp_path / ("data" if route == "itself" else "") / "golden.jsonl", records)
    if route == "link":
        (tmp_path / "data" / "b.jsonl").symlink_to(golden)
    elif route == "copy":
        shutil.copy(golden, tmp_path / "data" / "b.jsonl")
    held_out = {"path": str(golden), "split": "test", "columns": {"prompt": "de"}}

    result = run(tmp_path, sources=[{"path": "data"}, held_out])

    assert files_in(result) == {"train": ["a.jsonl"], "test": ["golden.jsonl"]}
    assert result.records["filtered"] == ({"held_out": 3} if route == "copy" else {})
    assert_accounted_for(result)


def test_a_file_that_is_held_out_by_name_and_by_a_source_is_read_once(folder):
    result = run(folder, sources=[{"path": "data"}, {"path": "data/gsm_test.jsonl", "split": "golden"}])

    assert (list(result.splits), result.records["read"]) == (["train", "golden", "validation"], 6)
    with pytest.raises(
        RecipeError, match=r"sources\[1\] has only gsm_test.jsonl, which sources\[0\] holds out"
    ):
        run(folder, sources=[{"path": "data"}, {"path": "data/gsm_test.jsonl"}])


def test_two_sources_can_share_out_one_file(tmp_path):
    records = [chat(f"Q{n}", "A", year=2024 + n % 2) for n in range(4)]
    sources = [{"path": "data"}, {"path": "data", "where": {"year": 2025}, "split": "test"}]

    assert lines_in(run(tmp_path, records, sources=sources)) == {"train": [1, 3], "test": [2, 4]}


def leaks(folder, held_out, training):
    """The numbers of the training records that are filtered, from 0. The records lie in several shards."""
    write_lines(folder / "golden.jsonl", held_out)
    sources = [{"path": "data"}, {"path": "golden.jsonl", "split": "test"}]
    result = run(folder, [*training, *numbered("Other")], sources=sources, shards={"source_size": 1000})
    assert result.splits["test"]["samples"] == len(held_out)
    assert_accounted_for(result)
    return [line - 1 for _, line in removed(result, "held_out")], result


def test_a_record_with_a_held_out_prompt_is_filtered_and_the_message_names_the_other(tmp_path):
    held_out = [chat("2+2?", "4"), chat(QUESTION, "Light", id="sky"), chat("什么是熵", "乱")]
    training = [
        {"prompt": f" {QUESTION.upper()}\n", "completion": "Air"},
        chat(QUESTION, "Dust", system="Be brief."),
        chat("2 + 2?", "Four"),
        chat("什么是熵", "热"),
        chat("2+3?", "5"),
    ]

    found, result = leaks(tmp_path, held_out, training)

    assert found == [0, 1, 2, 3]
    assert read_lines(result.rejects)[0]["message"] == (
        f'It has the prompt of {tmp_path}/golden.jsonl, line 2 (id "sky"), which is held out.'
    )


def test_a_prefix_leaks_in_either_direction(tmp_path):
    held_out = [
        chat("什么是熵", "A"),
        chat("Hi", "A", "Q1", "B", "Why", "C"),
        chat(QUESTION, "A", "So?", "B"),
    ]
    training = [
        chat("什么是熵", "A", "Why", "B"),
        chat("Hi", "A", "Q1", "B"),
        chat(QUESTION, "A", "And on Mars?", "B"),
        chat("Hi", "A", "Q2", "B", "Why", "C"),
    ]

    assert leaks(tmp_path, held_out, training)[0] == [0, 1, 2]


@pytest.mark.parametrize("count", [2, 25])
def test_a_greeting_removes_only_its_copies(tmp_path, count):
    others = [
        each for n in range(count) for each in (chat("Hi", "Hello", f"Q{n}", "A"), chat("Hi", f"Hey {n}"))
    ]

    assert leaks(tmp_path, [chat("Hi", "Hello")], [chat("Hi", "Hello"), *others])[0] == [0]


def test_a_canned_opener_removes_only_the_chat_that_goes_on_alike(tmp_path):
    chats = [chat(QUESTION, "A", f"Q{n}", "B") for n in range(25)]

    assert leaks(tmp_path, [chat(QUESTION, "A"), chats[7]], chats)[0] == [7]


def test_an_instruction_is_another_prompt_with_each_system_prompt_or_input(tmp_path):
    task = "Summarize the document in one plain sentence."
    records = [chat(task, "A", system=f"Report {n}") for n in range(8)]
    records += [{"instruction": task, "input": f"Memo {n}", "output": "A"} for n in range(3)]
    records += [chat(QUESTION, "A", system=f"You are tutor {n}") for n in range(6)]

    found, _ = leaks(tmp_path, [records[2], records[9], chat(QUESTION, "B")], records)

    assert found == [2, 9, *range(11, 17)]


def test_a_source_that_trains_whole_leaks_nothing_that_a_share_holds_out(tmp_path):
    write_lines(tmp_path / "public.jsonl", [chat(f"Q {n}", "B") for n in range(20)])
    sources = [{"path": "public.jsonl", "split": "train"}, {"path": "data"}]

    result = run(tmp_path, numbered("Q", 20), sources=sources, curate={"splits": {"validation": 0.4}})

    assert [line for _, line in removed(result, "held_out")] == lines_in(result)["validation"]
