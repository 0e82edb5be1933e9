import json
import random

import pytest

from packline.errors import Rejected
from packline.sources.json_parsing import MAX_DEPTH, parse_line
from packline.sources.limits import MAX_RECORD_BYTES
from packline.sources.schemas import read_record
from packline.sources.schemas.contents.messages import MAX_MESSAGES
from tests.support import chat

GOOD = json.dumps(chat("Q", "A"))


def with_field(text):
    return GOOD[:-1] + f', "unused": {text}}}'


def reply(**fields):
    return json.dumps({"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", **fields}]})


def read(line):
    example = read_record(parse_line(line if isinstance(line, bytes) else line.encode()))
    return list(example.roles), [message.content for message in example.messages]


@pytest.mark.parametrize(
    "line",
    [
        "\ufeff" + GOOD,
        f" {GOOD}\r",
        GOOD.replace("messages", "conversations"),
        GOOD.replace("user", "User"),
        with_field("NaN"),
        with_field("1e999"),
        with_field("9" * 5000),
        with_field('"\\ud800"'),
        with_field("[" * (MAX_DEPTH - 1) + "]" * (MAX_DEPTH - 1)),
        reply(content="A", tool_calls=None, weight=1, name="bot"),
        json.dumps(chat("Q", "A", tools=[], label=True, system="")),
    ],
    ids=lambda line: ascii(line[-25:]),
)
def test_spelling_and_unused_fields_change_nothing(line):
    assert read(line) == (["user", "assistant"], ["Q", "A"])


@pytest.mark.parametrize(
    ("line", "reason", "named"),
    [
        (GOOD[:-5], "broken_json", "column"),
        (GOOD + GOOD, "broken_json", "column"),
        (GOOD + ",", "broken_json", "column"),
        (GOOD.encode().replace(b"Q", b"\xe9"), "bad_encoding", "UTF-8"),
        (reply(content="a\ud800b"), "bad_encoding", "surrogate"),
        ("[1]", "not_a_chat", "object"),
        ('{"body": "x"}', "not_a_chat", "'body'"),
        ('{"conversations": [{"who": "human"}]}', "not_a_chat", "'who'"),
        (GOOD.replace("user", "robot"), "unknown_role", "robot"),
        (GOOD.replace('"user"', "[]"), "unknown_role", "[]"),
        (json.dumps(chat("Q")), "no_reply", "assistant"),
        (reply(content=None), "bad_content", "null"),
        (reply(content=7), "bad_content", "7"),
        (json.dumps(chat("Q", "A", label=False)), "bad_answer", "where: {label: true}"),
        (with_field("[" * MAX_DEPTH + "]" * MAX_DEPTH), "too_deep", "200"),
        (with_field("[" * 100_000 + "]" * 100_000), "too_deep", "200"),
        (json.dumps(chat(*"x" * (MAX_MESSAGES + 1))), "too_large", "100,000"),
        (b"x" * (MAX_RECORD_BYTES + 1), "too_large", "16 MiB"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_a_record_that_cannot_be_used_is_rejected_by_name(line, reason, named):
    with pytest.raises(Rejected) as caught:
        read(line)

    assert caught.value.reason == reason
    assert named in caught.value.message


def test_a_damaged_line_is_read_as_python_reads_it_or_else_rejected():
    rng = random.Random(1)
    whole = json.dumps(chat("Q é", "A", id=1), ensure_ascii=False).encode()
    for _ in range(3000):
        line = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            line[rng.randrange(len(line))] = rng.choice(b'{}[]",:\\0a \xff\x00')
        try:
            expected = json.loads(line.decode())
        except ValueError:
            with pytest.raises(Rejected):
                parse_line(bytes(line))
        else:
            assert parse_line(bytes(line)) == expected
