"""One conversation gives the same tokens, whichever format saved it."""

import copy
import json

import pyarrow as pa
import pytest

from packline.errors import Rejected
from packline.model.example import Kind
from packline.sources.files.arrow_values import python_values
from packline.sources.schemas import read_record
from tests.chat.pictures import picture
from tests.chat.small_templates import with_tools
from tests.conformance.families import FOLDER, encoder_of
from tests.sources.schemas.saved_forms import ATIF, FORMS, GEMINI, HERMES, LAST_THOUGHT, OPENAI, THOUGHT, say
from tests.support import chat, encode, need

EVERY_FORM = FORMS | {"hermes": HERMES}
THINKS = with_tools(content="(m.reasoning_content or '') + m.content")


@pytest.mark.parametrize("name", EVERY_FORM)
def test_each_form_gives_the_same_tokens_and_hidden_reasoning_is_never_among_them(name):
    sample = picture(EVERY_FORM[name], THINKS)

    assert sample == picture(OPENAI, THINKS)
    assert f"«{THOUGHT}[" in sample
    assert f"«{LAST_THOUGHT}" in sample
    assert "SECRET" not in sample


@pytest.mark.slow
@pytest.mark.parametrize("template", ["qwen3", "qwen3_6", "glm4moe", "glm5", "nemotron_3_nano"])
def test_each_form_gives_the_same_tokens_under_a_real_template(template):
    need(FOLDER.exists(), "the real templates, which `make test-slow` fetches")
    first, *others = (encode(encoder_of(template), [record]) for record in EVERY_FORM.values())

    assert len(first.ids)
    for name, other in zip(list(EVERY_FORM)[1:], others, strict=True):
        assert (other.ids.tolist(), other.trained.tolist()) == (first.ids.tolist(), first.trained.tolist()), (
            name
        )


@pytest.mark.parametrize("name", ["gemini", "bedrock", "atif", "llama-factory", "logged completion"])
def test_a_form_reads_the_same_from_a_table_and_from_cells_of_json(name):
    record = FORMS[name]
    in_cells = {key: value if type(value) is str else json.dumps(value) for key, value in record.items()}

    assert read_record(python_values(pa.array([record]))[0]) == read_record(record)
    assert read_record(in_cells) == read_record(record)


@pytest.mark.parametrize("mark", [{"is_copied_context": True}, {"llm_call_count": 0}])
def test_a_step_that_the_model_did_not_write_here_is_context(mark):
    record = copy.deepcopy(ATIF)
    record["steps"][2] |= mark

    assert [each.switched_off for each in read_record(record).messages if each.role == "assistant"] == [
        True,
        False,
    ]


def test_a_json_result_is_printed_as_its_text_would_be():
    record = copy.deepcopy(GEMINI)
    record["contents"][2]["parts"][0]["functionResponse"]["response"] = {"at": "14:00", "é": 1}

    assert read_record(record).messages[3].content == '{"at": "14:00", "é": 1}'


@pytest.mark.parametrize(
    ("record", "same"),
    [
        ({"conversation": [{"system": "S", "input": "Q", "output": "A"}]}, chat("Q", "A", system="S")),
        ({"history": [{"user": "Q", "bot": "A"}, {"user": "R", "bot": "B"}]}, chat("Q", "A", "R", "B")),
        (
            {
                "chat_history": [{"role": "USER", "message": "Q"}, {"role": "CHATBOT", "message": "A"}],
                "message": "R",
                "response": "B",
            },
            chat("Q", "A", "R", "B"),
        ),
        (chat("Q", "A", "R", "B", history=[["Q", "A"]]), chat("Q", "A", "R", "B")),
        ({"prompt": "Q", "choices": [{"text": "A", "finish_reason": "stop"}]}, chat("Q", "A")),
        (
            {"question": "Q", "answer": {"é": [1, None], "role": "nurse"}},
            chat("Q", '{"é": [1, null], "role": "nurse"}'),
        ),
        ({"question": "Q", "answer": [{"name": "Ann"}]}, chat("Q", '[{"name": "Ann"}]')),
        (
            {
                "request": chat("Q"),
                "response": {"finish_reason": "COMPLETE", "message": say("assistant", "A")},
            },
            chat("Q", "A"),
        ),
        (
            {"request": {"message": "Q"}, "response": {"text": "A", "finish_reason": "COMPLETE"}},
            chat("Q", "A"),
        ),
        (
            {"request": {"prompt": "Q"}, "response": {"choices": [{"text": "A", "finish_reason": "stop"}]}},
            chat("Q", "A"),
        ),
        (
            {
                "contents": [{"parts": [{"text": "Q"}]}, {"role": "model", "parts": [{"text": "A"}]}],
                "config": {"system_instruction": "S"},
            },
            chat("Q", "A", system="S"),
        ),
        (
            chat("Q", "A", response=say("assistant", "B", type="message")),
            chat("Q", [{"type": "text", "text": "A", "train": False}, {"type": "text", "text": "B"}]),
        ),
        (
            {
                "conversations": [
                    {"from": "human", "value": "Q"},
                    {"from": "function_call", "value": '<think>R</think> {"name": "f"}'},
                ]
            },
            {
                "messages": [
                    say("user", "Q"),
                    say("assistant", None, thinking="R", tool_calls=[{"name": "f"}]),
                ]
            },
        ),
        (chat("Q", "A", choices=[{"message": say("assistant", "A")}]), chat("Q", "A")),
        ({"question": "Q", "answer": False}, chat("Q", "false")),
        ({"instruction": "Q", "input": float("nan"), "output": "A", "system": float("nan")}, chat("Q", "A")),
        (
            chat("Q", "A", "R", "B", loss_mask=[0, 0, 0, 1]),
            chat("Q", "A", "R", "B", loss_mask="[false, true]"),
        ),
    ],
)
def test_other_shapes_read_as_their_plain_form(record, same):
    assert read_record(record) == read_record(same)


