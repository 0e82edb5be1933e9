"""`curate.filters` in a run. tests/curation/filters/ has each filter's own rules."""

import random
from pathlib import Path

import pytest

from packline import PacklineError, Recipe, RecipeError
from packline.cli import main
from packline.stages.tokenize import shards
from tests.chat.small_templates import TEMPLATES
from tests.stages.curate.runs import assert_accounted_for, placed, removed
from tests.support import (
    SMALL,
    built,
    chat,
    messy_lines,
    read_lines,
    run,
    version_bytes,
    write_lines,
    write_recipe,
)

LOOP = "I will check that for you now. " * 40


@pytest.fixture
def tokenized(monkeypatch):
    """The id of every record that is given to the tokenizer."""
    seen, plain = [], shards.tokenize_examples

    def counted(encoder, examples, *arguments, **options):
        seen.extend(examples["id"].to_pylist())
        return plain(encoder, examples, *arguments, **options)

    monkeypatch.setattr(shards, "tokenize_examples", counted)
    return seen


def test_each_filter_has_its_reason_its_count_and_its_examples(tmp_path, caplog):
    (tmp_path / "mine.py").write_text(
        "def keep(examples):\n    return ['rude' not in e.text for e in examples]"
    )
    records = [chat("Q", "So"), chat("Q", LOOP), chat("Q", "rude <b>"), chat("Code X9", "rude"), "{"]
    filters = ["repetition", {"pattern": r"X\d"}, "gopher", "mine:keep"]

    result = run(tmp_path, records, curate={"filters": filters}, max_rejected=0.5)

    assert [(each["line"], each["reason"]) for each in read_lines(result.rejects)] == [
        *[(2, "repetition"), (3, "mine:keep"), (4, "pattern"), (5, "broken_json")]
    ]
    assert result.records["filtered"] == {"repetition": 1, "pattern": 1, "mine:keep": 1}
    assert_accounted_for(result)
    report = Path(result.report).read_text()
    assert "mine:keep: 1 left out" in report and "assistant: rude &lt;b&gt;" in report
    assert "gopher plays no part" in caplog.text
    assert r"X\\d" not in Path(result.manifest).read_text()


def test_changing_a_filter_reads_nothing_again_and_tokenizes_no_record_twice(tmp_path, tokenized):
    def without(pattern, **changes):
        return run(
            tmp_path, curate={"filters": [{"pattern": pattern}] if pattern else []}, **SMALL, **changes
        )

    lines, reasons = messy_lines(40)
    numbered = [line.replace('"so', f'"n{n % 4} so', 1) for n, line in enumerate(lines)]
    write_lines(tmp_path / "data" / "chats.jsonl", numbered)

    first = without("n[012] ")
    assert {int(each) % 4 for each in tokenized if each} == {3}
    results = [without(each) for each in ("n[03] ", "n[013] ", None)]

    assert [set(built(each)) & {"export", "tokenize"} for each in results] == [
        {"tokenize"},
        set(),
        {"tokenize"},
    ]
    assert results[0].stages["tokenize"]["why"] == "what the filters keep changed"
    assert len(tokenized) == sum(
        reasons.get(line) in (None, "too_long", "empty_reply") for line in range(1, 41)
    )
    assert first.records["kept"] < results[0].records["kept"]
    for pattern, result in [("n[013] ", results[1]), (None, results[2])]:
        fresh = without(pattern, store=f"store{bool(pattern)}", output={"path": f"out{bool(pattern)}"})
        assert version_bytes(fresh) == version_bytes(result)
        assert Path(fresh.rejects).read_text() == Path(result.rejects).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_history_of_filters_gives_the_bytes_of_a_first_run(tmp_path, seed):
    rng = random.Random(seed)
    (tmp_path / "t.jinja").write_text(TEMPLATES["reasons_since_the_question"])
    turns = [{"role": "user", "content": "Why"}, {"role": "assistant", "content": "So", "reasoning": "Hm"}]
    records = [
        {
            "messages": [{"role": "system", "content": f"k{n % 5}"}, *turns * rng.choice([1, 2, 3, 150])],
            "id": n,
        }
        if seed % 2
        else {"prompt": f"k{n % 5}", "chosen": "So " * rng.randint(1, 99), "rejected": "No"}
        for n in range(15)
    ]
    write_lines(tmp_path / "data" / "chats.jsonl", records)
    settings = {"chat": {"template": "t.jinja"}, "output": {"trainer": "trl"}, "max_rejected": 1}

    for step in range(4):
        curate = {"filters": [{"pattern": f"k[{''.join(rng.sample('01234', 2))}]"}]}
        settings |= {"curate": curate, "pack": {"length": rng.choice([96, 128]), "overflow": "trim"}}
        result = run(tmp_path, **settings)
        fresh = run(
            tmp_path, **settings | {"store": f"s{step}", "output": {"trainer": "trl", "path": f"o{step}"}}
        )

        assert version_bytes(result) == version_bytes(fresh)


