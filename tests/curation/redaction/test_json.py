"""Redacted JSON is still JSON, at every depth."""

import json
import random

import pytest

from packline.curation.redaction import KINDS, redact_text

CARD = 4111111111111111


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'{ "a" : "Hi\nj\u00f6rg@x.de\/\u00e9" }', r'{ "a" : "Hi\n<EMAIL_1>\/\u00e9" }'),
        (f'{{"a":{CARD}.0,"b":[-{CARD}, 1.50]}}', '{"a":"<CARD_1>","b":["<CARD_1>", 1.50]}'),
        (f"{CARD}", '"<CARD_1>"'),
        (r'{"a": "{\"phone\": 4155552671}"}', r'{"a": "{\"phone\": \"<PHONE_1>\"}"}'),
        (
            f'A 5" nail: <tool_call>{{"n": {CARD}}}</tool_call>',
            'A 5" nail: <tool_call>{"n": "<CARD_1>"}</tool_call>',
        ),
        (f'["a,", ":{CARD},", "b, {CARD}, c"]', '["a,", ":<CARD_1>,", "b, <CARD_1>, c"]'),
        (f"Cards 1, {CARD}, 3", "Cards 1, <CARD_1>, 3"),
        (r'{"password": "ab\"cd12", "n": 1}', '{"password": "<SECRET_1>", "n": 1}'),
        ('{"a@x.com": {"A@x.com": 1}, "A@X.com": 2}', '{"<EMAIL_1>": {"<EMAIL_1>": 1}, "<EMAIL_1> (2)": 2}'),
    ],
)
def test_only_the_value_changes(text, expected):
    assert redact_text(text, KINDS) == expected


VALUES = [
    "jörg@x.de",
    "JÖRG@x.de",
    "+1 415 555 2671",
    "4111 1111 1111 1111",
    "10.0.0.1",
    "password: hunter22",
]
NOISE = [
    *"\"\\\n\t/{}[],:'é😀",
    "\\n",
    "password",
    "password=",
    "token: ",
    "call",
    "-----BEGIN PRIVATE" + " KEY-----",
]


def random_data(draw, depth=0):
    def text():
        return " ".join(
            draw.choice(VALUES) if draw.random() < 0.4 else noise() for _ in range(draw.randrange(4))
        )

    def noise():
        return "".join(draw.choices(NOISE, k=draw.randrange(4)))

    match draw.randrange(6 if depth < 4 else 3):
        case 0 | 1:
            return text()
        case 2:
            return draw.choice([CARD, float(CARD), -CARD, 7, 1.5, None, True])
        case 3:
            return [random_data(draw, depth + 1) for _ in range(draw.randrange(4))]
        case 4:
            return {text(): random_data(draw, depth + 1) for _ in range(draw.randrange(5))}
    return "JSON " + dumped(draw, [random_data(draw, depth + 1)])


def dumped(draw, data):
    text = json.dumps(data, ensure_ascii=draw.random() < 0.5, indent=draw.choice([None, 1]))
    return text.replace("/", "\\/") if draw.random() < 0.3 else text


def shape(data):
    """The nesting of the data, through the strings that hold JSON too."""
    if isinstance(data, str) and data.startswith("JSON "):
        return shape(json.loads(data.removeprefix("JSON ")))
    if isinstance(data, dict | list):
        return [shape(each) for each in (data.values() if isinstance(data, dict) else data)]
    return data if data in (7, 1.5, None, True) else ""


def test_random_nested_json_keeps_its_shape_and_loses_its_values(count=300):
    draw = random.Random(0)
    for _ in range(count):
        data = random_data(draw)
        redacted = redact_text(dumped(draw, data), KINDS)

        assert shape(json.loads(redacted)) == shape(data)
        assert not [piece for piece in ("x.de", "2671", "1111", "10.0.0", "hunter") if piece in redacted]
        assert redact_text(redacted, KINDS) == redacted
