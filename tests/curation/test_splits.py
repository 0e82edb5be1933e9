import json
from pathlib import Path

import pytest

from packline import PacklineError, Reader
from packline.cli import main
from tests.curation.runs import assert_accounted_for, placed
from tests.support import SMALL, built, chat, messy_lines, read_lines, run, write_lines

SHARES = {"splits": {"validation": 0.2, "test": 0.3}}


def split_of(result):
    return {place: name for name, places in placed(result).items() for place in places}


@pytest.mark.parametrize("strategy", ["best_fit", "in_order"])
def test_each_split_is_packed_and_written_alone(tmp_path, capsys, strategy):
    output = {"embedding_shards": 2}
    result = run(
        tmp_path, messy_lines(120)[0], curate=SHARES, pack={"strategy": strategy}, output=output, **SMALL
    )

    assert_accounted_for(result)
    assert list(result.splits) == ["train", "test", "validation"]
    for name, split in result.splits.items():
        assert {Path(file).name.split("-")[0] for file in split["files"]} == {name}
        assert (placed(result)[name] == sorted(placed(result)[name])) == (strategy == "in_order")
        rows = [batch["segment_ids"].max() for batch in Reader(result.output, split=name, batch_size=1)]
        assert (len(rows), sum(rows)) == (split["rows"], split["samples"])
        loads = json.loads(Path(result.manifest).read_text())["splits"][name]["embedding_shards"]
        assert sum(load["ids"] for load in loads) == split["tokens"]
    assert main(["verify", result.output]) == main(["inspect", result.output, "--split", "test"]) == 0
    assert f"line {placed(result)['test'][0][1]}:" in capsys.readouterr().out
    assert main(["inspect", result.output, "--split", "dev"]) == 2


def test_one_prompt_never_lands_in_two_splits(tmp_path):
    records = []
    for n in range(30):
        records += [
            chat(f"Café {n}", "A", "So?", "B"),
            chat(f" cafe\u0301{n}\n", "C", "so?", "D", system="S"),
        ]

    where = split_of(run(tmp_path, records, curate=SHARES))

    assert all(where["chats.jsonl", n] == where["chats.jsonl", n + 1] for n in range(1, 60, 2))
    assert len(set(where.values())) == 3


@pytest.mark.parametrize(
    "record",
    [
        lambda n: chat("Hello", "Hi", f"Why {n}", "So"),
        lambda n: {"messages": [{"role": "assistant", "content": f"Poem {n}"}]},
        lambda n: {"text": f"Poem {n}"},
        lambda n: {"prompt": f"Why {n}", "chosen": "A", "rejected": "B"},
    ],
    ids=["a later turn", "no user", "text", "pair"],
)
def test_records_are_spread_over_the_splits_by(tmp_path, record):
    result = run(tmp_path, list(map(record, range(30))), curate=SHARES)

    assert len(result.splits) == 3
    assert_accounted_for(result)


def test_a_record_keeps_its_split_as_the_data_grows_and_under_another_shuffle(tmp_path):
    first = run(tmp_path, messy_lines(60)[0], curate=SHARES | {"dedup": "exact"}, **SMALL)
    write_lines(tmp_path / "data" / "a.jsonl", [chat(f"New {n}", "A") for n in range(20)])

    curate = {"splits": {"test": 0.3, "train": 0.5, "validation": 0.2}, "dedup": "exact"}
    grown = run(tmp_path, curate=curate, pack={"seed": 1}, **SMALL)

    assert split_of(first).items() < split_of(grown).items()
    assert (grown.stages["tokenize"]["built"], grown.stages["tokenize"]["reused"]) == (
        1,
        built(first)["tokenize"],
    )
    assert split_of(run(tmp_path, curate=curate | {"seed": 1}, **SMALL)) != split_of(grown)


def test_split_by_keeps_a_customer_together_however_the_value_is_spelled(tmp_path):
    records = [chat(f"Q{n}", "A", customer=[n // 2, float(n // 2)][n % 2]) for n in range(40)]
    write_lines(
        tmp_path / "data" / "more.csv", ["prompt,completion,Customer", *(f"R,B{n},{n}" for n in range(20))]
    )
    write_lines(tmp_path / "public.jsonl", [chat("Q", "A")])
    sources = [{"path": "data"}, {"path": "public.jsonl", "split": "train"}]

    result = run(
        tmp_path,
        [*records, chat("Q", "A", customer=" ")],
        sources=sources,
        curate=SHARES | {"split_by": "customer"},
        max_rejected=0.1,
    )

    where = split_of(result)
    for n in range(20):
        assert where["chats.jsonl", 2 * n + 1] == where["chats.jsonl", 2 * n + 2] == where["more.csv", n + 2]
    assert (len(set(where.values())), where["public.jsonl", 1]) == (3, "train")
    assert [(each["line"], each["reason"]) for each in read_lines(result.rejects)] == [(41, "no_split_key")]
    with pytest.raises(PacklineError, match=r"(?s)under 'custmer'.*Check curate\.split_by"):
        run(tmp_path, curate=SHARES | {"split_by": "custmer"})


def test_the_splits_of_prompts_never_change(tmp_path):
    """A change would move users' held-out records into training."""
    where = split_of(run(tmp_path, [chat(f"Où est {n}?", "A", "Why", "B") for n in range(12)], curate=SHARES))

    assert (
        " ".join(where["chats.jsonl", n + 1][:2] for n in range(12)) == "va va tr te te te tr tr te tr va va"
    )


def test_a_source_goes_whole_to_its_split_and_an_empty_split_is_not_written(tmp_path, caplog):
    write_lines(tmp_path / "held.jsonl", [chat(f"Q{n}", "A") for n in range(9)])
    sources = [{"path": "held.jsonl", "split": "dev"}, {"path": "data"}]

    result = run(tmp_path, [chat("Q", "A")], sources=sources, curate={"splits": {"test": 1e-9}})

    assert {name: split["samples"] for name, split in result.splits.items()} == {"train": 1, "dev": 9}
    assert "No record is in the test split" in caplog.text
    assert list(run(tmp_path, sources=sources[:1]).splits) == ["dev"]
    with pytest.raises(PacklineError, match="No record is left for the training split"):
        run(tmp_path, curate={"splits": {"test": 0.999999}})


def test_mindformers_is_not_pointed_at_a_folder_with_held_out_files(tmp_path):
    result = run(
        tmp_path, [chat(f"Q{n}", "A") for n in range(9)], curate=SHARES, output={"trainer": "mindformers"}
    )

    card = Path(result.output, "README.md").read_text()
    assert "dataset_files" in card and "dataset_dir" not in card
