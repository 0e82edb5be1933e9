"""The lines that an error offers are all the readings that fit, and no others."""

import re

import pytest
import yaml

from tests.sources.schemas.saved_forms import say
from tests.support import chat, read_all

ASKED, SAID = "How many legs has a spider?", "It has eight of them."
PROSE = "A crate holds twelve pears, and five of them are sold before the market closes."
USER, REPLY, OTHER = say("user", ASKED), say("assistant", SAID), say("assistant", "It has six.")


def offered(records, **rules):
    message = read_all(records, **rules)[1][0].error.message
    return [yaml.safe_load(line) for line in re.findall("`columns: (.*?)`", message)]


def asks(prompt, completion, **more):
    return {"prompt": prompt, "completion": completion, **more}


@pytest.mark.parametrize(
    ("record", "readings"),
    [
        ({"when": "2024-01-02 10:00", "is_ok": True, "body": PROSE}, [{"text": "body"}]),
        ({"content": PROSE, "ext": "py", "size": 3, "repo_name": "a/b"}, [{"text": "content"}]),
        ({"sql": "SELECT 1 FROM legs", "question": ASKED}, [asks("question", "sql")]),
        ({"question": ASKED, "query": "SELECT 1 FROM legs"}, [asks("question", "query")]),
        ({"article": PROSE, "highlights": SAID, "id": "a"}, [asks("article", "highlights")]),
        (
            {"translation": {"en": "Good day", "ro": "Buna ziua"}},
            [
                asks("translation.en", "translation.ro"),
                asks("translation.ro", "translation.en"),
                {"text": ["translation.en", "translation.ro"]},
            ],
        ),
        ({"question": ASKED, "passage": PROSE, "label": True}, [asks(["passage", "question"], "label")]),
        (
            {
                "answerKey": "A",
                "question": {
                    "stem": ASKED,
                    "question_concept": "small animals",
                    "choices": [{"label": "A", "text": "eight"}],
                },
            },
            [asks(["question.stem", "question.choices"], "answerKey")],
        ),
        (
            {"context": PROSE, "question": ASKED, "answers": {"text": ["eight"], "answer_start": [3]}},
            [asks(["context", "question"], "answers.text.0")],
        ),
        (
            {"problem": ASKED, "solution": SAID, "answer": "8"},
            [asks("problem", "solution"), asks("problem", "answer")],
        ),
        ({"question": ASKED, "answer": "8", "Complex_CoT": SAID}, [{"reasoning": "Complex_CoT"}]),
        (
            {"question": ASKED, "answer": "8", "zeta": PROSE},
            [{"prompt": ["zeta", "question"]}, {"reasoning": "zeta"}],
        ),
        (chat(ASKED, SAID, context=PROSE), [{"system": "context"}]),
        (
            {"question": ASKED, "good": SAID, "bad": "It has six."},
            [{"prompt": "question", "chosen": "good", "rejected": "bad"}, asks("question", "good")],
        ),
        (
            {"worse": [USER, OTHER], "better": [USER, REPLY]},
            [{"chosen": "better", "rejected": "worse"}],
        ),
        ({"prompt": ASKED, "response_0": SAID, "response_1": "It has six.", "better_response_id": 1}, []),
        ({"text": ASKED, "replies": [REPLY, OTHER]}, []),
        ({"chat": {"turn_1": {"Human": ASKED, "Bot": SAID}, "turn_2": {"Human": ASKED, "Bot": SAID}}}, []),
        ({"request": {"input": [USER]}, "sql": "SELECT 1 FROM legs"}, [{"completion": "sql"}]),
        (
            {
                "request": {"input": [USER], "tools": [{"name": "f"}]},
                "expected_answers": [{"name": "f", "arguments": {}}],
            },
            [{"completion": "expected_answers"}],
        ),
        ({"query": "SELECT 1 FROM legs", "question": ASKED}, [asks("question", "query")]),
        ({"question": [ASKED, ASKED], "answer": [SAID, SAID]}, []),
        ({"story": PROSE, "questions": [ASKED], "answers": {"input_text": ["eight"]}}, []),
        ({"ctx_a": ASKED, "ctx": ASKED + SAID, "endings": [SAID, PROSE], "label": "1"}, []),
        (chat(ASKED, SAID, system="Be brief.", context=PROSE), [{"system": ["system", "context"]}]),
        (
            chat(
                ASKED, SAID, metadata='{"tools": [{"name": "f", "description": "Counts", "parameters": {}}]}'
            ),
            [{"tools": "metadata.tools"}],
        ),
        ({"1": ASKED, "2": "8"}, [asks(1, 2)]),
        ({"messages": [REPLY]}, [{"text": "messages.0.content"}]),
    ],
)
def test_the_readings_that_are_offered(record, readings):
    assert offered([record]) == readings
    for columns in readings:
        assert not read_all(
            [record],
            columns={field: str(each) if type(each) is int else each for field, each in columns.items()},
        )[1]


def test_a_line_that_would_lose_the_records_that_are_kept_now_is_not_offered():
    odd = {"ask": ASKED, "reply": SAID}

    assert offered([odd]) == [asks("ask", "reply")]
    assert offered([chat(ASKED, SAID), odd]) == []


def test_a_line_is_completed_from_all_the_sample_and_keeps_the_sources_own_columns():
    records = [{"key": 1, "ask": ASKED, "reply": SAID, "story": story} for story in ("", PROSE)]

    assert offered(records, columns={"id": "key"}) == [asks(["story", "ask"], "reply", id="key")]


def test_a_misspelled_column_gets_the_closest_name():
    assert offered([{"ask": ASKED, "reply": SAID}], columns=asks("ask", "replay")) == [asks("ask", "reply")]
