import json
import re
import shlex

import pytest
import yaml

import packline
from packline.cli import main
from tests.support import EXAMPLE_MODEL, chat, write_lines


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def call(*arguments):
        status = main(["init", *arguments, "--tokenizer", str(EXAMPLE_MODEL)])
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


def test_it_never_overwrites_a_recipe(tmp_path, init):
    (tmp_path / "recipe.yaml").write_text("mine")

    status, _, said = init(str(write_lines(tmp_path / "a.jsonl", [chat("Q", "A")])))

    assert (status, (tmp_path / "recipe.yaml").read_text()) == (2, "mine")
    assert "--recipe" in said
