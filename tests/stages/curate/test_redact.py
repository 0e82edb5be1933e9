"""`curate.redact` in a run. tests/curation/redaction/ has what each kind finds."""

import json
import logging
from pathlib import Path

import pytest

from packline import PacklineError, RecipeError
from tests.stages.curate.runs import assert_accounted_for, placed, removed
from tests.support import built, chat, read_lines, run, write_lines
from tests.traces import files_with

MAIL = "zebulon.quax@example.com"
LONG = "x" * 40 + f" {MAIL}"  # a message quotes this only in part
CALL = {"type": "function", "function": {"name": "send", "arguments": json.dumps({"to": MAIL})}}
TRACE = [
    {"role": "user", "content": f"Write to {MAIL} and bo@example.com"},
    {"role": "assistant", "reasoning": f"Use {MAIL}", "tool_calls": [CALL]},
    {"role": "tool", "content": json.dumps({"sent": f"\n{MAIL}", "card": 4111111111111111})},
    {"role": "assistant", "content": "Done"},
]
RECORDS = [
    {"messages": TRACE, "id": MAIL, "user": MAIL},
    chat("Clean", "So", user="b", **{MAIL: 1}),
    chat(f"Dropped {MAIL} now", "So", id=MAIL, user="c"),
    chat(f"Unwanted {MAIL}", "So", id=MAIL, user="d", lang=LONG),
    {"messages": [{"role": MAIL, "content": "x"}], "id": MAIL, "user": "e"},
    f'{{"messages": "{MAIL}',
    chat("Excluded", "So", user="zebulon.q@example.com"),
]
SOURCE = {"path": "data", "where": {"lang": [None], "user": {"not": "zebulon.q@example.com"}}}


def test_the_original_is_only_where_the_docs_say(tmp_path, caplog):
    caplog.set_level(logging.INFO, "packline")
    settings = {"sources": [SOURCE], "output": {"trainer": "messages", "keep": ["user"]}}
    settings |= {"tokenizer": None, "pack": None, "chat": None, "max_rejected": 0.6}
    run(tmp_path, RECORDS, **settings)
    caplog.clear()
    curate = {"redact": ["email", "card"], "filters": [{"pattern": "Dropped zebulon"}]}

    result = run(tmp_path, curate=curate | {"splits": {"test": 1e-9}, "split_by": "user"}, **settings)

    [trace] = [each for each in read_lines(result.splits["train"]["files"][0]) if each["id"]]
    user, call, tool, _ = trace["messages"]
    assert (user["content"], trace["id"], trace["user"]) == (
        "Write to <EMAIL_1> and <EMAIL_2>",
        *["<EMAIL_1>"] * 2,
    )
    assert "Use <EMAIL_1>" in call.values() and "<EMAIL_1>" in str(
        call["tool_calls"][0]["function"]["arguments"]
    )
    assert json.loads(tool["content"]) == {"sent": "\n<EMAIL_1>", "card": "<CARD_1>"}
    assert (
        result.records["redacted"] == {"email": 1, "card": 1} and result.records["filtered"]["pattern"] == 1
    )
    listed = read_lines(Path(result.rejects).with_name("redacted.jsonl"))
    assert [(each["line"], each["reason"]) for each in listed] == [
        (1, "redacted_card"),
        (1, "redacted_email"),
    ]
    assert (
        files_with("zebulon", result.output, Path(result.report).parent, tmp_path / ".packline" / "redact")
        == []
    )
    assert "zebulon" not in caplog.text + repr(result)
    assert_accounted_for(result)


def test_tokens_and_later_shards_have_only_the_stand_in(tmp_path):
    records = [chat(f"I am {MAIL} now", "So"), chat(f"I am {MAIL} now", "So " * 300), chat("Q", "A")]
    run(tmp_path, records, curate={"redact": ["email"], "dedup": "exact"}, max_rejected=0.5)

    found = files_with(MAIL, tmp_path / "out", tmp_path / ".packline")

    assert {path.parent.parent.name for path in found} == {"export"}


@pytest.mark.parametrize(
    "changes",
    [
        {"sources": [{"path": "data", "transform": "mine:fail"}]},
        {"curate": {"filters": ["mine:fail"]}},
        {"sources": [{"path": "data", "where": {"note": {"above": 1}}}]},
        {"sources": [{"path": "data", "where": {"note": "other"}}]},
        {"sources": [{"path": "data", "where": {"password": "other"}}]},
        {"sources": [{"path": "data", "transform": "mine:count"}]},
    ],
)
def test_an_error_quotes_no_original(tmp_path, changes):
    (tmp_path / "mine.py").write_text(
        "def fail(given):\n    raise ValueError(str(given)[20:])\n"
        "def count(record):\n    int(record['password'])"
    )
    changes = changes | {"curate": changes.get("curate", {}) | {"redact": ["email", "secret"]}}

    with pytest.raises(PacklineError) as raised:
        run(tmp_path, [chat(MAIL, "So", note=LONG, password="zebulon$22")], **changes)

    assert "chats.jsonl, line 1" in str(raised.value) and "zebulon" not in str(raised.value)
    assert files_with("zebulon", tmp_path / "out") == []


def test_records_that_redaction_makes_alike_are_alike_and_a_stand_in_hides_no_leak(tmp_path):
    question = "Which class of network is 192.168.1.1 in?"
    write_lines(tmp_path / "eval.jsonl", [{"question": question}])
    write_lines(tmp_path / "data" / "test.jsonl", [chat("Please unsubscribe a@example.com", "Done")])
    records = [
        chat("Please unsubscribe b@example.com", "Yes"),
        chat(f"Quick: {question}", "C"),
        chat("Q", "A"),
    ]
    write_lines(tmp_path / "data" / "train.jsonl", records)

    result = run(tmp_path, curate={"redact": ["email", "ip"], "decontaminate": [{"path": "eval.jsonl"}]})

    assert placed(result)["train"] == [("train.jsonl", 3)]
    assert list(removed(result, "contaminated")) == [("train.jsonl", 2)]


def test_redaction_reads_nothing_again_and_tokenizes_only_the_shards_that_it_changes(tmp_path):
    write_lines(tmp_path / "data" / "clean.jsonl", [chat("Q", "A")])
    run(tmp_path, [chat(MAIL, "So")])

    result = run(tmp_path, curate={"redact": ["email"]})

    assert "export" not in built(result) and built(result)["tokenize"] == 1
    assert result.stages["tokenize"]["why"] == "curate.redact changed"


def test_a_missing_library_is_named_before_any_work(tmp_path, monkeypatch):
    from importlib import metadata

    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", absent)

    with pytest.raises(RecipeError, match=r"curate\.redact: phonenumbers is not installed.*`redact` extra"):
        run(tmp_path, [chat("Q", "A")], curate={"redact": ["phone"]})
    assert not (tmp_path / "out").exists()


def test_a_pair_whose_sides_become_equal_is_rejected_and_no_id_gives_a_number_away(tmp_path):
    sides = [("call +14158672309", "call (415) 867-2309"), ("Yes", "Now"), ("Same", "Same")]
    records = [{"id": "4158672309", "prompt": "Q", "chosen": one, "rejected": other} for one, other in sides]
    untokenized = {"output": {"trainer": "messages"}, "tokenizer": None, "pack": None, "chat": None}

    result = run(tmp_path, records, curate={"redact": "phone"}, max_rejected=0.7, **untokenized)

    assert [(each["line"], each["reason"], each.get("id")) for each in read_lines(result.rejects)] == [
        *[(1, "bad_pair", "<PHONE_1>"), (3, "bad_pair", None)]
    ]
