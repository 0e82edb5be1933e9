import json
import random
from pathlib import Path

import pytest

from packline import PacklineError, Reader
from packline.cli import main
from tests.stages.curate.runs import assert_accounted_for, placed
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
        lambda n: {
            "messages": [
                {"role": "system", "content": "Rhyme"},
                {"role": "assistant", "content": f"Poem {n}"},
            ]
        },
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
    """A change would move users' held-out records into training. Release 0.1.0 gave these too."""
    where = split_of(run(tmp_path, [chat(f"Où est {n}?", "A") for n in range(12)], curate=SHARES))

    assert (
        " ".join(where["chats.jsonl", n + 1][:2] for n in range(12)) == "tr va te tr va tr tr te tr tr tr te"
    )


def splits_of_chats(folder, chats):
    """Each chat is a tuple of turns. They are shuffled over several shards."""
    chats = random.Random(0).sample(chats, len(chats))
    result = run(folder, [chat(*each) for each in chats], curate=SHARES, shards={"source_size": 9000})
    assert result.records["kept"] == len(chats)
    return {chats[line - 1]: name for (_, line), name in split_of(result).items()}


def by_turn(turns):
    return [turns[:end] for end in range(2, len(turns) + 1, 2)]


CANNED = ("Hello, I would like some help with an order that I placed.", "Sure")


@pytest.mark.parametrize(
    "opener",
    [(), ("Hi", "Hello"), ("你好", "嗨"), CANNED, ("Hi", "Yes?", "Help me", "How?")],
    ids=["none", "a greeting", "in Chinese", "canned", "of two turns"],
)
def test_prefixes_land_in_one_split_and_a_common_opener_ties_no_chats_together(tmp_path, opener):
    chats = [(*opener, f"{chr(0x4E00 + n)}呢", "A", "Why", "B", "So", "C") for n in range(25)]

    where = splits_of_chats(tmp_path, [each for turns in chats for each in by_turn(turns)])

    landed = [{where[each] for each in by_turn(turns) if len(each) > len(opener)} for turns in chats]
    assert {len(splits) for splits in landed} == {1}
    assert len(set.union(*landed)) == 3
    assert {where[each] for each in by_turn(opener)} <= {"train"}  # it is inside training chats


def test_a_question_with_several_follow_ups_and_a_very_long_chat_each_stay_together(tmp_path):
    questions = [f"What is the boiling point of liquid number {n}, in kelvin?" for n in range(4)]
    trees = [[(each, "A"), *((each, "A", f"And {n}?", "B") for n in range(12))] for each in questions]
    long = by_turn(("Hi", "A") * 7)

    where = splits_of_chats(tmp_path, [*long, *(each for tree in trees for each in tree)])

    assert [len({where[each] for each in group}) for group in [long, *trees]] == [1] * 5
    assert len(set(where.values())) > 1


def test_a_chat_keeps_its_split_when_its_shorter_and_longer_forms_arrive(tmp_path):
    chats = [(*["Hi", "Hello"] * (n % 2), f"Q{n}", "A", "Why", "B", "So", "C") for n in range(24)]
    before = splits_of_chats(tmp_path, [turns[:-2] for turns in chats])

    after = splits_of_chats(tmp_path, [each for turns in chats for each in by_turn(turns)])

    assert before.items() < after.items()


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
