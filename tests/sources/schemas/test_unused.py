"""Every field is used, refused by name, or listed as unused."""

import copy
import json
import random
import re
from pathlib import Path

import pytest

from packline import PacklineError, RecipeError
from tests.sources.schemas.saved_forms import FORMS, say
from tests.support import chat, parquet_rows, read_all, read_lines, read_with, run

QA = {"question": "How many are left?", "answer": "Seven."}
CHAT = chat("How many are left?", "Seven.")
TEXT = {"text": "The tide follows the moon, and it comes in twice a day along most of the coast."}
PROSE = "A crate holds twelve pears, and five of them are sold before the market closes for the day."

RECORDS = [
    *FORMS.values(),
    *[QA, CHAT, TEXT, {"instruction": "Sum up.", "input": "Words", "output": "A", "history": [["Q", "A"]]}],
    {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]},
    {"conversation": [{"human": "Q", "assistant": "A"}]},
    {"prompt": [say("user", "Q")], "chosen": [say("assistant", "A")], "rejected": say("assistant", "B")},
    {
        "input": chat("Q"),
        "preferred_output": [say("assistant", "A")],
        "non_preferred_output": [say("assistant", "B")],
    },
    {"chosen": chat("Q", "A"), "rejected": chat("Q", "B")},
    {"messages": [say("pretrain", "T")]},
    {"segments": [{"label": False, "text": "Q"}, {"label": True, "text": "A"}]},
    {"query": "Q", "answers": [{"name": "f", "arguments": {}}], "tools": [{"name": "f", "parameters": {}}]},
    CHAT | {"chat_template_kwargs": {"a": 1}, "meta": {"b": {"c": 1}}},
]
NAMES = [
    *[
        "zeta",
        "notes",
        "passage",
        "Body",
        "title",
        "comment",
        "extra",
        "hint",
        "rationale",
        "text",
        "content",
    ],
    *[
        "value",
        "input",
        "output",
        "response",
        "context",
        "system",
        "reasoning",
        "thinking",
        "message",
        "summary",
    ],
    *[
        "description",
        "refusal",
        "data",
        "instructions",
        "answers",
        "label",
        "prompt",
        "source",
        "parts",
        "choices",
    ],
]


def objects_in(value, path=""):
    if type(value) is dict:
        yield value, path
    for key, each in (
        value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    ):
        yield from objects_in(each, path if type(key) is int else f"{path}{key}.")


def test_prose_that_is_added_at_any_depth_is_in_the_example_or_its_field_is_named():
    rng, fates = random.Random(0), set()
    for number in range(1500):
        record = json.loads(json.dumps(rng.choice(RECORDS)))
        holder, above = rng.choice(list(objects_in(record)))
        if (name := rng.choice(NAMES)) in holder or name.lower() in holder:
            continue
        holder[name] = " ".join([f"quux{number}", *PROSE.split()[: rng.choice([2, 5, 20])]])

        batch, rejects, unused = read_all([record])

        if rejects:
            fates.add(rejects[0].error.reason)
            if rejects[0].error.reason == "unused_field":
                assert (
                    rejects[0].error.problem.field in f"{above}{name}" or name in rejects[0].error.message
                ), record
        elif f"quux{number}" in str(batch.to_pylist()) and "other_keys': '{\"" + name not in str(
            batch.to_pylist()
        ):
            fates.add("used")
        else:
            assert any(f"{above}{name}.".startswith(f"{each}.") for each in unused), (above, name, unused)
            fates.add("listed")
    assert fates > {"used", "listed", "unused_field"}


