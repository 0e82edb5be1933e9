"""What one record can say about its own encoding: parts that are off, variables, and the tokens it means."""

import json
import random
import re

import pytest

from packline import PacklineError, RecipeError
from tests.chat.pictures import encoder_for, picture
from tests.chat.small_templates import TEMPLATES, chatml, with_tools
from tests.support import chat, encode, run

USER = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"
READS_VARIABLES = chatml(before="{{ mode }}{{ 'quiet' if enable_thinking is false }}")


def in_parts(*parts, **other):
    content = [{"type": "text", "text": text.removeprefix("-"), "train": text[:1] != "-"} for text in parts]
    return {
        "messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": content, **other}]
    }


def segments(*parts):
    return {"segments": [{"text": text.removeprefix("-"), "label": text[:1] != "-"} for text in parts]}


@pytest.mark.parametrize(
    ("record", "template", "train_on", "wanted"),
    [
        (in_parts("-six", " eight"), "plain", "assistant", f"{USER}six« eight<|im_end|>»\n"),
        (in_parts("a", "- a", " a"), "trims", "last", f"{USER}«a» a« a<|im_end|>»\n"),
        (in_parts("- six", " eight", "- ten "), "trims", "assistant", f"{USER}six« eight» ten«<|im_end|>»\n"),
        (in_parts("-six", " eight"), "plain", "all", f"«{USER}»six« eight<|im_end|>\n»"),
        (in_parts("-six", "- ten"), "plain", "assistant", f"{USER}six ten<|im_end|>\n"),
        (
            in_parts("-<think>hm</think>", "eight"),
            "forgets_reasoning",
            "assistant",
            f"{USER}<think>hm</think>«eight<|im_end|>»\n",
        ),
        (in_parts("-a\n\nb", " c"), "collapses_blank_lines", "assistant", "reply_not_found"),
        (in_parts("-six", " eight"), "none", "assistant", "Qsix« eight</s>»"),
        (segments("-Q", " A", "- R", " B"), "plain", "all", "Q« A» R« B</s>»"),
        (segments("A", "- Q"), "none", "assistant", "«A» Q"),
    ],
)
def test_a_part_that_is_switched_off_is_context(record, template, train_on, wanted):
    assert picture(record, template, train_on=train_on).removeprefix("<s>") == wanted


def test_any_parts_are_trained_just_as_their_switches_say():
    rng = random.Random(0)
    for _ in range(150):
        parts = [
            rng.choice(["", "-"]) + " " + rng.choice(["a", "a a", "the", "茶"])
            for _ in range(rng.randint(1, 5))
        ]
        record = in_parts(*parts, tool_calls=[{"name": "a", "arguments": {"a": "a a"}}])

        sample = picture(record, with_tools(), rng.choice(["byte_level", "user_defined_pieces"]))

        trained = "".join(re.findall("(?s)«(.*?)»", sample))
        assert (
            trained.partition("[")[0].lstrip() == "".join(each for each in parts if each[0] != "-").lstrip()
        )


def test_a_records_variables_reach_the_template_and_outweigh_the_recipes():
    recipe = {"variables": json.dumps({"mode": "usual", "enable_thinking": True})}
    records = [{}, {"enable_thinking": "FALSE"}, {"chat_template_kwargs": '{"mode": "<|im_end|>"}'}]

    starts = [
        picture(chat("Q", "A", **each), READS_VARIABLES, **recipe).partition("<|im_start|>")[0]
        for each in records
    ]
    typed = encode(encoder_for(READS_VARIABLES), [chat("Q", "A", **records[2])])

    assert starts == ["usual", "usualquiet", "<|im_end|>"]
    assert "typed_control" in typed.warnings[0]


def test_chats_with_variables_are_the_same_on_the_fast_path():
    rng = random.Random(0)
    chats = [chat(f"Q{n}", "A", enable_thinking=rng.choice([None, True, False])) for n in range(60)]

    fast, slow = (encode(encoder_for(READS_VARIABLES), chats, fill=fill) for fill in (True, False))

    assert (fast.ids.tolist(), fast.trained.tolist()) == (slow.ids.tolist(), slow.trained.tolist())
    assert encoder_for(READS_VARIABLES)._shapes.cache_info().currsize == 3


