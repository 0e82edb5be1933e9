"""The rows of the tasks `reward`, `kto` and `rl`. The tests in real/ give such rows to each trainer."""

import json

import pytest

from packline import PacklineError, RecipeError
from packline.cli import main
from tests.conformance.chats import A1, A2, Q1, call, say
from tests.support import EXAMPLE_MODEL, chat, parquet_rows, read_lines, run, write_lines
from tests.trainers.outputs import RECORDS, build, samples_of
from tests.trainers.test_untokenized import NO_TOKENIZER, records_of

IN_ORDER = {"strategy": "in_order", "shuffle": False}


def test_each_side_of_a_reward_pair_holds_its_prompt(tmp_path):
    result = build(tmp_path, "pairs", {"trainer": "trl", "max_shard_size": "9MB"}, task="reward")

    found = sorted([row["chosen_ids"], row["rejected_ids"]] for row in parquet_rows(result))
    assert found == sorted([side.ids for side in samples_of(each)] for each in RECORDS["pairs"])


def test_a_label_is_about_the_last_reply_or_the_completion(tmp_path):
    records = [
        {"prompt": "Q", "completion": "A", "label": True},
        {"messages": [Q1, A1, Q1, A2], "kto_tag": "false"},
        {"prompt": [Q1, A1, Q1], "completion": [A2], "label": 0},
        chat("No", "label"),
        chat("A", "score", label=0.7),
        {"prompt": "Q", "chosen": "A", "rejected": "B", "label": True},
    ]
    settings = {"task": "kto", "max_rejected": 0.5, "pack": IN_ORDER}

    rows = parquet_rows(result := run(tmp_path, records, output={"trainer": "trl"}, **settings))
    written = records_of(run(tmp_path, output={"trainer": "messages"}, **settings))

    assert [row["label"] for row in rows] == [each["label"] for each in written] == [True, False, False]
    assert rows[1] == rows[2]
    assert [each.get("weight") for each in written[1]["messages"]] == [None, 0, None, None]
    assert [(each["line"], each["reason"]) for each in read_lines(result.rejects)] == [
        (line, "bad_label") for line in (4, 5, 6)
    ]


def test_the_same_reply_with_two_labels_is_no_duplicate_but_stays_in_one_split(tmp_path):
    records = [chat(f"Q{n}", "A", label=label, id=n) for n in range(30) for label in (True, False, False)]
    curate = {"dedup": "exact", "splits": {"validation": 0.3}}

    result = run(tmp_path, records, task="kto", output={"trainer": "messages"}, curate=curate)

    train, validation = ([each["id"] for each in records_of(result, name)] for name in result.splits)
    assert sorted(train + validation) == sorted([*range(30)] * 2)
    assert validation and set(train).isdisjoint(validation)


def test_a_prompt_keeps_its_ground_truth_and_its_other_columns(tmp_path):
    records = [
        {"question": "Q1", "answer": "4", "level": 3, "tests": ["a", "b"]},
        {"prompt": [say("system", "S"), Q1], "reward_model": {"ground_truth": "5"}, "data_source": "gsm"},
        chat("Q3", "6"),
    ]

    result = run(tmp_path, records, task="rl", output={"trainer": "trl", "format": "jsonl"}, pack=IN_ORDER)

    written = records_of(result)
    assert [each["ground_truth"] for each in written] == ["4", "5", "6"]
    assert [each["prompt"] for each in written] == [
        [say("user", "Q1")],
        records[1]["prompt"],
        [say("user", "Q3")],
    ]
    assert (written[0]["level"], written[0]["tests"], written[1]["data_source"]) == (3, ["a", "b"], "gsm")


def test_the_length_bounds_the_prompt_with_the_header_of_the_reply(tmp_path):
    rendered = len(samples_of(chat("Twelve bytes", ""))[0].ids) - 2  # without the stop and its line break
    write_lines(tmp_path / "prompts.jsonl", [{"prompt": "Twelve bytes"}, {"prompt": "Twelve bytes!"}])
    settings = {"sources": [{"path": "prompts.jsonl"}], "pack": {"length": rendered}, "max_rejected": 0.5}

    result = build(tmp_path, "chats", {"trainer": "trl", "max_shard_size": "9MB"}, task="rl", **settings)

    assert [(each["line"], each["reason"]) for each in read_lines(result.rejects)] == [(2, "too_long")]


def test_prompts_are_curated_like_any_data(tmp_path):
    leaked = "A farmer has seventeen sheep and all but nine run away, so how many sheep does the farmer keep?"
    write_lines(tmp_path / "eval.jsonl", [{"question": leaked}])
    records = [{"prompt": each, "answer": "9"} for each in (leaked, "Other", "Other", "Third")]
    curate = {"dedup": "exact", "decontaminate": [{"path": "eval.jsonl"}]}

    result = run(tmp_path, records, task="rl", output={"trainer": "trl"}, curate=curate, **NO_TOKENIZER)

    assert sorted(each["prompt"][0]["content"] for each in records_of(result)) == ["Other", "Third"]


def test_prompts_with_no_ground_truth_are_told_apart_by_their_columns(tmp_path, caplog):
    records = [*({"prompt": "Write it", "env": n} for n in (1, 2, 2)), {"messages": [Q1, call(1)]}]

    result = run(tmp_path, records, task="rl", curate={"dedup": "exact"}, pack=IN_ORDER)

    *prompts, with_call = records_of(result)
    assert [each["env"] for each in prompts] == [1, 2]
    assert json.loads(with_call["ground_truth"]) == call(1)["tool_calls"]
    assert "3 of 4 prompts in this source have no ground truth" in caplog.text


@pytest.mark.parametrize(
    ("task", "record", "trainer", "problem"),
    [
        ("reward", chat("Q", "A"), "trl", "line 1: this is no preference pair, but task is reward"),
        (
            "sft",
            {"prompt": "Q", "chosen": "A", "rejected": "B"},
            "trl",
            "is a preference pair, but task is sft",
        ),
        (None, {"prompt": "Q", "chosen": "A", "rejected": "B"}, "axolotl", "would learn its rejected reply"),
        (None, chat("Q", "A", label=False), "trl", "To learn from both, set task: kto"),
        (None, {"prompt": [Q1]}, "trl", "task: rl"),
        (None, {"question": "Why?"}, "trl", "task: rl"),
        ("rl", {"prompt": "Q"}, "verl", "no prompt in this source has a ground truth"),
    ],
)
def test_records_that_do_not_suit_the_task_stop_the_run(tmp_path, task, record, trainer, problem):
    with pytest.raises((PacklineError, RecipeError), match=problem):
        run(tmp_path, [record], task=task, output={"trainer": trainer})


@pytest.mark.parametrize(
    "flags",
    [
        f"--trainer llamafactory --task kto --tokenizer {EXAMPLE_MODEL} --set chat.template=chatml",
        f"--trainer verl --task rl --tokenizer {EXAMPLE_MODEL} --set chat.template=chatml",
        "--trainer messages --task kto",
    ],
    ids=["llamafactory", "verl", "messages"],
)
def test_init_writes_a_recipe_that_runs_for_a_trainer(tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "data.jsonl", [chat(f"Q{n}", "A", label=n % 2 == 0) for n in range(4)])

    assert main(["init", "data.jsonl", *flags.split()]) == 0
    assert main(["run", "recipe.yaml", "--set", "engine.workers=1"]) == 0

    [manifest] = tmp_path.glob("out/data/*/manifest.json")
    layout = json.loads(manifest.read_text())["layout"]
    assert [layout["trainer"], layout["task"]] == flags.split()[1:4:2]
