import copy
import json
import random

import pytest

from packline.errors import Rejected
from packline.model.example import MAX_TOOL_DEPTH, Kind
from packline.sources.files.chunks import JsonChunk
from packline.sources.reading import read_chunk
from packline.sources.rules import RecordReader, Rules
from packline.sources.schemas import read_record
from tests.conformance.chats import A1, A2, CHATS, Q1, Q2, TOOLS, parts, say
from tests.support import chat, turns

FUNCTION = {"name": "f", "arguments": {"a": 1, "b": None}}
CALL = {"role": "assistant", "tool_calls": [{"type": "function", "function": FUNCTION}]}
WITH_CALL = {"messages": [Q1, CALL, say("tool", "R"), A1], "tools": TOOLS}
PAIR = {"prompt": "Question1", "chosen": "Answer1", "rejected": "Answer2"}


def sharegpt(*turns):
    return [{"from": role, "value": value} for role, value in turns]


def replying(**fields):
    return {"messages": [Q1, {"role": "assistant", **fields}]}


@pytest.mark.parametrize(
    "record",
    [
        WITH_CALL
        | {"tools": json.dumps(TOOLS), "text": "x", "chosen": None, "rejected": False, "images": []},
        WITH_CALL | {"tools": None, "functions": [TOOLS[0]["function"]]},
        WITH_CALL
        | {"messages": [Q1, say("assistant", None, function_call=FUNCTION), say("function", "R"), A1]},
        WITH_CALL
        | {
            "messages": [
                Q1,
                CALL | {"tool_calls": json.dumps([FUNCTION])},
                say("tool", "R"),
                A1 | {"tool_calls": []},
            ]
        },
        WITH_CALL
        | {
            "messages": [
                Q1,
                CALL
                | {
                    "tool_calls": [
                        {"type": "function", "function": {"name": "f"}, "kwargs": FUNCTION["arguments"]}
                    ]
                },
                say("tool", "R"),
                A1,
            ]
        },
        {
            "conversations": sharegpt(
                ("human", "Question1"),
                ("function_call", json.dumps(FUNCTION)),
                ("observation", "R"),
                ("gpt", "Answer1"),
            ),
            "tools": json.dumps([TOOLS[0]["function"]]),
        },
    ],
    ids=[
        "tools as text",
        "functions",
        "function_call",
        "flat calls as text",
        "arguments elsewhere",
        "sharegpt",
    ],
)
def test_each_way_to_save_a_tool_chat_reads_the_same(record):
    assert read_record(record) == read_record(WITH_CALL)


def test_definitions_and_arguments_keep_their_keys_order_and_nulls():
    tools = [{"name": "z", "parameters": {"b": None, "a": 1.5}}, *TOOLS]

    example = read_record(WITH_CALL | {"tools": tools})

    assert example.tools == json.dumps(tools, ensure_ascii=False)
    assert example.messages[1].tool_calls[0].as_dict()["function"] == FUNCTION


@pytest.mark.parametrize("key", ["weight", "loss", "loss_weight", "train"])
@pytest.mark.parametrize(
    ("value", "off"), [(0, (1,)), (0.0, (1,)), (False, (1,)), (1, ()), (True, ()), (None, ())]
)
def test_a_switch_turns_a_reply_off_and_never_turns_a_question_on(key, value, off):
    example = read_record({"messages": [Q1 | {key: value}, A1 | {key: value}, Q2, A2]})

    assert example == turns(["user", "assistant"] * 2, [each["content"] for each in (Q1, A1, Q2, A2)], off)