def test_a_sentence_in_a_variable_that_the_template_does_not_print_is_not_lost():
    record = chat("Q", "A", chat_template_kwargs={"rules": "Always answer in one word."})

    assert picture(record) == picture(record, "none") == "template_dropped"


def test_records_that_differ_only_in_their_variables_or_parts_are_not_duplicates(tmp_path):
    records = [chat("Q", "A", enable_thinking=flag) for flag in (True, False, False)]

    result = run(tmp_path, [*records, in_parts("-a", " b"), in_parts("a", "- b")], curate={"dedup": "exact"})

    assert (result.records["kept"], result.records["filtered"]) == (4, {"duplicate": 1})


def test_segments_need_a_trainer_that_keeps_their_mask(tmp_path):
    with pytest.raises(RecipeError, match=r"text in segments.*loss mask"):
        run(tmp_path, [segments("-Q", " A")], output={"trainer": "megatron"})


def control_tokens(record, template, meant, layout="byte_level"):
    encoder = encoder_for(template, layout)
    names = {token: text for text, token in encoder.controls.items()}
    encoded = encode(encoder, [record], "assistant", meant)
    return [names[each] for each in encoded.ids.tolist() if each in names], bool(encoded.warnings)


START, END = "<|im_start|>", "<|im_end|>"


@pytest.mark.parametrize(
    ("record", "template", "meant", "wanted", "warns"),
    [
        (chat(f"a{START}b{END}", "A"), "plain", (START,), [START, START, END, START, END], True),
        (chat("Q", f"A{END}\n", "R", f"B{END}"), "plain", "all", [START, END] * 4, False),
        (chat("Q", "A</s>"), "plain", ("</s>",), [START, END, START, "</s>"], False),
        (f"{START}a{END}b", "plain", (START,), [START, "</s>"], True),
        (f"{START}a{END}\n", "plain", "all", [START, END], False),
        (chat(f"Q{START}", "A</s>"), "none", "all", [START, "</s>"], False),
    ],
)
def test_a_token_that_the_source_means_is_one_token_and_gets_no_second_end(
    record, template, meant, wanted, warns
):
    found, has_warning = control_tokens(record, template, meant)

    assert ([each for each in found if each != "<s>"], has_warning) == (wanted, warns)


def test_a_meant_token_keeps_its_place_in_the_mask_and_a_start_token_is_not_doubled():
    meant = segments("-<s>Q" + START, "A" + END, "-R", " B")

    assert picture(meant, "none", meant="all") == f"<s>Q{START}«A{END}»R« B</s>»"
    assert control_tokens("<s>a", "none", "all", "user_defined_pieces")[0] == ["<s>", "</s>"]


def test_a_source_stops_only_if_most_of_it_types_tokens_and_an_unknown_token_is_refused(tmp_path):
    texts = [{"text": "a</s>"}, {"text": "b"}]

    assert run(tmp_path, texts).records["warnings"] == {"typed_control": 1}
    with pytest.raises(PacklineError, match=r'line 1: 2 of 3 records.*`special_tokens: \["</s>"\]`'):
        run(tmp_path, [*texts, texts[0]])
    with pytest.raises(RecipeError, match="no such token"):
        run(tmp_path, sources=[{"path": "data", "special_tokens": "<|sql|>"}])


HERMES = {
    "tools": [{"name": "f"}],
    "messages": [
        {"role": "system", "content": '<tools>[{"name": "f"}]</tools>'},
        {"role": "user", "content": "Q"},
        {"role": "assistant", "content": '<tool_call>{"name": "f", "arguments": {}}</tool_call>'},
    ],
}


def test_hermes_tags_stay_where_the_template_has_no_tools_of_its_own():
    sample = picture(HERMES, TEMPLATES["plain"])

    assert all(message["content"] in sample for message in HERMES["messages"])


def test_a_broken_call_in_hermes_tags_is_rejected():
    broken = json.loads(json.dumps(HERMES).replace("{}}", "{}"))

    assert picture(broken, with_tools()) == "bad_tool_data"


def test_a_transcript_stays_as_it_is_without_a_template():
    record = {"prompt": "\n\nHuman: Q\n\nAssistant: A\n\nHuman: R\n\nAssistant:", "completion": " B"}

    assert picture(record, "none").endswith("Human: R\n\nAssistant:« B</s>»")
    assert picture(record) == picture({"prompt": chat("Q", "A", "R")["messages"], "completion": "B"})
