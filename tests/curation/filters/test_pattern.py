import json

import pytest

from packline.curation.filters.pattern import Pattern
from packline.model.example import Example, Message, ToolCall
from tests.curation.filters.judging import asked, objection, objections, pair

NAME = 'Café "🙂"\nLtd'


def calling(*call):
    return asked(None, tool_calls=[ToolCall(*call)])


PLACES = [
    (Example.of_text(NAME), "the text"),
    (Example([Message("system", NAME), *asked("Yes").messages]), "message 1"),
    (asked("", parts=[NAME[:3], NAME[3:]]), "message 2"),
    (asked("", parts=["Before", NAME]), "message 2"),
    (asked("Yes", reasoning=NAME), "the reasoning of message 2"),
    (asked("Yes", other_keys={"name": NAME}), "a field of message 2"),
    (calling(NAME, {}), "a tool call in message 2"),
    (calling("f", {"to": [{"name": NAME}]}), "a tool call in message 2"),
    (calling("f", {NAME: 1}), "a tool call in message 2"),
    (calling("f", {"body": json.dumps({"to": json.dumps([NAME])})}), "a tool call in message 2"),
    (Example([Message("tool", result={"name": NAME})]), "the result in message 1"),
    (Example([Message("tool", json.dumps({"name": NAME}))]), "message 1"),
    (Example([Message("tool", json.dumps(NAME))]), "message 1"),
    (Example(asked("Yes").messages, tools=json.dumps([{"description": NAME}])), "the tool definitions"),
    (Example(asked("Yes").messages, variables=json.dumps({"user": NAME})), "a template variable"),
    (Example([Message("user", "Who?")], is_prompt=True, truth=json.dumps(NAME)), "the ground truth"),
    (pair("Yes", NAME), "message 2 of the rejected side"),
]


def test_a_match_is_found_wherever_it_is_and_only_its_place_is_named():
    examples = [*(example for example, _ in PLACES), asked("Cafe"), calling("f", {"a": "\ud83d"})]

    assert objections(Pattern(), examples, ["nowhere", f"^{NAME}$"]) == {
        n: f"Pattern 2 matches {place}." for n, (_, place) in enumerate(PLACES)
    }


def test_escapes_are_decoded_in_json_that_is_cut_off_or_among_other_text():
    examples = [asked('Found: {"name": "Caf\\u00e9'), asked('<tool_call>{"to": "Dear\\nAcme"}</tool_call>')]

    assert list(objections(Pattern(), examples, ["Café", r"\bAcme"])) == [0, 1]


def test_a_pattern_may_span_a_key_and_its_value_or_match_a_number():
    assert objection(Pattern(), calling("f", {"client": "Café"}), '"client": "Café"')
    assert objection(Pattern(), calling("f", {"client": 4711}), "^4711$")


def test_what_the_record_does_not_say_is_no_match():
    examples = [calling("f", {"a": "’"}), asked(r"2 \times 3", other_keys={"tool_call_id": "a"})]

    assert objections(Pattern(), examples, ["2019", r"\t", "tool", "^$"]) == {}


@pytest.mark.parametrize(("scope", "expected"), [("prompt", [0, 4]), ("reply", [1, 2, 4])])
def test_of_narrows_the_search(scope, expected):
    system = Example([Message("system", "acme")], tools='["acme"]')
    examples = [asked("Yes", "acme"), asked("acme"), calling("acme", {}), system, Example.of_text("acme")]

    assert sorted(objections(Pattern(), examples, {"regex": "acme", "of": scope})) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(
            (regex, "lookarounds and backreferences are not supported")
            for regex in ("(?<!a)b", r"(a)\1", "(")
        ),
        *((regex, "pattern 1 matches every text") for regex in ("", ".*", ".", "acme|", "x?")),
        *((given, "a regular expression in quotes") for given in (None, [], 4711, {"of": "reply"})),
        (["a", ""], "pattern 2"),
        ({"regexp": "a"}, "not 'regexp'"),
        ({"regex": "a", "of": "user"}, "record, prompt or reply"),
    ],
)
def test_wrong_settings_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        Pattern().settings(given)
