import gzip
import json
import re

import pytest

from packline import PacklineError, RecipeError
from packline.stages import evaluations
from tests.curation.runs import assert_accounted_for, placed, removed
from tests.support import built, chat, read_lines, run, write_lines

BAKER = (
    "A baker's oven holds 1,200 rolls, and she fills it three times a day. How many rolls is that in a week?"
)
TWIN = "A baker's oven holds 1,200 rolls, and she fills it three times a day. What does she pay for flour?"
CHINESE = "小明有十二个苹果，他把其中的三分之一分给了同学，请问他现在还剩下多少个苹果？"
THAI = "แม่ค้าขายส้มได้วันละสามสิบกิโลกรัม ถ้าขายทุกวันตลอดหนึ่งสัปดาห์จะขายส้มได้ทั้งหมดกี่กิโลกรัม"
QUESTIONS = [TWIN, BAKER, CHINESE, THAI, "Who painted the Night Watch?", "Why?"]


def against(tmp_path, records, items=None, curate=None, **keys):
    if items is not None:
        write_lines(tmp_path / "eval.jsonl", items)
    curate = {"decontaminate": [{"path": "eval.jsonl"} | keys]} | (curate or {})
    return run(tmp_path, records, curate=curate, pack={"length": 2048})


def lines(result):
    return {line: item for (_, line), (_, item) in removed(result, "contaminated").items()}


def test_an_item_is_found_in_any_form_and_place_and_is_named(tmp_path):
    leaks = [
        (chat(BAKER, "A"), 2),
        (chat(re.sub(" ", "\n\u00a0", BAKER.swapcase()), "A"), 2),
        (chat("Q", "So: " + re.sub(r"\W", "", BAKER[30:])), 2),
        (chat("Q", "A", system=BAKER.replace("'", "’").replace(",", " ")), 2),
        ({"text": "题目" + " ".join(CHINESE[5:].replace("，", ","))}, 3),
        ({"text": THAI.replace(" ", "")[10:]}, 4),
        (chat("Tell me: who PAINTED the night-watch, then?", "A"), 5),
        (chat("why", "A"), 6),
    ]
    clean = [
        chat("How many rolls is that in a week?", "Why?"),
        chat("Why not?", "A"),
        chat(CHINESE[:12], THAI[:30]),
    ]
    items = [{"id": f"q{n}", "question": each, "answer": "A"} for n, each in enumerate(QUESTIONS)]

    result = against(tmp_path, [record for record, _ in leaks] + clean, items, match=["question"])

    assert lines(result) == {line: item for line, (_, item) in enumerate(leaks, 1)}
    said = f"""It shares text with 'question' in {tmp_path / "eval.jsonl"}, line 2 (id "q1")."""
    assert read_lines(result.rejects)[0]["message"] == said
    assert_accounted_for(result)


def test_an_item_is_found_in_tools_calls_and_results(tmp_path):
    code = BAKER.replace(" ", "\n\t")
    question, reply = chat("Q", "A")["messages"]
    tool = {"name": "run", "description": "Runs"}
    records = [
        chat("Q", "A", tools=[tool | {"description": code}]),
        {"messages": [question, reply | {"tool_calls": [{"name": "run", "arguments": {"code": [code]}}]}]},
        {"messages": [question, {"role": "tool", "content": {"output": code}}, reply]},
        chat("Q", "A"),
    ]

    assert lines(against(tmp_path, records, [{"question": ""}, {"question": BAKER}])) == {1: 2, 2: 2, 3: 2}


def test_letters_sets_how_long_a_match_must_be(tmp_path):
    records = [chat("Q", "A"), chat("How many rolls is that in a week?", "A")]

    assert lines(against(tmp_path, records, [{"question": BAKER}], letters=25)) == {2: 1}
    assert lines(against(tmp_path, records, letters=26)) == {}


