import json
import re
import shlex

import pytest
import yaml

import packline
from packline.cli import main
from tests.support import EXAMPLE_MODEL, chat, write_lines
from tests.tokenizers.models import LLAMA, QWEN3_5, write_model


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(*arguments, tokenizer=EXAMPLE_MODEL):
        status = main(["init", *arguments, "--tokenizer", str(tokenizer)])
        return status, *capsys.readouterr()

    return call


def test_it_writes_a_commented_recipe_that_runs_and_shows_a_sample(tmp_path, init):
    write_lines(tmp_path / "my chats: 1.jsonl", [chat("Why?", "Because."), chat("Go on", "chain " * 600)])

    status, printed, _ = init("my chats: 1.jsonl", "--recipe", "recipes/a.yaml")

    text = (tmp_path / "recipes" / "a.yaml").read_text()
    tokens = packline.run("recipes/a.yaml").splits["train"]
    assert status == 0 and tokens["samples"] == 2
    assert tokens["tokens"] < yaml.safe_load(text)["pack"]["length"] < 2 * tokens["tokens"]
    assert text in printed and text.count("#") > 3 and text.count("\n") < 15
    assert "⟦Because." in printed


def test_it_trims_long_traces_and_shows_what_each_length_keeps(tmp_path, init):
    write_lines(tmp_path / "a.jsonl", [chat(*["Go on", "chain " * 20] * n) for n in range(10, 50)])

    _, printed, _ = init("a.jsonl", "--set", "pack.length=1024")

    rows = {
        int(n.replace(",", "")): rest.split()
        for n, rest in re.findall(r"(?m)^ +([\d,]+) +(\d.*%.*)", printed)
    }
    result = packline.run("recipe.yaml")
    tokens = result.splits["train"]["tokens"]
    whole = packline.run(packline.Recipe.load("recipe.yaml", {"pack.length": 100_000})).splits["train"][
        "tokens"
    ]
    assert packline.Recipe.load("recipe.yaml").pack.overflow == "trim"
    assert rows[1024][:3] == [
        "100.0%",
        f"{1 - result.records['truncated'] / 40:.1%}",
        f"{tokens / whole:.1%}",
    ]
    assert rows[max(rows)][:3] == ["100.0%"] * 3


@pytest.mark.parametrize("setting", ["pack.length=100", "pack={length: 100}"])
def test_a_length_that_was_given_stays(tmp_path, init, setting):
    write_lines(tmp_path / "a.jsonl", [chat("Q", "A")])

    init("a.jsonl", "--set", setting)

    assert packline.Recipe.load("recipe.yaml").pack.length == 100


def test_when_nothing_fits_it_gives_the_flag_that_works(tmp_path, init):
    (tmp_path / "a.csv").write_text('"the act","prompt"\n"Poet","Write a poem, please"\n')

    status, _, said = init("a.csv")

    assert status == 1 and not (tmp_path / "recipe.yaml").exists()
    status, printed, _ = init("a.csv", *shlex.split(re.search(r"`(--columns .*?)`", said)[1]))
    assert status == 0 and "⟦Write a poem, please" in printed
    assert packline.run("recipe.yaml").records["kept"] == 1


def test_a_file_that_is_named_for_testing_gives_the_flag_that_trains_on_it(tmp_path, init):
    write_lines(tmp_path / "data" / "sft_test.jsonl", [chat("Q", "A")])

    _, _, said = init("data")

    assert init("data", *shlex.split(re.search(r"`(--set .*?)`", said)[1]))[0] == 0
    assert list(packline.run("recipe.yaml").splits) == ["train"]


def test_it_adds_what_the_data_needs_to_run(tmp_path, init):
    records = [
        chat("Q", "Bad", label=False),
        chat("No reply"),
        *[chat("Q", "Good", label=True), chat("Q", "Good")] * 4,
    ]
    (tmp_path / "a.json").write_text(json.dumps(records))

    _, printed, _ = init("a.json")

    found = packline.run("recipe.yaml").records
    assert (found["kept"], found["rejected"], found["filtered"]) == (8, {"no_reply": 1}, {"where": 1})
    assert "The sample had 1 no_reply" in printed and "⟦Good" in printed


def test_it_keeps_the_good_answers_of_a_kto_set_with_numbers(tmp_path, init):
    (tmp_path / "a.csv").write_text("prompt,completion,kto_tag\nQ,Bad,0\nQ,Good,1\nWhy,So,1\n")

    init("a.csv")

    found = packline.run("recipe.yaml").records
    assert (found["kept"], found["filtered"]) == (2, {"where": 1})