@pytest.mark.parametrize(
    ("record", "more"),
    [
        (
            CHAT,
            {
                "conversation_hash": "ab12",
                "model": "m",
                "timestamp": "2024-01-02 10:00",
                "toxic": False,
                "country": "Isle of Man",
            },
        ),
        (CHAT, {"intent": PROSE, "knowledge": PROSE, "quality_explanation": PROSE, "difficulty": "easy"}),
        (CHAT, {"prompt": "How many are left?", "instruction": "How many are left?", "response": "Seven."}),
        (
            CHAT,
            {
                "problem": "How many are left?",
                "solution": PROSE,
                "answer": "7",
                "correctness_math_verify": [True],
            },
        ),
        (CHAT, {"text": "<s>[INST] How many are left? [/INST] Seven.</s>", "loss": 1.25, "has_image": False}),
        (CHAT, {"options": {"temperature": 0.2, "stop": ["a b"]}, "user": {"avatar_url": "a.png"}}),
        (QA, {"title": PROSE, "url": "https://example.com/a", "category": "sums and how to do them"}),
        (QA, {"original_question": PROSE, "type": "rephrased", "test_list": [PROSE], "expected_answer": "7"}),
        (QA, {"metadata": {"description": PROSE, "license": "MIT"}, "molecular_weight": 180.2, "a": 1}),
        (QA | {"question": "Tin or wool?"}, {"choices": ["A) Tin", "B) wool"], "videos": []}),
        (
            TEXT,
            {
                "meta": {"context": PROSE},
                "raw_content": PROSE * 2,
                "top_image": "a.png",
                "target": 1,
                "label": False,
            },
        ),
        (
            TEXT,
            {
                "abstract": "The tide follows the moon twice a day.",
                "segments": [{"start": 0, "text": "The tide"}],
            },
        ),
    ],
)
def test_metadata_and_copies_pass_and_are_listed(record, more):
    batch, rejects, unused = read_all([record | more])

    assert not rejects, rejects[0].error.message
    assert batch == read_all([record])[0]
    assert unused == sorted(more)


@pytest.mark.parametrize(
    ("record", "more", "named"),
    [
        (QA, {"story": "Five sold."}, "story"),
        (QA, {"zeta": "Five of twelve are sold."}, "zeta"),
        (QA, {"zeta": "一箱有十二个梨，卖掉了五个。"}, "zeta"),
        (QA, {"info": PROSE}, "info"),
        (QA, {"schema": "singer(id,name,age)"}, "schema"),
        (QA, {"Definition": ["Translate to French."]}, "Definition"),
        (CHAT, {"params": {"system_prompt": "Answer only in pirate speech."}}, "params.system_prompt"),
        (TEXT, {"code": "def add(a, b): return a + b"}, "code"),
        (QA, {"source": PROSE}, "source"),
        (QA, {"meta": json.dumps({"passage": PROSE})}, "meta.passage"),
        (QA, {"zeta": [{"eta": {"theta": PROSE}}]}, "zeta.eta.theta"),
        (QA, {"table": [["pears", "sold"], [12, 5]]}, "table"),
        (QA, {"context": [["Pears", [PROSE]]]}, "context"),
        (QA, {"choices": {"text": ["six", "seven"], "label": ["A", "B"]}}, "choices"),
        (QA, {"option1": "6", "option2": "7"}, "option1"),
        (QA, {"A": "left", "B": "right"}, "A"),
        (QA, {"zeta": ["(a) six", "(b) seven"]}, "zeta"),
        (QA, {"Complex_CoT": "Twelve less five."}, "Complex_CoT"),
        (QA, {"long_answer": PROSE}, "long_answer"),
        (QA, {"zeta": [say("user", "Hi"), say("assistant", "Hello")]}, "zeta"),
        (CHAT, {"zeta": [{"name": "count", "arguments": {"what": "pears"}}]}, "zeta"),
        (CHAT, {"context": PROSE}, "context"),
        (CHAT, {"response": "Eight, I think."}, "response"),
        (CHAT, {"mask": [0, 1]}, "mask"),
        (CHAT, {"skip_loss": True}, "skip_loss"),
        (CHAT, {"file_name": "crate.JPG"}, "file_name"),
        (CHAT, {"image_id": 42}, "image_id"),
        (
            CHAT,
            {"messages": [say("user", "Q", attachment=PROSE), say("assistant", "A")]},
            "messages.attachment",
        ),
        (CHAT, {"messages": [say("user", "Q"), say("assistant", "A", masked=True)]}, "messages.masked"),
        (
            CHAT,
            {"messages": [say("user", "Q"), say("assistant", [{"text": "A", "cot": "So it is"}])]},
            "messages.content.cot",
        ),
        (TEXT, {"summary": "Tides come from the moon."}, "summary"),
        (TEXT, {"zeta": PROSE}, "zeta"),
        (TEXT, {"question": "Why does the sea rise?"}, "question"),
    ],
)
def test_a_field_that_could_change_what_is_trained_is_named_until_it_is_ignored(record, more, named):
    [reject] = read_all([record | more])[1]
    ignored = [each.value for each in reject.error.problem.settings if each.key == "ignore"][-1]

    assert reject.error.problem.field == named
    for ignore in (ignored, "all"):
        batch, _, unused = read_all([record | more], ignore=ignore)
        assert len(batch) == 1
        assert any(named.startswith(each) for each in unused)


