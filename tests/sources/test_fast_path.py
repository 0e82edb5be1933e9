"""The fast path for plain records gives what the usual path does, from JSON and from tables."""

import json
import random
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

from packline.model.conventions import keys
from packline.sources import fast_path
from packline.sources.files.chunks import JsonChunk, arrow_chunks
from packline.sources.limits import MAX_RECORD_BYTES, too_large
from packline.sources.reading import read_chunk
from packline.sources.rules import RecordReader, Rules
from packline.sources.schemas.contents.messages import MAX_MESSAGES
from tests.support import chat

MESSAGES = chat("Q", "Ä 茶")["messages"]
SHAREGPT = [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]
# A record, and the `columns` that it needs.
BODIES = [
    ({"messages": MESSAGES}, {}),
    ({"Conversation": MESSAGES}, {}),
    ({"conversations": SHAREGPT}, {}),
    ({"text": "T"}, {}),
    ({"prompt": "Q", "completion": "A"}, {}),
    ({"input": "Q", "output": "A"}, {}),
    ({"instruction": "Q", "input": "I", "output": "A"}, {}),
    ({"q": "Q", "c": "", "a": "A"}, {"prompt": "q", "input": "c", "completion": "a"}),
    ({"dialog": MESSAGES, "text": "T"}, {"messages": "dialog"}),
    ({"the body": "T"}, {"text": "The Body"}),
    ({"q": "Q", "chosen": "A", "rejected": "B", "input": "I"}, {"prompt": "q", "completion": "chosen"}),
    (
        {"instruction": "Q", "a": "A", "input": None, "s": None},
        {"prompt": "instruction", "completion": "a", "system": "s"},
    ),
]
NAMES = [
    *sorted(keys.KNOWN | keys.MEANINGFUL),
    "ID",
    "Messages",
    "source",
    "key0",
    "notes",
    "image",
    "a.b",
    'a"b',
]
DEEP = json.loads("[" * 201 + "]" * 201)
TEXTS = [
    None,
    "",
    " ",
    "\u3000\x1f",
    "x",
    "test",
    "de",
    "7.0",
    json.dumps(MESSAGES),
    " [1]",
    "a.png",
    "so it goes " * 5,
]
VALUES = [*TEXTS, "\ud800", False, True, 0, 7, 1.0, 10**30, float("nan"), [], {}, {"a": [1]}, DEEP, SHAREGPT]
ROLES = ["user", "assistant", "system", "developer", "tool", "human", "gpt", "User", "function_call", "robot"]


def json_chunk(records):
    return JsonChunk([json.dumps(record).encode() for record in records], 1)


def table_chunk(records):
    batch = pa.RecordBatch.from_struct_array(pa.array(records))
    return next(arrow_chunks(batch.schema.names, [batch], 1 << 30))


def both_ways(chunk, rules):
    unused = []

    def read():
        examples, rejects = read_chunk(chunk, 5, reader := RecordReader(rules))
        unused.append(reader.unused)
        return examples.to_pylist(), [reject.note for reject in rejects]

    fast = read()
    with patch.object(fast_path, "read_plain", lambda *_: fast_path.Plain(np.zeros(len(chunk), np.bool_))):
        usual = read()
    assert unused[0] == unused[1]
    return fast, usual


def taken(chunk, rules):
    return int(fast_path.read_plain(chunk, 0, RecordReader(rules)).is_done.sum())


def changed(record, rng, values):
    record = json.loads(json.dumps(record))
    name = rng.choice([*record, *record, rng.choice(NAMES)])
    if type(record.get(name)) is list and type(message := rng.choice(record[name])) is dict:
        key = rng.choice([*message, rng.choice(NAMES)])
        message[key] = rng.choice(ROLES if key in ("role", "from") else values)
    elif rng.random() < 0.1:
        record.pop(name, None)
    elif name == "meta":
        record[name] = {"lang": rng.choice(values)}
    elif values is VALUES or name not in ("messages", "Conversation", "conversations", "dialog"):
        record[name] = rng.choice(values)  # a table's column has one type
    return record