def test_the_rejected_reply_of_swift_takes_the_place_of_the_last():
    pair = read_record({"query": "Q", "response": "A", "rejected_response": "B"})
    whole = read_record(chat("Q", "A", rejected_messages=chat("Q", "B")["messages"]))

    assert pair.kind == Kind.PAIR
    assert pair == whole == read_record(chat("Q", "A", rejected_response="B"))


@pytest.mark.parametrize(
    ("record", "reason", "named"),
    [
        (
            chat("Q", choices=[{"message": say("assistant", "A"), "finish_reason": "length"}]),
            "cut_off",
            "length",
        ),
        (chat("Q", choices=[{"message": say("assistant", "A")}] * 2), "unsupported", "2 replies"),
        (
            {"contents": [{"parts": [{"inlineData": {"mimeType": "audio/wav"}}]}, GEMINI["contents"][-1]]},
            "media",
            "audio data",
        ),
        ({"prompt": "Q", "response": "A", "finish_reason": "length"}, "cut_off", "length"),
        ({"request": chat("Q"), "response": {"error": {"message": "Slow down"}}}, "no_reply", "Slow down"),
        (
            chat("Q", response=json.dumps({"status_code": 429, "body": {"error": "Slow down"}})),
            "no_reply",
            "Slow down",
        ),
        (chat("Q", response={"status_code": 500}), "not_a_chat", "'response'"),
        (chat("Q", response='data: {"choices": []}'), "unsupported", "stream"),
        ({"input": "Q", "output": "A", "previous_response_id": "r1"}, "unsupported", "previous_response_id"),
        ({"messages": [say("assistant", "A")]}, "no_prompt", "only assistant"),
        (chat("Q", "A", "R", "B", loss_mask=[1, 0, 1]), "bad_switch", "3 switches"),
        (chat("Q", "A", loss_mask=[0, 0.5]), "bad_switch", "0.5"),
        (
            {"messages": [say("user", "Q"), say("assistant", "A", loss_scale=0.5)]},
            "bad_switch",
            "loss_scale: 0.5",
        ),
        (chat("Q", "A", enable_thinking="maybe"), "bad_switch", "enable_thinking"),
        (chat("Q", "A", weight=0), "switched_off", "'weight' is 0"),
        ({"text": "T", "Train": "FALSE"}, "switched_off", "'Train' is FALSE"),
        (chat("Q", "A", weight=0.5), "unused_field", "'weight'"),
    ],
)
def test_what_cannot_be_trained_as_it_is_meant_is_left_out_by_name(record, reason, named):
    with pytest.raises(Rejected) as caught:
        read_record(record)

    assert caught.value.reason == reason
    assert named in caught.value.message


@pytest.mark.parametrize(
    ("logged", "reasoning"),
    [
        ({"reasoning_details": [{"type": "reasoning.text", "text": "R"}]}, "R"),
        (
            {
                "thinking_blocks": [{"type": "thinking", "thinking": "R", "signature": "c2ln"}],
                "thinking": "R",
            },
            "R",
        ),
        ({"reasoning_details": [{"type": "reasoning.summary", "summary": "S"}], "reasoning": "S"}, None),
        ({"reasoning_details": [{"type": "reasoning.encrypted", "data": "E"}]}, None),
    ],
)
def test_a_routers_log_gives_only_reasoning_that_the_model_wrote(logged, reasoning):
    record = {"messages": [say("user", "Q"), say("assistant", "A", **logged)]}

    assert read_record(record).messages[1].reasoning == reasoning