@pytest.mark.parametrize(
    ("item", "keys"),
    [
        ({"Prompt": BAKER, "answer": CHINESE}, {}),
        (chat(BAKER, CHINESE, system=CHINESE), {}),
        ({"messages": json.dumps(chat(BAKER, CHINESE, system=CHINESE)["messages"], ensure_ascii=False)}, {}),
        ({"instruction": "Solve.", "input": BAKER, "output": CHINESE}, {}),
        ({"turns": ["Why?", BAKER]}, {}),
        ({"a": {"b": [{"text": BAKER}]}, "question": CHINESE}, {"match": "a.b"}),
        ({"a": BAKER, "b": 42}, {"match": ["b", "a"]}),
    ],
)
def test_match_names_the_columns_or_else_it_is_the_prompt(tmp_path, item, keys):
    assert lines(against(tmp_path, [chat(CHINESE, "42"), chat(BAKER, "A")], [item], **keys)) == {2: 1}


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(json.dumps({"question": BAKER}).encode()),
        json.dumps([{"question": BAKER}], indent=2).encode("utf-16"),
        f'question,answer\r\n"{BAKER}",3\r\n'.encode("utf-8-sig"),
    ],
    ids=["gzip", "array", "csv"],
)
def test_how_the_file_was_saved_changes_nothing(tmp_path, saved):
    first = against(tmp_path, [chat("Q", "A"), chat(BAKER, "A")], [{"question": BAKER}], match=["question"])
    (tmp_path / "eval.data").write_bytes(saved)

    again = against(tmp_path, None, path="eval.data", match=["question"])

    assert (built(again), again.fingerprint) == ({}, first.fingerprint)
    assert removed(again, "contaminated")["chats.jsonl", 2][0] == "eval.data"


def test_an_edited_file_is_noticed_and_tokenizes_nothing(tmp_path):
    against(tmp_path, [chat(CHINESE, "A"), chat(BAKER, "A")], [{"question": BAKER}])

    again = against(tmp_path, None, [{"question": CHINESE}])

    assert (lines(again), list(built(again))) == ({1: 1}, ["curate", "pack", "write", "verify"])
    assert again.stages["pack"]["why"] == "curate.decontaminate or its files changed"


def test_a_leak_is_never_the_copy_that_stays(tmp_path):
    story = " ".join(f"word{n}" for n in range(200))
    records = [chat(story, BAKER), chat(story, BAKER), chat(story, "A")]

    result = against(tmp_path, records, [{"question": BAKER}], {"dedup": "near"})

    assert result.records["filtered"] == {"contaminated": 2}


def test_an_evaluation_file_can_be_a_held_out_source_too(tmp_path):
    write_lines(tmp_path / "eval.jsonl", [chat(BAKER, "A")])
    write_lines(tmp_path / "dev.jsonl", [chat(BAKER, "B"), chat("Q", "B")])
    sources = [
        {"path": "data"},
        {"path": "eval.jsonl", "split": "test"},
        {"path": "dev.jsonl", "split": "dev"},
    ]

    result = run(
        tmp_path,
        [chat(BAKER, "C"), chat("Q", "C")],
        sources=sources,
        curate={"decontaminate": [{"path": "eval.jsonl"}]},
    )

    assert placed(result) == {
        "train": [("chats.jsonl", 2)],
        "dev": [("dev.jsonl", 2)],
        "test": [("eval.jsonl", 1)],
    }


@pytest.mark.parametrize(
    ("items", "keys", "said"),
    [
        ([{"question": "Q"}, '{"question'], {}, "eval.jsonl, line 2: The line is not valid JSON"),
        ([{"question": "Q"}, {"q": "Q"}], {}, "eval.jsonl, line 2: expected text under a usual key"),
        (
            [{"question": "Q"}],
            {"match": ["questoin"]},
            "line 1: expected text under 'questoin', but the record has the keys 'question'",
        ),
        ([{"question": "Q"}], {"match": ["question", "anser"]}, "no record has text under 'anser'"),
        ([], {}, "eval.jsonl holds no text"),
        (None, {}, "eval.jsonl does not exist"),
        ([{"question": "Q" * 60}] * 2, {}, "eval.jsonl, line 2: the items so far have over 100 characters"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(tmp_path, monkeypatch, items, keys, said):
    monkeypatch.setattr(evaluations, "MAX_CHARACTERS", 100)

    with pytest.raises(RecipeError, match=rf"curate\.decontaminate\[0\].*{re.escape(said)}"):
        against(tmp_path, [chat("Q", "A")], items, **keys)

    assert not (tmp_path / "out").exists()


def test_a_folder_of_several_splits_is_refused_since_only_train_would_be_read(tmp_path):
    write_lines(tmp_path / "saved" / "dataset_dict.json", [{"splits": ["train", "test"]}])

    with pytest.raises(RecipeError, match="Give the folder of one"):
        against(tmp_path, [chat("Q", "A")], path="saved")


def test_removing_every_record_fails_and_names_the_setting(tmp_path):
    with pytest.raises(PacklineError, match=r"All 1 records were filtered(.|\n)*Check curate\.decontaminate"):
        against(tmp_path, [chat(BAKER, "A")], [{"question": BAKER}])