def random_case(rng, values):
    body, columns = rng.choice(BODIES)
    first = {
        rng.choice(NAMES): None,
        "id": "a",
        "meta": {"lang": "en"},
        "label": None,
        rng.choice(["notes", "passage", "remark", "image", "zeta"]): None,
    } | body
    first |= rng.choice([{}, {"split": "train"}])
    rules = Rules(
        schema=rng.choice([None] * 12 + ["messages", "text", "alpaca"]),
        columns=columns | rng.choice([{}] * 4 + [{"id": None}, {"id": "meta.lang"}, {"split": "id"}]),
        where=rng.choice([{}] * 3 + [{"meta.lang": ["en", 7]}, {"label": [True, None]}, {"day": [1]}]),
        ignore=rng.choice([[]] * 6 + ["all", ["notes", "system"], ["input"]]),
        split_by=rng.choice([None] * 4 + ["id", "meta.lang"]),
        partition=rng.choice([{}] * 6 + [{"day": "1"}, {"split": "test"}, {"system": "S"}, {"id": "p"}]),
    )
    return [first, *(changed(first, rng, values) for _ in range(20))], rules


def test_any_lines_of_json_are_read_as_on_the_usual_path():
    rng, count = random.Random(0), 0
    for _ in range(150):
        records, rules = random_case(rng, VALUES)
        lines = [json.dumps(record).encode() + rng.choice([b"\n", b"\r\n", b""]) for record in records]
        odd = [b"", b"\n", b"[]", lines[0] + lines[0], lines[0][:-9], lines[0].replace(b'"a"', b'"\xff"')]
        lines.insert(rng.randrange(len(lines)), rng.choice([*odd, too_large("It", "Split it.")]))

        fast, usual = both_ways(chunk := JsonChunk(lines, 1), rules)

        assert fast == usual
        count += taken(chunk, rules)
    assert count > 550


def test_any_table_is_read_as_on_the_usual_path():
    rng, count = random.Random(0), 0
    for _ in range(150):
        records, rules = random_case(rng, TEXTS)

        fast, usual = both_ways(chunk := table_chunk(records), rules)

        assert fast == usual
        count += taken(chunk, rules)
    assert count > 550


@pytest.mark.parametrize("chunk_of", [json_chunk, table_chunk])
@pytest.mark.parametrize(("body", "columns"), BODIES)
def test_columns_and_where_keep_records_on_the_fast_path(chunk_of, body, columns):
    chunk = chunk_of([body | {"meta": {"lang": lang}} for lang in ("en", "de", "en")])
    rules = Rules(columns=columns, where={"meta.lang": ["en"]})

    (examples, notes), _ = both_ways(chunk, rules)

    assert (taken(chunk, rules), len(examples), [note.reason for note in notes]) == (3, 2, ["where"])


@pytest.mark.parametrize("chunk_of", [json_chunk, table_chunk])
@pytest.mark.parametrize("is_text", [False, True])
def test_the_limits_hold_for_a_record_that_follows_plain_ones(chunk_of, is_text):
    texts = [{"text": "T"}, {"text": "x" * MAX_RECORD_BYTES}]
    chats = [chat("Q", "A"), chat(*["x"] * (MAX_MESSAGES + 2))]

    fast, usual = both_ways(chunk_of(texts if is_text else chats), Rules())

    assert fast == usual
    assert [note.reason for note in fast[1]] == ["too_large"]


def test_a_key_that_the_first_record_spells_in_two_ways_is_found_in_either():
    records = [{"text": "a", "split": "train", "Split": "train"}, {"text": "b", "Split": "test"}]

    (examples, _), _ = both_ways(json_chunk(records), Rules())

    assert [each["split"] for each in examples] == [None, "test"]


def test_a_table_whose_strings_are_not_utf8_loses_only_those_records():
    texts = pa.array([b"ok", b"\xff", b"fine"]).view(pa.string())
    chunk = next(arrow_chunks(["text"], [pa.record_batch({"text": texts})], 1 << 30))

    (examples, notes), _ = both_ways(chunk, Rules())

    assert (len(examples), [(note.line, note.reason) for note in notes]) == (2, [(6, "bad_encoding")])
