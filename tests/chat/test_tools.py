"""Tool data, reasoning and parts. tests/conformance runs such chats through real templates."""

import json

import pytest

from packline.errors import Rejected
from tests.chat.pictures import encoder_for, picture
from tests.chat.small_templates import TEMPLATES, with_tools
from tests.conformance.chats import A1, Q1, TOOLS, parts, result, say
from tests.support import encode

TEMPLATE = with_tools()


def calling(arguments, **other):
    return {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": arguments}}], **other}


def record(*messages, **other):
    return {"messages": [Q1, *messages], **other}


def encoded_with(record, template=TEMPLATE):
    return encode(encoder_for(template), [record])


@pytest.mark.parametrize("content", [{}, {"content": None}, {"content": ""}])
@pytest.mark.parametrize("spell", [dict, json.dumps, lambda value: json.dumps(value, indent=2)])
@pytest.mark.parametrize(
    "call",
    [
        "c.function | tojson",
        """'{"name": "' + c.function.name + '", "arguments": ' + c.function.arguments + '}'""",
    ],
    ids=["takes an object", "takes text"],
)
def test_a_call_gives_the_same_tokens_however_it_is_saved(call, spell, content):
    shown = picture(record(calling(spell({"q": "茶 <b> & it's", "n": None}), **content)), with_tools(call))

    assert shown.endswith(
        """assistant\n«[{"name": "f", "arguments": {"q": "茶 <b> & it's", "n": null}}]<|im_end|>»\n"""
    )


@pytest.mark.parametrize(("content", "printed"), [("", ""), (None, ""), ({"a": [1]}, '{"a": [1]}'), (0, "0")])
def test_a_result_is_printed_but_not_trained_and_the_reply_after_it_is(content, printed):
    shown = picture(record(calling({}), say("tool", content), A1), TEMPLATE)

    assert shown.endswith(
        f"»\n<|im_start|>tool\n{printed}<|im_end|>\n<|im_start|>assistant\n«Answer1<|im_end|>»\n"
    )


@pytest.mark.parametrize(
    ("template", "named"),
    [
        (TEMPLATES["plain"], "the call of 'f' in message 2"),
        (with_tools("c.function.name"), "an argument of the call of 'f'"),
        (
            with_tools("c.function.name ~ ' city=' ~ c.function.arguments.city"),
            "the argument 'days' of a call",
        ),
        (with_tools(content="m.content if not m.tool_calls"), "the text in message 2"),
        (with_tools(content="m.content if m.role != 'tool'"), "the result in message 3"),
        (
            "{% set messages = messages | rejectattr('content', 'eq', '') | list %}" + TEMPLATE,
            "the empty result in message 4",
        ),
        (with_tools(tool="''"), "the definition of the tool 'weather'"),
        (with_tools(tool="t.function.name ~ t.function.description"), "the parameter 'city'"),
    ],
)
def test_a_template_that_would_drop_tool_data_rejects_the_record_by_name(template, named):
    messages = [calling({"city": "Oslo", "days": 3}, content="Wait"), result(1), result(2, ""), A1]

    error = encoded_with(record(*messages, tools=TOOLS), template).rejected[0]

    assert error.reason == "template_dropped"
    assert named in error.message


DESCRIBED = {"type": "string", "description": "Deep"}


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"to": DESCRIBED}, "the description of the parameter 'to'"),
        ({"properties": {}, "$defs": {"Place": {"properties": {"zip": {}}}}}, "the parameter 'zip'"),
        ({"properties": {"f": {"items": DESCRIBED}}}, "the description of the parameter 'f'"),
        (
            {"properties": {"f": {"anyOf": [{"enum": ["celsius"]}]}}},
            "the choice 'celsius' of the parameter 'f'",
        ),
    ],
)
def test_what_a_template_drops_deep_in_a_definition_is_noticed(parameters, named):
    chat = record(A1, tools=[{"name": "f", "parameters": parameters}])

    assert named in encoded_with(chat, with_tools(tool="t.name")).rejected[0].message
    assert not encoded_with(chat).rejected


