import json
import random

import pytest

from packline.curation.filters import FILTERS
from packline.model.example import Example, Message, ToolCall
from packline.model.example_batch import batch_of
from tests.curation.filters.judging import asked, pair

GIVEN = [
    ("language", "en"),
    ("length", {"min": 30, "max": 300}),
    ("length", {"min": 30, "of": "reply"}),
    ("repetition", None),
    ("pattern", ["Café", "^42$"]),
    ("broken_reasoning", None),
    ("identity", ["Qwen"]),
    ("gopher", None),
    ("fineweb", None),
]
PIECES = [
    *("", " ", "\n" * 40, "🙂" * 30, "42", "Café", "\0", "```", "`", '{"a": "\\ud83d', "[" * 50, "<think>"),
    *(
        "</think>",
        "I am ChatGPT. ",
        "Go on. " * 20,
        "这是一段很普通的中文。",
        "The tea is on the table.\n",
        "x" * 300,
    ),
]


def odd_examples(count):
    rng = random.Random(0)

    def text():
        return "".join(rng.choices(PIECES, k=rng.randrange(4)))

    makers = [
        lambda: Example.of_text(text()),
        lambda: Example([Message("", parts=[text(), text()], parts_off=[0])]),
        lambda: asked(text(), text(), reasoning=rng.choice([None, text()])),
        lambda: asked("", parts=[text(), text()]),
        lambda: asked(None, tool_calls=[ToolCall("f", {"a": text()})]),
        lambda: Example([Message("tool", result=[text()])], tools=json.dumps([{"name": text()}])),
        lambda: pair(text(), text(), text()),
        lambda: Example([Message("user", text())], is_prompt=True, truth=json.dumps(text())),
    ]
    return [rng.choice(makers)() for _ in range(count)]


@pytest.mark.parametrize(("name", "given"), GIVEN)
def test_a_verdict_is_the_same_in_any_slice_of_a_batch(name, given):
    chosen = FILTERS[name]
    settings = chosen.settings(given)
    batch = batch_of([each for each in odd_examples(80) if each.kind in chosen.kinds])

    whole = chosen.objections(batch, settings)

    assert whole
    assert {type(position) for position in whole} == {int}
    for start, end in ((0, 0), (3, 4), (7, len(batch))):
        expected = {n - start: sentence for n, sentence in whole.items() if start <= n < end}
        assert chosen.objections(batch[start:end], settings) == expected
    assert chosen.objections(batch_of([]), settings) == {}


@pytest.mark.parametrize(("name", "given"), GIVEN)
def test_settings_accept_their_own_result(name, given):
    settings = FILTERS[name].settings(given)

    assert FILTERS[name].settings(json.loads(json.dumps(settings))) == settings
