import json

from packline.model.example import Example, Message
from packline.model.example_batch import EXAMPLES, Chats, batch_of
from packline.sources.schemas import read_record
from tests.conformance.chats import A1, A2, CHATS, Q1

CALL = {"function": {"name": "f", "strict": True, "arguments": {"a": 10**30, "b": None}}, "index": 0, "id": 7}
RECORDS = [
    *CHATS.values(),
    {"text": "T"},
    {"chosen": [Q1, A1, Q1, A1], "rejected": [Q1, A1, Q1, A2]},
    {"prompt": [Q1, A1 | {"reasoning": ""}, Q1 | {"name": "\ud800"}], "completion": "A"},
    {"messages": [Q1, {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": []}, A1]},
]


def test_every_chat_comes_back_from_arrow_as_it_went_in():
    examples = list(map(read_record, RECORDS))

    chats = Chats(batch_of(examples)[2:])

    sides = [
        (n, Example(side, tools=each.tools)) for n, each in enumerate(examples[2:]) for side in each.sides
    ]
    assert list(zip(chats.records, chats.examples(range(len(chats))), strict=True)) == sides
    assert chats.examples([1, 3]) == [sides[1][1], sides[3][1]]


def test_the_arrow_schema_has_every_field_of_an_example_and_of_a_message():
    message = EXAMPLES.field("sides").type.value_type.value_type

    assert tuple(field.name for field in message) == Message.__struct_fields__
    assert set(Example.__struct_fields__) - set(EXAMPLES.names) == {"messages", "dispreferred", "is_prompt"}


def test_a_call_reaches_the_template_with_its_own_keys_in_their_order():
    [call] = read_record(RECORDS[-1]).messages[1].tool_calls

    assert json.dumps(call.as_dict()) == json.dumps(CALL | {"type": "function"})
