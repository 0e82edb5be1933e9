"""The typed decoder for plain records gives what the usual path does."""

import json
import random

import pytest

from packline.model import keys
from packline.model.samples import Kind
from packline.sources.fast_path import read_plain
from packline.sources.files.base import MAX_RECORD_BYTES, too_large
from packline.sources.rules import RecordReader, Rules
from packline.sources.schemas.messages import MAX_MESSAGES
from packline.stages.tokenize import encoding as examples
from tests.support import chat

SHAREGPT = [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]
BODIES = [
    chat("Q", "Ä 茶"),
    {"conversation": chat("Q", "A")["messages"]},
    {"conversations": SHAREGPT},
    {"text": "T"},
]
NAMES = [
    *sorted(keys.KNOWN),
    "chat_template_kwargs",
    "choices",
    "ID",
    "Messages",
    "source",
    "body",
    "other_0",
]
DEEP = json.loads("[" * 201 + "]" * 201)
VALUES = [
    None,
    None,
    "",
    " ",
    "x",
    "\ud800",
    False,
    True,
    0,
    7,
    1.0,
    10**30,
    float("nan"),
    [],
    {},
    {"a": [1]},
    DEEP,
]
ROLES = ["user", "assistant", "system", "developer", "tool", "human", "gpt", "User", "function_call", "robot"]


def both_ways(monkeypatch, lines, rules):
    def read():
        notes = []
        return examples.read_examples(lines, 5, RecordReader(rules), notes.append).to_pylist(), notes

    fast = read()
    with monkeypatch.context() as patch:
        patch.setattr(examples, "read_plain", lambda lines, _: (Kind.CHAT, [None] * len(lines)))
        return fast, read()


def changed(record, rng):
    record = json.loads(json.dumps(record))
    name = rng.choice([*record, *record, rng.choice(NAMES)])
    if type(record.get(name)) is list and record[name] and type(message := rng.choice(record[name])) is dict:
        key = rng.choice([*message, rng.choice(NAMES)])
        message[key] = rng.choice(ROLES if key in ("role", "from") else VALUES)
    elif rng.random() < 0.1:
        record.pop(name, None)
    else:
        record[name] = rng.choice([*VALUES, SHAREGPT])
    return record


def test_any_records_are_read_as_on_the_usual_path(monkeypatch):
    rng, taken = random.Random(0), 0
    for name in NAMES * 3:
        first = {name: None, "id": "a"} | rng.choice(BODIES)
        records = [first, *(changed(first, rng) for _ in range(25))]
        lines = [json.dumps(record).encode() + rng.choice([b"\n", b"\r\n", b""]) for record in records]
        odd = [b"", b"\n", b"[]", lines[0] + lines[0], lines[0][:-9], lines[0].replace(b'"a"', b'"\xff"')]
        lines.insert(rng.randrange(len(lines)), rng.choice([*odd, too_large("It", "Split it.")]))
        rules = Rules(schema=rng.choice([None] * 6 + ["messages", "text", "alpaca"]))

        fast, usual = both_ways(monkeypatch, lines, rules)

        assert fast == usual
        taken += sum(record is not None for record in read_plain(lines, rules)[1])
    assert taken > 1000


@pytest.mark.parametrize(
    "record", [chat(*["x"] * (MAX_MESSAGES + 2)), {"text": "x" * MAX_RECORD_BYTES}], ids=["chat", "text"]
)
def test_the_limits_hold_for_a_record_that_follows_plain_ones(monkeypatch, record):
    first = {"text": "T"} if "text" in record else chat("Q", "A")

    fast, usual = both_ways(monkeypatch, [json.dumps(each).encode() for each in (first, record)], Rules())

    assert fast == usual
    assert [note.reason for note in fast[1]] == ["too_large"]


@pytest.mark.parametrize(
    "rules",
    [
        Rules(where={"id": [1]}),
        Rules(columns={"id": None}),
        Rules(split_by="id"),
        Rules(partition={"label": "false"}),
    ],
)
def test_a_sources_rules_apply_to_plain_records(monkeypatch, rules):
    lines = [json.dumps(chat("Q", "A") | {"id": number}).encode() for number in (1, 2)]

    fast, usual = both_ways(monkeypatch, lines, rules)

    assert fast == usual != both_ways(monkeypatch, lines, Rules())[0]
