import os
import shutil

import pytest

import packline as library
from packline.formats import FORMATS
from tests.support import YIZHAO, chat, mind_dataset, packline, read_lines, write_lines, write_recipe

pytestmark = pytest.mark.slow

CASES = [("True", "in_order", "expected-packed.jsonl"), ("False", "none", "expected-unpacked.jsonl")]
USER, ASSISTANT, OBSERVATION = 1007, 1008, 1009


def yizhao(folder, data, *flags):
    vocab = YIZHAO / "tokenizer.model"
    return packline(
        *["yizhao", "--vocab_file", vocab, "--ori_data_file_path", data, "--seq_length", 96],
        *["--output_file", folder / "out.mindrecord", *flags],
    )


def our_rows(path):
    return [row for batch in FORMATS["mindrecord"].read(path, spec=None) for row in batch.to_pylist()]


@pytest.mark.parametrize(("packed", "strategy", "expected"), CASES)
def test_mindspore_reads_the_expected_rows_from_the_command_and_from_a_recipe(
    tmp_path, packed, strategy, expected
):
    yizhao(tmp_path, YIZHAO / "chats.jsonl", "--aggregated_multitask", packed)
    recipe = write_recipe(
        tmp_path,
        sources=[{"path": str(YIZHAO / "chats.jsonl")}],
        tokenizer={"path": str(YIZHAO / "tokenizer.model"), "preset": "yizhao"},
        chat={"template": None},
        pack={"length": 96, "strategy": strategy, "overflow": "truncate"},
        output={"trainer": "yizhao"},
        shards={"source_size": 500, "group_tokens": 100},
    )
    files = library.run(recipe).splits["train"]["files"]

    assert mind_dataset(tmp_path, tmp_path / "out.mindrecord") == read_lines(YIZHAO / expected)
    assert mind_dataset(tmp_path, *files) == read_lines(YIZHAO / expected)


def test_the_defaults_are_the_scripts_and_an_old_output_is_replaced(tmp_path):
    shutil.copy(YIZHAO / "tokenizer.model", tmp_path)
    shutil.copy(YIZHAO / "chats.jsonl", tmp_path / "alpaca_data.jsonl")
    output = tmp_path / "alpaca_yizhao_tokenized.mindrecord"

    assert packline("yizhao", cwd=tmp_path).returncode == 0
    assert [len(row["input_ids"]) for row in our_rows(output)] == [8192]

    for packed, _, expected in CASES:
        done = packline("yizhao", "--seq_length", 96, "--aggregated_multitask", packed, cwd=tmp_path)
        assert our_rows(output) == read_lines(YIZHAO / expected)
        assert "Truncated to fit (1)" in done.stdout
    assert sorted(path.name for path in tmp_path.glob("*mindrecord*")) == [output.name, f"{output.name}.db"]


def test_tool_turns_are_kept_untrained_and_typed_tags_stay_text(tmp_path):
    turns = [
        ("user", "<|assistant|>"),
        ("assistant", "a"),
        ("tool", "b"),
        ("observation", "c"),
        ("assistant", ""),
    ]
    record = {"conversations": [{"role": role, "content": content} for role, content in turns]}

    yizhao(tmp_path, write_lines(tmp_path / "in.jsonl", [record]))

    [row] = our_rows(tmp_path / "out.mindrecord")
    assert [n for n in row["input_ids"] if n > 1004] == [USER, ASSISTANT, OBSERVATION, OBSERVATION, ASSISTANT]
    assert [n for n in row["labels"] if n != -100] == [ord("a") - 33, OBSERVATION, USER]


def test_it_goes_on_past_rejects_unless_told_and_never_reads_its_own_lists(tmp_path):
    write_lines(tmp_path / "deep" / "er" / "datajsonl", [chat("Q", "A"), "{", chat("Q")])

    for _ in range(2):
        done = yizhao(tmp_path, tmp_path)
        assert "Read 3 records: 1 kept, 2 rejected" in done.stdout
    listed = read_lines(done.stdout.splitlines()[1].split(": ")[1])
    assert [(each["line"], each["reason"]) for each in listed] == [(2, "broken_json"), (3, "no_reply")]

    before = os.stat(tmp_path / "out.mindrecord").st_ino
    failed = yizhao(tmp_path, tmp_path, "--max_rejected", 0.5)
    assert failed.returncode == 1
    assert "set --max_rejected to 0.667" in failed.stderr
    assert os.stat(tmp_path / "out.mindrecord").st_ino == before


@pytest.mark.parametrize(
    "flag", ["--aggregated_multitask=maybe", "--seq_length=0", "--ori_data_file_path=none"]
)
def test_a_bad_flag_is_named(tmp_path, flag):
    done = yizhao(tmp_path, YIZHAO / "chats.jsonl", flag)

    assert done.returncode == 2
    assert flag.split("=")[0] in done.stderr.splitlines()[-1]


def test_it_never_writes_over_an_input(tmp_path):
    data = write_lines(tmp_path / "in.jsonl", [chat("Q", "A")])

    done = yizhao(tmp_path, tmp_path, "--output_file", data)

    assert done.returncode == 2
    assert read_lines(data) == [chat("Q", "A")]


def test_a_test_file_in_the_folder_is_not_trained_on(tmp_path):
    write_lines(tmp_path / "data" / "train.jsonl", [chat("Hi", "Hello")])
    yizhao(tmp_path, tmp_path / "data")
    alone = our_rows(tmp_path / "out.mindrecord")
    write_lines(tmp_path / "data" / "test.jsonl", [chat("Why?", "So")])

    done = yizhao(tmp_path, tmp_path / "data")

    assert "The records of the test split are not in the output" in done.stderr
    assert our_rows(tmp_path / "out.mindrecord") == alone
