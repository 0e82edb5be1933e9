"""Each file in tests/data/records gives its right result, through a whole run with SmolLM2's tokenizer."""

import json
import re
from functools import cache

import pytest
import yaml

from packline import PacklineError
from packline.tokenizers.files.locate import read_tokenizer
from tests.conformance.families import FOLDER
from tests.support import ROOT, SMOLLM2, need, need_smollm2, parquet_rows, read_lines, run

pytestmark = pytest.mark.slow

CASES = ROOT / "tests" / "data" / "records"
SPIDER, TIDE = "How many legs has a spider?", "When is high tide at Hull?"
TOOL = {
    "type": "function",
    "function": {
        "name": "tide",
        "description": "Time of high tide",
        "parameters": {"type": "object", "properties": {"port": {"type": "string"}}},
    },
}
CALL = {"role": "assistant", "tool_calls": [{"name": "tide", "arguments": {"port": "Hull"}}]}


def say(*texts, **last):
    """Messages that alternate between user and assistant. A dict is a message as it is."""
    roles = ["user", "assistant"] * len(texts)
    said = [
        {"role": r, "content": each} if type(each) is str else each
        for r, each in zip(roles, texts, strict=False)
    ]
    return [*said[:-1], said[-1] | last]


def tides(result="14:10", **more):
    return {
        "tools": [TOOL],
        "messages": say(TIDE, CALL, {"role": "tool", "content": result}, "At ten past two."),
        **more,
    }


EIGHT = {"messages": say(SPIDER, "Eight.")}
TWO_TURNS = {"messages": say(SPIDER, "Eight.", "And an ant?", "Six.")}
PAIR = {"prompt": SPIDER, "chosen": "Eight.", "rejected": "Six."}
WHICH_PORT = {"prompt": "When is high tide?", "tools": [TOOL]}
FERRY = "When does it leave?\nThe ferry leaves at nine from the north pier."

# The files that give the same rows as these plain records, under SmolLM2's template or else Qwen3's.
SAME = {
    "history-beside-messages.jsonl": [TWO_TURNS],
    "logged-completion.jsonl": [TWO_TURNS],
    "prompt-with-context.jsonl": [{"messages": say(FERRY, "At nine.")}],
    "responses-api.jsonl": [{"system": "Answer in French.", "messages": say(SPIDER, "Huit.")}],
    "plain-metadata.jsonl": [EIGHT],
    "pair-transcript-prompt.jsonl": [
        PAIR | {"prompt": say(SPIDER, "Eight.", "And an ant?"), "chosen": "Six.", "rejected": "Two."}
    ],
    "pair-json-objects.jsonl": [PAIR],
    "swift-rejected-response.jsonl": [PAIR],
    "chosen-messages.jsonl": [PAIR],
    "wrapped-array.json": [EIGHT, {"messages": say("And an ant?", "Six.")}],
    "gemini-contents.jsonl": [EIGHT | {"system": "Be brief."}],
    "cohere-chatbot-role.jsonl": [EIGHT],
    "parts-keyed-value.jsonl": [EIGHT],
    "pretrain-role.jsonl": [{"text": "Tides follow the moon."}],
}
SAME_UNDER_QWEN3 = {
    "reasoning-flag.jsonl": [
        {"system": "Think first.", "messages": say(SPIDER, "Eight.", reasoning_content="Four on each side.")},
        {"system": "Answer at once.", "messages": say("And an ant?", "Six.")},
    ],
    "harmony-channels.jsonl": [{"messages": say(SPIDER, "Eight.", reasoning_content="Four on each side.")}],
    "reasoning-beside-chat.jsonl": [
        {"messages": say(SPIDER, "Eight.", reasoning_content="It has four on each side.")}
    ],
    "bedrock-reasoning.jsonl": [{"messages": say(SPIDER, "Eight.", reasoning_content="Four a side.")}],
    "bedrock-tool-config.jsonl": [WHICH_PORT | {"system": "Be brief.", "completion": "Which port?"}],
    "hermes-tools-twice.jsonl": [tides('{"time": "14:10"}', system="You can call these:")],
    "sharegpt-pair-bare-tools.jsonl": [WHICH_PORT | {"chosen": "Which port?", "rejected": "Noon."}] * 2,
    "anthropic-blocks.jsonl": [
        tides(system="Be brief.")
        | {"messages": [*say(TIDE, CALL, reasoning_content="I should look it up."), *tides()["messages"][2:]]}
    ],
    "responses-calls.jsonl": [tides()],
    "swift-tool-roles.jsonl": [tides()],
    "xlam.jsonl": [{"tools": [TOOL], "messages": say(TIDE, CALL)}],
    "arguments-twice-encoded.jsonl": [{"tools": [TOOL], "messages": say(TIDE, CALL)}],
}
# What is trained, and the keys of the recipe that the file needs.
TRAINED = {
    "part-switch.jsonl": (" Eight.<|im_end|>", {}),
    "loss-scale-zero.jsonl": ("Eight.<|im_end|>", {}),
    "segments.jsonl": (" Eight.<|im_end|>", {}),
    "enable-thinking-column.jsonl": ("Eight.<|im_end|>", {"chat": {"template": str(FOLDER / "qwen3.jinja")}}),
}
# What the error says, and a text that the sample has after each of its `columns` lines.
STOPS = {
    "grader-target.jsonl": ("'target'", "«12<"),
    "body-question-answer.jsonl": ("'Body'", "5 are sold.\n\nHow many are left?"),
    "text-beside-instruction.jsonl": ("'text'", "this review.\n\nThe soup"),
    "choices-in-columns.csv": ("'A'", "metal?\n\nWood\n\nTin\n\nWool\n\nClay"),
    "options-after-hint.jsonl": ("'options'", "metal?\n\nA) wood\nB) tin"),
    "pair-response-jk.jsonl": ("chosen: response_j, rejected: response_k", "«Eight."),
    "output-is-list.jsonl": ("'output' is a list", "«Eight."),
    "verl-prompt-only.jsonl": ("no reply", SPIDER),
    "tree-with-text.jsonl": ("'replies'", "«Eight."),
}
REJECTED = {"pair-two-rejected.jsonl": "bad_pair", "image-path-column.jsonl": "media"}
# The last tokens of the sample, once the source means what it types.
TYPED = {
    "text-preformatted.jsonl": [".", "<|im_end|>", "\n"],
    "completion-ends-with-eos.jsonl": ["in", ".", "<|endoftext|>"],
}