def test_a_recipe_for_megatron_has_no_length(tmp_path, init):
    (tmp_path / "texts.jsonl").write_text('{"text": "so"}\n')

    init("texts.jsonl", "--set", "output.trainer=megatron")

    recipe = (tmp_path / "recipe.yaml").read_text()
    assert ("trainer: megatron" in recipe, "length" in recipe, "Parquet" in recipe) == (True, False, False)


@pytest.mark.parametrize(("trainer", "length"), [("generic", 1024), ("trl", 512)])
def test_the_length_for_pairs_goes_by_the_trainer(tmp_path, init, trainer, length):
    write_lines(tmp_path / "pairs.jsonl", [{"prompt": "the " * 300, "chosen": "yes", "rejected": "no"}])

    init("pairs.jsonl", "--set", f"output.trainer={trainer}")

    assert f"length: {length} " in (tmp_path / "recipe.yaml").read_text()


SHORT, LONG = chat("Q", "A"), chat("Go on", "the chain " * 200)


@pytest.mark.parametrize(
    ("records", "kept"),
    [([SHORT], 1), ([SHORT] * 9 + [LONG], 9), ([SHORT, LONG, LONG], 3), ([{"text": "the chain " * 200}], 1)],
    ids=["all fit", "most fit", "few fit", "text"],
)
@pytest.mark.parametrize("in_config", [True, False])
def test_the_length_is_never_beyond_the_models_context(tmp_path, init, records, kept, in_config):
    write_lines(tmp_path / "a.jsonl", records)
    config = LLAMA | {"max_position_embeddings": 300} if in_config else None
    limits = {"eos_token": "<|im_end|>", "model_max_length": 10**30 if in_config else 300}
    write_model(tmp_path / "model", config, tokenizer_config=limits)

    init("a.jsonl", tokenizer="model")

    assert packline.Recipe.load("recipe.yaml").pack.length == 300
    assert packline.run("recipe.yaml").records["kept"] == kept


def test_no_recipe_is_written_if_no_reply_is_within_the_context(tmp_path, init):
    write_lines(tmp_path / "a.jsonl", [chat("the chain " * 200, "A")])
    write_model(tmp_path / "model", {"n_positions": 300})

    status, _, said = init("a.jsonl", tokenizer="model")

    assert status == 1 and "context of 300" in said and not (tmp_path / "recipe.yaml").exists()


def test_it_says_why_a_model_gets_one_sample_to_a_row(tmp_path, init):
    write_lines(tmp_path / "a.jsonl", [SHORT] * 2)
    write_model(tmp_path / "model", QWEN3_5)

    _, printed, _ = init("a.jsonl", tokenizer="model")

    assert "one sample, since the model's linear_attention layers" in printed
    assert packline.run("recipe.yaml").splits["train"]["rows"] == 2


def test_it_never_overwrites_a_recipe(tmp_path, init):
    (tmp_path / "recipe.yaml").write_text("mine")

    status, _, said = init(str(write_lines(tmp_path / "a.jsonl", [chat("Q", "A")])))

    assert (status, (tmp_path / "recipe.yaml").read_text()) == (2, "mine")
    assert "--recipe" in said


def test_it_lists_unused_fields_and_each_flag_that_it_offers_writes_a_recipe(tmp_path, init):
    record = {"the story": "Five of twelve are sold.", "question": "Left?", "answer": "7", "url": "a/b"}
    write_lines(tmp_path / "f.jsonl", [record, *[record | {"the story": None}] * 9])

    status, _, said = init("f.jsonl")
    flags = [shlex.split(each) for each in re.findall(r"`(--(?:columns|set 'sources.0.ignore).*?)`", said)]
    printed = [init("f.jsonl", "--recipe", f"{n}.yaml", *each)[1] for n, each in enumerate(flags)]

    assert (status, (tmp_path / "recipe.yaml").exists()) == (1, False)
    assert "sold." in printed[0]
    assert "Unused fields: url\n" in printed[0]
    assert "Unused fields: the story, url\n" in printed[-1]
    assert [packline.run(tmp_path / f"{n}.yaml").records["kept"] for n in range(2)] == [10] * 2


def test_it_stops_where_the_run_would_on_typed_tokens_and_empty_prompts(tmp_path, init):
    write_lines(tmp_path / "typed.jsonl", [{"text": "a</s>"}])
    write_lines(tmp_path / "empty.jsonl", [chat("", "A")])

    flag = re.search(r"`(--set .*?)`", init("typed.jsonl")[2])[1]

    assert "every prompt in this source is empty" in init("empty.jsonl")[2]
    assert init("typed.jsonl", *shlex.split(flag))[0] == 0
    assert packline.run(tmp_path / "recipe.yaml").records["warnings"] == {}
