"""Reasoning reaches the model's own channel, whatever form it came in."""

import json

import pytest

from tests.chat.pictures import encoder_for, picture
from tests.chat.small_templates import chatml, reasoning, with_tools
from tests.support import chat, encode, turns

CHANNEL = reasoning("true", thought="'[analysis]' ~ m.reasoning_content ~ '[final]'")
TOOLS = [{"type": "function", "function": {"name": "f", "description": "Does it"}}]


def with_reply(content, **other):
    return {
        "messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": content, **other}]
    }


@pytest.mark.parametrize(
    "record",
    [
        with_reply("A", reasoning_content="R"),
        with_reply("A", thinking="R"),
        with_reply("<think>R</think>A"),
        with_reply("\n<think>\nR\n</think>\n\nA"),
        with_reply("<think>\r\nR\r\n</think>\r\n\r\nA"),
        with_reply("R\n</think>\n\nA"),
        with_reply("R</think>\nA"),
        with_reply("[THINK]R[/THINK]A"),
        with_reply("<seed:think>R</seed:think>A"),
        with_reply("<think>R</think>A", reasoning_content="R"),
        with_reply("<think>\n\n</think>A", reasoning_content="R"),
        with_reply([{"type": "text", "text": "<think>R</think>"}, {"type": "text", "text": "A"}]),
    ],
)
def test_every_form_of_reasoning_gives_the_same_tokens(record):
    assert picture(record, CHANNEL).endswith("«[analysis]R[final]A<|im_end|>»")


@pytest.mark.parametrize("text", ["Write <think>R</think> first", "Close it with </think> later"])
def test_a_reply_that_only_mentions_a_tag_keeps_its_text(text):
    assert picture(with_reply(text), CHANNEL).endswith(f"«{text}<|im_end|>»")


@pytest.mark.parametrize("other", [{}, {"reasoning_content": "R"}])
@pytest.mark.parametrize("printed", ["m.content.split('</think>')[-1]", "m.content.replace('</think>', '|')"])
def test_a_mention_that_the_template_takes_for_the_end_of_a_thought_is_rejected(printed, other):
    assert picture(with_reply("Close it with </think> later", **other), chatml(printed)) == "template_dropped"


@pytest.mark.parametrize("template", [CHANNEL, "forgets_reasoning", "keeps_all_reasoning"])
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("<think>Let me", "cut_off"),
        ("[THINK]Let me", "cut_off"),
        ("<seed:think>Let", "cut_off"),
        ("<think>R</think>\n", "empty_reply"),
    ],
)
def test_a_reply_that_ends_in_its_thought_is_rejected(template, text, reason):
    assert picture(with_reply(text), template) == reason


def test_an_open_thought_in_a_reply_that_is_switched_off_is_only_context():
    chat = turns(["user", "assistant"] * 2, ["Q", "<think>Let me", "Go on", "A"], switched_off=[1])

    assert picture(chat, CHANNEL).count("«") == 1


def test_tags_are_text_to_a_model_that_has_no_place_for_reasoning():
    assert "«<think>R</think>A<|im_end|>»" in picture(with_reply("<think>R</think>A"))


def test_two_different_reasonings_in_one_reply_are_rejected():
    assert picture(with_reply("<think>R</think>A", reasoning_content="Other"), CHANNEL) == "bad_content"


def test_a_thought_is_framed_for_a_template_that_never_prints_one_but_whose_prompt_opens_it():
    shown = picture(with_reply("A", reasoning_content="R"), reasoning("false", prompt="<think>\\n"))

    assert shown.endswith("a\n<think>\n«R\n</think>\n\nA<|im_end|>»")


def test_the_warning_names_the_variable_that_turns_thinking_on():
    template = reasoning("enable_thinking", prompt="' ~ ('' if enable_thinking else '<think></think>') ~ '")
    record = with_reply("A", reasoning_content="R")

    warning = encode(encoder_for(template), [record]).warnings[0]["reasoning_dropped"]

    assert "set chat.variables to {enable_thinking: true}" in warning
    assert "«<think>R</think>A" in picture(record, template, variables='{"enable_thinking": true}')


LIKE_KIMI = with_tools().replace(
    "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}",
    "{% if tools %}tool_declare{{ tools_ts_str or tools | tojson }}{% endif %}",
)


def test_tools_that_only_the_models_own_code_can_write_are_refused_by_name():
    encoded = encode(encoder_for(LIKE_KIMI), [chat("Q", "A", tools=TOOLS), chat("Q", "A")])

    assert (list(encoded.rejected), encoded.rejected[0].reason) == ([0], "template_refused")
    assert "chat_template_kwargs, under tools_ts_str" in encoded.rejected[0].message
    record = chat("Q", "A", tools=TOOLS, chat_template_kwargs={"tools_ts_str": "type f = () => any;"})
    assert picture(record, LIKE_KIMI).startswith("tool_declaretype f = () => any;<|im_start|>")


def test_the_keys_of_definitions_are_sorted_as_kimis_own_code_sorts_them():
    shown = picture(chat("Q", "A", tools=TOOLS), LIKE_KIMI.replace("tools_ts_str or ", ""))

    assert shown.startswith("tool_declare" + json.dumps(TOOLS, sort_keys=True))