def test_ignore_hides_a_field_that_packline_would_read_but_leaves_a_templates_own_key():
    record = {"system": "S", "messages": [say("user", "Q", cite=PROSE), say("assistant", "A", weight=0)]}

    example = read_with(copy.deepcopy(record), ignore=["System", "messages.weight", "messages.cite"])

    assert example.roles == ("user", "assistant")
    assert (example.messages[0].other_keys, example.messages[1].switched_off) == ({"cite": PROSE}, False)


def with_passages(count, total):
    return [QA | {"id": n} | ({"passage": PROSE} if n < count else {}) for n in range(total)]


def test_a_few_records_with_such_a_field_are_rejected_and_more_stop_the_run(tmp_path):
    result = run(tmp_path / "few", with_passages(1, 200))

    assert [(each["line"], each["reason"]) for each in read_lines(result.rejects)] == [(1, "unused_field")]
    with pytest.raises(
        PacklineError, match=r"line 1: .*'passage'.*A crate[^\n]*\n5 of 200 .*max_rejected to 0.03"
    ):
        run(tmp_path / "some", with_passages(5, 200))
    with pytest.raises(PacklineError, match="6 of 10 records in this source"):
        run(tmp_path / "most", with_passages(6, 10), max_rejected=1)
    assert not list(tmp_path.glob("[sm]*/out/latest.json"))


def test_a_small_source_with_such_a_field_stops_the_run_beside_a_large_one(tmp_path):
    (tmp_path / "small.json").write_text(json.dumps(with_passages(1, 2)))

    with pytest.raises(PacklineError, match=r"small\.json, line 1: .*'passage'"):
        run(tmp_path, with_passages(0, 300), sources=[{"path": "data"}, {"path": "small.json"}])


def test_the_report_lists_names_as_text_and_no_values(tmp_path):
    result = run(tmp_path, [QA | {"<b>": "SECRET", "score": 1, "none": None}])

    report = Path(result.report).read_text(encoding="utf-8")
    assert re.findall("<code>(.*?)</code>", re.search("(?s)Unused fields.*?</p>", report)[0]) == [
        "&lt;b&gt;",
        "score",
    ]
    assert "SECRET" not in report


def test_a_source_whose_prompts_are_all_empty_stops_and_a_few_are_counted(tmp_path, caplog):
    blank = {"instruction": " ", "output": "A", "system": "S"}

    with pytest.raises(PacklineError, match="every prompt in this source is empty"):
        run(tmp_path, [blank] * 3)
    assert parquet_rows(run(tmp_path, [blank, QA]))
    assert "1 of 2 chats in this source have an empty prompt" in caplog.text


def test_a_record_that_is_switched_off_is_filtered(tmp_path):
    result = run(tmp_path, [QA | {"weight": 0}, QA | {"weight": 1}])

    assert (result.records["kept"], result.records["filtered"]) == (1, {"switched_off": 1})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"columns": {"prompt": ["a", "b"]}, "ignore": ["B"]}, "both in columns and in ignore"),
        ({"columns": {"messages": ["a", "b"]}}, "messages takes one column"),
        ({"columns": {"prompt": ["question", "pasage"]}}, "no record has 'pasage'"),
        ({"ignore": {"a": 1}}, "expected a list"),
    ],
)
def test_a_wrong_line_is_refused(tmp_path, keys, said):
    with pytest.raises(RecipeError, match=said):
        run(tmp_path, [QA], sources=[{"path": "data", **keys}])


@pytest.mark.parametrize("name", ["a.png", "a.avif", "a.mkv", "a.AVI"])
def test_a_field_that_names_any_media_file_is_not_passed_over(name):
    [reject] = read_all([{"prompt": "What is it?", "completion": "A pear.", "attachment": name}])[1]

    assert reject.error.problem.field == "attachment"
