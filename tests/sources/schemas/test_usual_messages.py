"""The shortcut for messages in OpenAI's form gives what the general reader gives."""

import random

import pytest

from packline.errors import Rejected
from packline.sources.rules import Rules
from packline.sources.schemas.contents import messages
from packline.sources.schemas.contents.usual_messages import usual_message

ABSENT = object()


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def random_message(rng):
    def some(**choices):
        """Each key mostly has its first value, and the keys are mostly in this order."""
        items = [
            (key, values[0] if rng.random() < 0.8 else rng.choice(values)) for key, values in choices.items()
        ]
        items = rng.sample(items, len(items)) if rng.random() < 0.1 else items
        return {key: value for key, value in items if value is not ABSENT}

    def call():
        arguments = [
            {"a": 1},
            {},
            '{"a": [1]}',
            "",
            "{",
            '"{}"',
            "[]",
            None,
            ABSENT,
            nested(rng.randrange(70)),
        ]
        function = some(name=["f", " ", 1, ABSENT], arguments=arguments, note=[ABSENT, "x"])
        return some(
            id=["1", ABSENT, ABSENT, None, "", 1], type=["function", ABSENT, "x"], function=[function, "f"]
        )

    content = ["Hi", "", None, None, ABSENT, 1, '{"a": 1}', "<think>a</think>b"]
    if rng.random() < 0.3:
        return some(role=["tool", "user"], content=content, tool_call_id=["1", "", None, 1, ABSENT])
    return some(
        role=["assistant", "user", "Assistant"],
        content=content,
        reasoning_content=["So.", "", None, ABSENT, ABSENT, 1],
        tool_calls=[[call()], [call(), call()], [], None, ABSENT, ABSENT, "[]", [None]],
        weight=[ABSENT, 0],
    )


def outcome(record):
    try:
        example, reading, doubts = Rules().interpret(record)
    except Rejected as error:
        return error.reason, error.message
    return example, list(reading.unused()), doubts


@pytest.mark.parametrize("seed", range(3))
def test_the_shortcut_changes_nothing(monkeypatch, seed):
    rng = random.Random(seed)
    given = [random_message(rng) for _ in range(1000)]
    ends = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}
    records = [{"messages": [ends[0], each, ends[1]]} for each in given]
    found = list(map(outcome, records))

    monkeypatch.setattr(messages, "usual_message", lambda given: None)

    assert sum(usual_message(each) is not None for each in given) > 250
    assert found == list(map(outcome, records))
