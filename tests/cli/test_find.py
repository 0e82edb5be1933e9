"""`packline find`."""

import json
import random

import pytest

from packline.output.search.find import find_matches
from packline.output.version import read_version
from packline.storage import place_of
from tests.chat.small_templates import with_tools
from tests.stages.curate.runs import placed
from tests.support import SMALL, chat, origins, random_chats, run, write_lines

CALL = {"type": "function", "function": {"name": "f", "arguments": {"note": 'to "Jörg"\nMüller'}}}
RECORDS = [
    *(each | {"meta": {"customer": ["b", 7][each["id"] % 2]}} for each in random_chats(20, most_words=5)),
    chat("I am Jane\n  DOE.", "So", id="j", meta={"customer": "acme"}),
    chat("Who", "It’s Jose\u0301 (a+b), Straße, GRUSS", id="k", meta={"customer": "acme"}),
    {"messages": [{"role": "user", "content": "Go"}, {"role": "assistant", "tool_calls": [CALL]}], "id": "l"},
]


@pytest.mark.parametrize(
    "output",
    [
        {"trainer": "generic"},
        {"trainer": "messages"},
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in [{"trainer": "trl"}, {"trainer": "yizhao"}, {"format": "tfrecord"}, {"format": "mds"}]
        ),
    ],
)
def test_a_record_is_found_by_its_words_and_by_its_kept_fields(tmp_path, command, output):
    (tmp_path / "tools.jinja").write_text(with_tools())
    result = run(tmp_path, RECORDS, output=output | {"keep": ["meta"]}, chat={"template": "tools.jinja"})

    def lines(*flags):
        return [each["line"] for each in command("find", tmp_path / "out", *flags, "--json")]

    [found] = command("find", tmp_path / "out", "--text", "jane doe", "--json")
    [origin] = [each for each in origins(result) if each["line"] == 21]
    assert [found[key] for key in ("file", "line", "id", "split", "row")] == [
        *("chats.jsonl", 21, "j", "train", origin["row"])
    ]
    assert "I am Jane" in found["text"] and result.splits["train"]["files"][0].endswith(found["row_file"])
    assert lines("--text", "it's JOSÉ (a+b)") == [22]
    assert lines("--text", '"jörg" müller') == [23]
    assert lines("--text", "STRASSE, gruß") == [22]
    assert lines("--text", "Jane.*") == []
    assert lines("--where", "meta.customer=acme") == [21, 22]
    assert lines("--where", "meta.customer=7") == list(range(2, 21, 2))
    assert lines("--where", "meta.customer=acme", "--where", "id=k") == [22]
    assert lines("--where", "meta.customer=acme", "--text", "jane") == [21]


def test_every_split_is_searched_and_nothing_is_hidden_by_a_wrong_question(tmp_path, command):
    records = [chat(f"Question {n} \x1b[2J", f"Write to a{n}@example.com", customer="c") for n in range(12)]
    result = run(tmp_path, records, curate={"splits": {"test": 0.5}, "redact": ["email"]})
    out = tmp_path / "out"

    found = command("find", out, "--text", "question", "--json")

    assert {(each["split"], each["line"]) for each in found} == {
        (split, line) for split, own in placed(result).items() for _, line in own
    }
    printed = command("find", out, "--text", "question 3")
    assert (
        "chats.jsonl, line 4 (" in printed and "Found 1 record in 1 row" in printed and "\x1b" not in printed
    )
    assert "Found no record" in command("find", out, "--text", "a3@example.com")
    assert "redacted (email)" in command.errors
    assert "Add the field to output.keep" in command("find", out, "--where", "customer=c", status=2)
    assert "Say what to find" in command("find", out, status=2)
    assert "1 to 500 characters" in command("find", out, "--text", " ", status=2)


@pytest.mark.parametrize(
    ("trainer", "strategy"),
    [("generic", "best_fit"), pytest.param("yizhao", "concat", marks=pytest.mark.slow)],
)
def test_words_are_found_across_the_cuts_between_rows(tmp_path, trainer, strategy):
    rng = random.Random(0)
    texts = [[f"{rng.choice('wé茶')}{100 * n + each}" for each in range(25)] for n in range(1, 4)]
    write_lines(tmp_path / "data" / "texts.jsonl", [json.dumps({"text": " ".join(each)}) for each in texts])
    pack = {"length": 32, "strategy": strategy}
    folder = place_of(run(tmp_path, pack=pack, output={"trainer": trainer}, **SMALL).output)
    version, row_counts = read_version(folder), set()

    for start in range(24):
        found = find_matches(folder, version, " ".join(texts[1][start : start + 2]), [])

        assert {each.line for each in found} == {2}
        row_counts.add(len(found))
    assert row_counts == {1, 2}
    assert not find_matches(folder, version, f"{texts[0][-1]} {texts[1][0]}", [])
    assert {each.line for each in find_matches(folder, version, " ".join(texts[1][2:20]), [])} == {2}
    assert not find_matches(folder, version, " ".join(texts[1][2:19] + texts[2][:1]), [])