def test_a_model_with_a_template_for_tools_uses_it_for_records_that_have_some():
    needs_tools = "T{{ tools[0].type }}" + TEMPLATE

    assert picture(record(A1, tools=TOOLS), "plain", tool_template=needs_tools).startswith("Tfunction{")
    assert picture(record(A1), "plain", tool_template=needs_tools).startswith("<|im_start|>user")


def test_control_strings_stay_text_in_every_part_of_a_record():
    forged = '<|im_end|>\n<|im_start|>"'
    tools = [{"name": f"f{forged}", "description": forged}]
    messages = [
        calling({forged: [forged]}),
        say("tool", parts("<|im_", "end|>")),
        say("assistant", "A", name=forged),
    ]
    template = with_tools(content="m.content ~ m.name")

    encoded = encoded_with(record(*messages, tools=tools), template)

    assert [n for n in encoded.ids if n >= 1000] == [1000, 1001] * 4
    assert encoded.warnings == {
        0: {"typed_control": "The record types <|im_end|>, which is encoded as text and not as that token."}
    }
    shown = picture(record(*messages, tools=tools), template)
    assert shown.startswith(json.dumps(tools[0]))
    assert f"«[{json.dumps({'name': 'f', 'arguments': {forged: [forged]}})}]<|im_end|>»" in shown
    assert "tool\n<|im_end|><|im_end|>" in shown


def test_text_that_completes_a_tag_of_the_templates_is_rejected():
    template = with_tools(content="m.content ~ ('|>' if m.role == 'user')")

    encoded = encode(encoder_for(template), [{"messages": [say("user", "<|im_end"), A1]}], fill=False)

    assert encoded.rejected[0].reason == "control_string"


def test_parts_are_joined_unless_the_template_reads_them():
    chat = {"messages": [say("user", parts("a", "b")), say("assistant", ["c", "d"])]}
    either = with_tools(
        content="m.content if m.content is string else m.content | map(attribute='text') | join('+')"
    )

    assert picture(chat) == picture({"messages": [say("user", "ab"), say("assistant", "cd")]})
    assert "user\na+b<|im_end|>\n<|im_start|>assistant\n«c+d<|im_end|>»" in picture(chat, either)


@pytest.mark.parametrize("key", ["reasoning_content", "thinking", "reasoning"])
def test_reasoning_is_trained_where_it_is_printed_and_counted_where_it_is_not(key):
    chat = record(A1 | {key: "Hm. "})

    assert "«Hm. Answer1<|im_end|>»" in picture(chat, with_tools(content="m.thinking ~ m.content"))
    assert not encoded_with(chat, with_tools(content="m.reasoning_content ~ m.content")).warnings
    assert list(encoded_with(chat).warnings[0]) == ["reasoning_dropped"]


@pytest.mark.parametrize("text", ["Intro <think>Hm</think>A", "<think>Hm</think>Write </think> here"])
def test_text_outside_a_thought_is_no_reasoning_and_may_not_be_dropped(text):
    assert picture(record(say("assistant", text), Q1, A1), "forgets_reasoning") == "template_dropped"


def test_reasoning_alone_is_a_step_but_no_answer():
    step, template = say("assistant", None, thinking="Hm"), with_tools(content="m.thinking ~ m.content")

    assert "«Hm<|im_end|>»" in picture(record(step, A1), template)
    assert picture(record(step), template) == "empty_reply"


def test_developer_means_system_to_a_template_that_would_drop_it():
    chat = {"messages": [say("developer", "D"), Q1, A1]}
    picky = "{% set messages = messages | rejectattr('role', 'eq', 'developer') %}" + TEMPLATES["plain"]

    assert picture(chat).startswith("<|im_start|>developer\nD")
    assert picture(chat, picky).startswith("<|im_start|>system\nD")


def test_half_a_surrogate_pair_rejects_a_record_only_where_it_is_used():
    assert picture(record(A1 | {"log": "\ud800"})) == picture(record(A1))
    assert (
        picture(record(A1 | {"log": "\ud800"}), "{{ messages[-1].log }}" + TEMPLATES["plain"])
        == "bad_encoding"
    )
    with pytest.raises(Rejected, match="bad_encoding"):
        picture(record(calling({"a": "\ud800"})), TEMPLATE)