def test_a_prompt_and_its_completion_are_a_chat_in_which_only_the_completion_is_trained():
    plain = read_record({"prompt": "Q", "completion": "A", "system": "S"})
    listed = read_record({"prompt": [Q1, A1, Q2], "completion": [A2], "system": "S"})

    assert plain == turns(["system", "user", "assistant"], "SQA")
    assert [n for n, message in enumerate(listed.messages) if message.in_prompt] == [2]
    assert read_record({"messages": [Q1, A1, Q2], "completion": "Answer2", "system": "S"}) == listed
    assert read_record({"messages": [Q1, A1], "completion": "Answer1"}) == read_record({"messages": [Q1, A1]})


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": [Q1], "chosen": [A1], "rejected": [A2]},
        {"chosen": [Q1, A1], "rejected": [Q1, A2]},
        {"messages": [Q1, A1], "chosen": A1, "rejected": A2},
        {"prompt": "Question1", "chosen": [Q1, A1], "rejected": [Q1, A2], "messages": [Q1, A1]},
        {"chosen": [Q1, A1], "rejected": [Q1, A2], "messages": [Q1, A1]},
        {
            "conversations": sharegpt(("human", "Question1")),
            "chosen": {"from": "gpt", "value": "Answer1"},
            "rejected": A2,
        },
    ],
)
def test_each_way_to_save_a_pair_reads_the_same(record):
    pair = read_record(record)

    assert pair == read_record(PAIR)
    assert [[each.content for each in side] for side in pair.sides] == [
        ["Question1", "Answer1"],
        ["Question1", "Answer2"],
    ]


def test_a_pair_keeps_the_history_that_its_prompt_only_ends():
    pair = read_record(PAIR | {"messages": [Q2, A2, say("user", parts("Question", "1"))]})

    assert pair.roles == ("user", "assistant") * 2


def test_sides_differ_if_their_json_does():
    sides = {
        side: CALL | {"tool_calls": [{"name": "f", "arguments": {"a": a}}]}
        for side, a in [("chosen", 1), ("rejected", True)]
    }

    assert read_record(PAIR | sides).kind == Kind.PAIR


def test_replies_that_both_sides_share_are_switched_off():
    pair = read_record({"chosen": [Q1, A1, Q2, A1, Q1, A1, Q1, A2], "rejected": [Q1, A1, Q2, A2, Q1, A1]})

    assert [[n for n, each in enumerate(side) if each.switched_off] for side in pair.sides] == [
        [1, 5],
        [1, 5],
    ]