def test_a_filtered_record_is_no_reason_to_drop_its_copy_and_still_guards_its_split(tmp_path):
    (tmp_path / "mine.py").write_text("def keep(examples):\n    return [e.id != '1' for e in examples]")
    question = "What is the boiling point of water?"
    write_lines(tmp_path / "data" / "test.jsonl", [chat(question, "Hot", id=1), chat("Other", "So")])
    records = [chat("Q", "A", id=1), chat("Q", "A", id=2), chat("Q", "A", id=3), chat(question, "100", id=4)]
    write_lines(tmp_path / "data" / "train.jsonl", records)

    result = run(tmp_path, curate={"filters": "mine:keep", "dedup": "near"})

    assert placed(result) == {"train": [("train.jsonl", 2)], "test": [("test.jsonl", 2)]}
    assert removed(result, "duplicate") == {("train.jsonl", 3): ("train.jsonl", 2)}
    assert removed(result, "held_out") == {("train.jsonl", 4): ("test.jsonl", 1)}
    assert_accounted_for(result)


def test_a_function_gets_batches_and_runs_again_when_a_file_that_it_reads_changes(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy, pathlib\n"
        "BAD = (pathlib.Path(__file__).parent / 'bad.txt').read_text()\n"
        "def keep(examples):\n"
        "    assert len(examples) == 3\n"
        "    return numpy.array([each.messages[-1].content != BAD for each in examples])\n"
    )
    results = []
    for bad in "AAB":
        (tmp_path / "bad.txt").write_text(bad)
        results.append(run(tmp_path, [chat("Q", each) for each in "ABC"], curate={"filters": ["mine:keep"]}))

    assert [list(removed(each, "mine:keep")) for each in results] == [[("chats.jsonl", n)] for n in (1, 1, 2)]
    assert not built(results[1])
    assert results[2].stages["curate"]["why"] == "bad.txt, which the filter reads, changed"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (
            "1 / 0",
            r"chats.jsonl, line 1: .*mine:keep failed: ZeroDivisionError .* at mine.py, line 2.*to line 2",
        ),
        ("[0.2, 0.9]", "gave a float for an example"),
        ("examples", "gave a Example for an example"),
        ("True", "gave a bool, not a list"),
        ("[True]", "gave 1 verdicts for 2 examples"),
        ("[False, False]", "All 2 records were filtered.*\nCheck curate.filters"),
    ],
)
def test_a_faulty_function_stops_the_run(tmp_path, body, said):
    (tmp_path / "mine.py").write_text(f"def keep(examples):\n    return {body}")

    with pytest.raises(PacklineError, match=said) as raised:
        run(tmp_path, [chat("Q", "A")] * 2, curate={"filters": ["mine:keep"]})

    assert Path(raised.value.report).exists()


@pytest.mark.parametrize(
    ("curate", "said"),
    [
        ({"filters": ["repitition"]}, "repetition"),
        ({"filters": [{"repetition": 3}]}, "repetition: it has no settings"),
        ({"filters": [["length"]]}, "expected a list such as"),
        ({"filters": [{"a:b": 1}]}, "takes no settings"),
        ({"filters": [{"pattern": "(?=x)"}]}, "pattern: "),
        ({"redact": ["emails"]}, "email"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_line(tmp_path, curate, said):
    with pytest.raises(RecipeError, match=f"line \\d+: curate.*{said}|curate.*line \\d+.*{said}"):
        Recipe.load(write_recipe(tmp_path, curate=curate))


def test_inspect_shows_what_the_run_would_keep(tmp_path, capsys):
    records = [chat("Q", LOOP), chat("I am al@example.com", "So")]
    recipe = write_recipe(tmp_path, records, curate={"filters": ["repetition"], "redact": "all"})

    assert main(["inspect", str(recipe)]) == 0

    printed = capsys.readouterr().out
    assert "I am <EMAIL_1>" in printed and "al@example" not in printed and "check that" not in printed
