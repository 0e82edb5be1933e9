import pytest

from packline.curation.filters.length import Length
from packline.model.example import Example, Message, ToolCall
from tests.curation.filters.judging import asked, objection, objections, pair

CALL = ToolCall("f", {"a": "é🙂\n"})  # 1 character, and 12 as JSON


@pytest.mark.parametrize("scope", ["record", "prompt", "reply"])
def test_a_document_is_measured_in_characters_and_the_bounds_are_inclusive(scope):
    documents = [Example.of_text("茶" * size) for size in (1, 2, 3, 4)]

    assert list(objections(Length(), documents, {"min": 2, "max": 3, "of": scope})) == [0, 3]


def test_each_scope_counts_its_own_parts():
    chat = Example(
        [
            Message("system", "123"),
            Message("user", parts=["12", "34"]),
            Message("assistant", None, reasoning="12345", tool_calls=[CALL]),
            Message("tool", result=["é"]),
            Message("user", "12"),
            Message("assistant", "<think>1</think>\n\n1"),
        ]
    )

    assert objection(Length(), chat, {"max": 9}) == "The record has 51 characters, more than 9."
    assert (
        objection(Length(), chat, {"max": 5, "of": "prompt"}) == "The prompt has 6 characters, more than 5."
    )
    assert objection(Length(), chat, {"min": 2, "of": "reply"}) == "Message 6 has 1 character, fewer than 2."


def test_a_pair_counts_its_prompt_once_and_is_not_dropped_for_its_rejected_reply():
    longer = Example(asked("12345").messages, [*asked("1").messages, *asked("12345").messages])
    pairs = [pair("12345", "1"), longer]

    assert objections(Length(), pairs, {"max": 1}) == {
        0: "The record has 8 characters, more than 1.",
        1: "The record has 15 characters, more than 1.",
    }
    assert objections(Length(), pairs, {"max": 2, "of": "prompt"}) == {}
    assert list(objections(Length(), [*pairs, pair("1", "12345")], {"min": 3, "of": "reply"})) == [2]


def test_a_prompt_has_no_reply_to_be_too_short():
    prompt = Example([Message("user", "Hi")], is_prompt=True)

    assert objection(Length(), prompt, {"min": 9, "of": "reply"}) is None


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "`min`, `max` or both"),
        ({"of": "reply"}, "`min`, `max` or both"),
        ({"minimum": 3}, "not 'minimum'"),
        ({"min": True}, "whole number"),
        ({"max": -1}, "whole number"),
        ({"min": 5, "max": 4}, "at most `max`"),
        ({"min": 5, "of": "answer"}, "record, prompt or reply"),
    ],
)
def test_wrong_settings_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        Length().settings(given)