def test_a_schema_decides_where_a_record_has_the_keys_of_two():
    record = chat("Q", "A", text="T")

    assert [read_record(record, schema).kind for schema in (None, "text")] == [Kind.CHAT, Kind.TEXT]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("record", "reason", "named"),
    [
        (
            replying(content=[*parts("A"), {"type": "image_url", "image_url": {"url": "x"}}]),
            "media",
            "a reply with an image",
        ),
        (replying(content=[{"type": "input_audio"}]), "media", "input_audio"),
        (replying(content=[{"image": "a.png"}]), "media", "image"),
        (replying(content="A", audio={"id": "x"}), "media", "audio"),
        ({"messages": [Q1, CALL, say("tool", [{"type": "audio"}])]}, "media", "message 3"),
        (chat("Q", "A", videos=["a.mp4"]), "media", "videos"),
        (replying(content=[{"type": "server_tool_use"}]), "unsupported", "server_tool_use"),
        (replying(content="A", tool_responses=[{}]), "unsupported", "tool_responses"),
        (chat("Q", "A", documents=[{}]), "unsupported", "documents"),
        (chat("Q", "A", chat_template_kwargs={"eos_token": "x"}), "unsupported", "chat_template_kwargs"),
        ({"system": "S", "messages": [say("system", "T"), Q1, A1]}, "unsupported", "system"),
        (replying(content=[{"type": "text"}]), "bad_content", "'text'"),
        (replying(content="A", thinking="x", reasoning="y"), "bad_content", "reasoning"),
        (replying(content="A", weight=0.5), "bad_switch", "weight: 0.5"),
        (replying(content="A", train="no"), "bad_switch", "train: 'no'"),
        (replying(content="A", weight=1, loss=False), "bad_switch", "loss: False"),
        (chat("Q", "A", kto_tag=False), "bad_answer", "kto_tag"),
        (PAIR | {"messages": [Q2]}, "unsupported", "another 'prompt'"),
        (
            replying(tool_calls=[{"name": "f", "values": {"a": 1}}]),
            "bad_tool_data",
            "'values', but no 'arguments'",
        ),
        (replying(tool_calls=[{}]), "bad_tool_data", "names no function"),
        (replying(tool_calls=[FUNCTION | {"arguments": "{'a': 1}"}]), "bad_tool_data", "not valid JSON"),
        (replying(tool_calls=[FUNCTION | {"arguments": "[1]"}]), "bad_tool_data", "JSON object"),
        (
            replying(tool_calls=[FUNCTION | {"arguments": json.dumps(nested(MAX_TOOL_DEPTH + 1))}]),
            "too_deep",
            "32",
        ),
        (replying(tool_calls=[FUNCTION | {"arguments": "[" * 100_000}]), "too_deep", "nested"),
        ({"messages": [Q1 | {"tool_calls": [FUNCTION]}, A1]}, "bad_tool_data", "not a reply"),
        (chat("Q", "A", tools="search"), "bad_tool_data", "tools"),
        (PAIR | {"rejected": "Answer1"}, "bad_pair", "no reply that differs"),
        ({"chosen": [Q1, A1], "rejected": [Q2, A2]}, "bad_pair", "message 1"),
        ({"prompt": "Other", "chosen": [Q1, A1], "rejected": [Q1, A2]}, "bad_pair", "another question"),
        (PAIR | {"rejected": None, "messages": [Q1, A1]}, "not_a_chat", "'rejected'"),
        (PAIR | {"prompt": None}, "not_a_chat", "'prompt'"),
        (PAIR | {"rejected": [say("robot", "x")]}, "unknown_role", "With 'rejected'"),
        ({"text": " \n"}, "empty_text", "blank"),
        ({"text": 7}, "not_a_chat", "string under 'text'"),
        ({"text": "a\ud800"}, "bad_encoding", "surrogate"),
        ({"completion": "A"}, "not_a_chat", "a prompt before"),
        ({"messages": "oops", "text": "x"}, "not_a_chat", "list under 'messages'"),
    ],
)
def test_a_record_that_would_lose_data_is_rejected_by_name(record, reason, named):
    with pytest.raises(Rejected) as caught:
        read_record(record)

    assert caught.value.reason == reason
    assert named in caught.value.message


def test_any_value_in_any_place_is_encoded_or_rejected_and_never_crashes():
    from packline.stages.tokenize.encoding import tokenize_examples
    from tests.chat.pictures import encoder_for
    from tests.chat.small_templates import with_tools

    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
            yield value, key
            yield from places(value[key])

    rng, encoder = random.Random(0), encoder_for(with_tools())
    records = [*CHATS.values(), PAIR, {"chosen": [Q1, CALL], "rejected": [Q1, A1]}, {"text": "x"}]
    values = [
        None,
        0,
        1.5,
        True,
        "",
        " ",
        "x",
        "\ud800",
        "[]",
        "{}",
        "null",
        "</s>",
        [],
        [[]],
        [None],
        {},
        {"a": {}},
        [{}],
    ]
    keys = [
        "role",
        "from",
        "value",
        "content",
        "parts",
        "result",
        "tools",
        "type",
        "function",
        "thinking",
        "system",
        "\ud800",
    ]
    outcomes = set()
    for _ in range(1200):
        record = json.loads(json.dumps(rng.choice(records)))
        holder, key = rng.choice(list(places(record)))
        holder[
            rng.choice([key, key, *keys[: len(keys) * isinstance(holder, dict)]][:: rng.choice([1, 99])])
        ] = copy.deepcopy(rng.choice(values))

        batch, left_out = read_chunk(JsonChunk([json.dumps(record).encode()], 1), 0, RecordReader(Rules()))
        notes = [each.note for each in left_out]
        samples, later, _ = tokenize_examples(encoder, batch, "assistant", fill=True)

        rejects = [
            note for note in notes + later if note.reason not in ("typed_control", "reasoning_dropped")
        ]
        assert len(rejects) + bool(len(samples)) == 1, record
        assert all(note.message.encode() for note in rejects)
        outcomes.add(rejects[0].reason if rejects else "kept")
    assert len(outcomes) > 8