@pytest.fixture
def pack(tmp_path):
    need_smollm2()
    need(FOLDER.exists(), "the real templates, which `make test-slow` fetches")

    def call(name_or_records, source=None, **changes):
        is_file = type(name_or_records) is str
        source = {"path": str(CASES / name_or_records) if is_file else "data"} | (source or {})
        keys = {
            "tokenizer": {"path": SMOLLM2},
            "chat": {"template": None},
            "pack": {"length": 1024},
        } | changes
        return run(tmp_path, None if is_file else name_or_records, sources=[source], **keys)

    return call


@cache
def spellings():
    vocabulary = json.loads(read_tokenizer(SMOLLM2, ROOT, None).model)["model"]["vocab"]
    return {token: text.replace("Ġ", " ").replace("Ċ", "\n") for text, token in vocabulary.items()}


def tokens(result):
    """Each token's text, and whether it is trained."""
    rows = [
        zip(row["input_ids"], row["labels"], row["segment_ids"], strict=True) for row in parquet_rows(result)
    ]
    return [(spellings()[token], label >= 0) for row in rows for token, label, real in row if real]


def picture(result):
    found = tokens(result)
    before = [False, *(is_trained for _, is_trained in found)]
    return "".join(
        "«" * (is_trained > was) + text for (text, is_trained), was in zip(found, before, strict=False)
    )


def lines_in(error, key):
    return [yaml.safe_load(line) for line in re.findall(rf"`({key}: .*?)`", str(error))]


def test_every_file_has_a_case():
    known = {*SAME, *SAME_UNDER_QWEN3, *TRAINED, *STOPS, *REJECTED, *TYPED, "kto-tag-zero.jsonl", "README.md"}

    assert {path.name for path in CASES.iterdir()} == known


@pytest.mark.parametrize("name", [*SAME, *SAME_UNDER_QWEN3])
def test_a_file_gives_the_rows_of_its_plain_form(pack, name):
    chat = {"template": None if name in SAME else str(FOLDER / "qwen3.jinja")}

    theirs, plain = pack(name, chat=chat), pack((SAME | SAME_UNDER_QWEN3)[name], chat=chat)

    assert picture(theirs) == picture(plain)
    assert parquet_rows(theirs) == parquet_rows(plain)


@pytest.mark.parametrize("name", TRAINED)
def test_only_what_is_switched_on_is_trained(pack, name):
    wanted, changes = TRAINED[name]

    found = tokens(pack(name, **changes))

    assert "".join(text for text, is_trained in found if is_trained) == wanted
    assert any(text == "<|im_start|>" for text, _ in found) == (name != "segments.jsonl")


@pytest.mark.parametrize("name", STOPS)
def test_a_file_stops_by_name_and_each_line_that_is_offered_gives_the_right_sample(pack, tmp_path, name):
    said, in_sample = STOPS[name]

    with pytest.raises(PacklineError) as caught:
        pack(name, max_rejected=1)

    assert said in str(caught.value)
    assert not (tmp_path / "out" / "latest.json").exists()
    assert lines_in(caught.value, "columns")
    for line in lines_in(caught.value, "columns"):
        sample = picture(pack(name, line))
        assert in_sample in sample
        assert ("«Six." in sample) == ("rejected" in line["columns"])
    for line in lines_in(caught.value, "ignore"):
        assert pack(name, line).records["kept"] == 1


@pytest.mark.parametrize("name", REJECTED)
def test_a_record_is_rejected(pack, name):
    [record] = read_lines(CASES / name)

    result = pack([record, PAIR if "pair" in name else EIGHT], max_rejected=0.5)

    assert result.records["rejected"] == {REJECTED[name]: 1}


def test_a_kto_tag_of_zero_stops(pack):
    with pytest.raises(PacklineError, match="'kto_tag' is 0"):
        pack("kto-tag-zero.jsonl", max_rejected=1)


@pytest.mark.parametrize("name", TYPED)
@pytest.mark.parametrize("template", [None, "none"])
def test_typed_tokens_stop_the_run_until_the_source_says_what_they_mean(pack, name, template):
    with pytest.raises(PacklineError) as caught:
        pack(name, chat={"template": template})
    meant, as_text = (
        [text for text, _ in tokens(pack(name, line, chat={"template": template}))]
        for line in lines_in(caught.value, "special_tokens")
    )

    assert meant[-3:] == TYPED[name]
    assert len(as_text) > len(meant) + 4


def test_the_report_lists_the_unused_fields(pack):
    with open(pack("plain-metadata.jsonl").report, encoding="utf-8") as report:
        listed = re.search("(?s)Unused fields.*?</p>", report.read())[0]

    assert re.findall("<code>(.*?)</code>", listed) == ["prompt", "score", "source", "tags", "url"]
