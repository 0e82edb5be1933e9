import json
import random

import numpy as np
import pytest

from packline.curation.content import Content
from packline.curation.edits import are_copies, outlines
from packline.curation.minhash import similarities
from packline.stages.curate import duplicates, leaders
from packline.stages.curate import near_duplicates as near
from tests.curation import plain
from tests.stages.curate.runs import assert_accounted_for, placed, removed
from tests.support import SMALL, chat, messy_lines, read_lines, run, write_lines

EXACT, NEAR = {"dedup": "exact"}, {"dedup": "near"}
LONG = {"pack": {"length": 8192}}
TOOL_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def gone(tmp_path, records, curate, **changes):
    """Line by line, the line that it goes in favour of."""
    result = run(tmp_path, records, curate=curate, **LONG | changes)
    assert_accounted_for(result)
    assert not result.records["rejected"]
    return {line: kept for (_, line), (_, kept) in removed(result, "duplicate").items()}


def texts(*lists):
    return [{"text": "".join(words)} for words in lists]


def call(arguments, call_id="a", result="rain"):
    function = {"name": "weather", "arguments": arguments}
    messages = [
        {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]
    question, reply = chat("Oslo?", "Wet")["messages"]
    return {"messages": [question, *messages, reply]}


def test_copies_go_whatever_their_file_id_or_spelling(tmp_path):
    user, reply = chat("Café?", "Yes")["messages"]
    spellings = [
        json.dumps({"id": 2, "messages": [user, reply]}, separators=(" , ", " : ")),
        {"conversations": [{"from": "human", "value": "Café?"}, {"value": "Yes", "from": "gpt"}], "n": 1},
        {
            "messages": [
                user | {"content": [{"type": "text", "text": "Café?"}]},
                reply | {"time": 5, "weight": 1},
            ]
        },
    ]
    write_lines(tmp_path / "data" / "a.jsonl", [chat("Other", "Yes"), chat("Café?", "Yes", id="first")])
    write_lines(tmp_path / "data" / "b.jsonl", spellings)
    write_lines(tmp_path / "c.csv", ["prompt,completion", "Café?,Yes"])

    result = run(tmp_path, sources=[{"path": "data"}, {"path": "c.csv"}], curate=EXACT)

    copies = [("b.jsonl", 1), ("b.jsonl", 2), ("b.jsonl", 3), ("c.csv", 2)]
    assert removed(result, "duplicate") == dict.fromkeys(copies, ("a.jsonl", 2))
    assert read_lines(result.rejects)[0] == {
        "file": str(tmp_path / "data" / "b.jsonl"),
        "line": 1,
        "reason": "duplicate",
        "message": f'It repeats {tmp_path / "data" / "a.jsonl"}, line 2 (id "first").',
        "id": 2,
    }
    assert_accounted_for(result)


def test_any_difference_in_content_keeps_a_record(tmp_path):
    two = chat("Q", "A", "Q", "A")["messages"]
    records = [
        *(
            chat(*each)
            for each in [("Q", "A"), ("q", "A"), ("Q ", "A"), ("Q", "a"), ("QA", "B"), ("Q", "AB")]
        ),
        *[chat("Q", "A", system="S"), {"text": "Q A"}, {"messages": two}],
        {"messages": [two[0], two[1] | {"weight": 0}, *two[2:]]},
        {"messages": [two[0], two[1] | {"reasoning_content": "Hm"}]},
        chat("Q", "Hm A"),
    ]

    assert gone(tmp_path, records, EXACT) == {}


def test_calls_are_compared_by_their_arguments_and_results_and_not_their_ids(tmp_path):
    (tmp_path / "t.jinja").write_text(TOOL_TEMPLATE)
    records = [
        call({"a": 1, "b": 2}),
        call('{"b":2, "a":1}', "b"),
        call({"a": 1, "b": 3}),
        call({"a": 1, "b": 2}, "a", "sun"),
    ]

    assert gone(tmp_path, records, EXACT, chat={"template": "t.jinja"}) == {2: 1}


@pytest.mark.parametrize("curate", [EXACT, NEAR])
def test_a_pair_is_one_record(tmp_path, curate):
    sides = [("A", "B"), ("A", "C"), ("B", "A"), ("A", "B")]
    records = [{"prompt": "Which one of the two", "chosen": a, "rejected": b} for a, b in sides]

    assert gone(tmp_path, records, curate) == {4: 1}


@pytest.mark.parametrize("curate", [EXACT, NEAR])
def test_a_held_out_copy_stays_before_a_training_one(tmp_path, curate):
    copy = chat("What is the longest river?", "The Nile")
    write_lines(tmp_path / "test.jsonl", [copy, copy])
    sources = [{"path": "data"}, {"path": "test.jsonl", "split": "test"}]

    result = run(tmp_path, [copy, chat("Q", "A")], sources=sources, curate=curate)

    assert removed(result, "duplicate") == dict.fromkeys(
        [("chats.jsonl", 1), ("test.jsonl", 2)], ("test.jsonl", 1)
    )
    assert placed(result) == {"train": [("chats.jsonl", 2)], "test": [("test.jsonl", 1)]}


def test_a_held_out_source_keeps_all_its_records_and_one_with_no_weight_takes_none(tmp_path):
    records = [chat(f"Q{n}", "A") for n in range(30)]
    write_lines(tmp_path / "unused.jsonl", records)
    write_lines(tmp_path / "test.jsonl", records[:10])
    sources = [
        {"path": "unused.jsonl", "repeat": 0},
        {"path": "data"},
        {"path": "test.jsonl", "split": "test"},
    ]

    result = run(tmp_path, records, sources=sources, curate=EXACT | {"splits": {"validation": 0.5}})

    assert [result.records["kept"], result.splits["test"]["samples"]] == [30, 10]
    assert list(result.records["filtered"]) == ["duplicate"]


def test_a_copy_of_a_record_that_a_later_stage_rejects_has_the_one_reason(tmp_path):
    lines, reasons = messy_lines(60)
    lines += [json.dumps(chat("Say <|im_end|>", "No"))] * 2

    result = run(tmp_path, lines, curate=EXACT, **SMALL)

    assert_accounted_for(result)
    later = [line for line, reason in reasons.items() if reason in ("too_long", "empty_reply")]
    assert len(later) - 2 == len({*later} & {line for _, line in removed(result, "duplicate")}) > 0
    assert (result.records["rejected"]["too_long"], result.records["warnings"]) == (1, {"typed_control": 1})


@pytest.mark.parametrize("script", plain.ALPHABETS)
def test_planted_copies_go_by_their_exact_similarity_however_the_input_is_cut(tmp_path, script):
    rng = random.Random(0)
    originals = [plain.prose(rng, 120, script) for _ in range(25)]
    copies = [plain.edited(rng, each, rng.randint(0, 5), script) for each in originals for _ in range(2)]
    records = texts(*originals, *copies)

    found = gone(tmp_path / "a", records, NEAR)

    def similarity(line, other):
        return plain.jaccard(records[line - 1]["text"], records[other - 1]["text"])

    close = {line for line in range(26, 76) if similarity(line, line // 2 - 12) >= 0.9}
    assert len(close) > 10 and close <= found.keys()
    assert all(similarity(*pair) >= 0.8 and pair[1] not in found for pair in found.items())
    assert found == gone(tmp_path / "b", records, NEAR, shards={"source_size": 6000, "group_tokens": 1500})


def test_the_threshold_is_the_least_similarity_that_goes(tmp_path):
    words = plain.prose(random.Random(1), 24)
    records = texts(words, words[:20], words[:19])  # 16 and 15 of its 20 shingles

    assert gone(tmp_path, records, NEAR) == {2: 1}
    assert "It is 80% like " in read_lines(run(tmp_path, curate=NEAR).rejects)[0]["message"]
    assert gone(tmp_path, records, NEAR | {"threshold": 0.7}) == {2: 1, 3: 1}


def test_of_very_short_texts_only_true_repeats_go(tmp_path):
    short = ["yes", "no", "yes", "Yes!", "好", "不", "好", "?!", "…", "?!", "🙂", "🙁"]
    sums = [f"What is 4{sign}1 then, I ask" for sign in "*/+-"]

    assert gone(tmp_path, texts(*short, *sums), NEAR) == {3: 1, 7: 5, 10: 8}


def test_a_shared_system_prompt_makes_no_duplicate_and_a_different_long_one_keeps_a_chat(tmp_path):
    rng = random.Random(2)
    shared, other, question = ("".join(plain.prose(rng, count)) for count in (400, 400, 60))
    records = [chat(*("".join(plain.prose(rng, 3)) for _ in "qa"), system=shared) for _ in range(10)]
    records += [chat(question, "Yes", system=each) for each in (shared, other, "Be kind.", "Be brief.")]
    records += [chat(question.upper(), "Yes, sir", system=shared)]

    assert gone(tmp_path, records, NEAR) == {14: 13, 15: 11}


def chain(length):
    """Each text is 0.85 like the next, and 0.72 like the one after."""
    words = plain.prose(random.Random(3), 104 + 8 * length)
    return texts(*(words[8 * n : 8 * n + 104] for n in range(length)))


def test_no_record_goes_for_being_like_one_that_goes(tmp_path):
    records = chain(7)
    records += [records[2]] * 3  # like the second, which goes

    assert gone(tmp_path, records, NEAR, shards={"source_size": 1000}) == {
        2: 1,
        4: 3,
        6: 5,
        8: 3,
        9: 3,
        10: 3,
    }


def test_the_rest_of_too_long_a_chain_stays_but_for_its_exact_copies(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(duplicates, "MOST_ROUNDS", 1)

    assert gone(tmp_path, [*chain(4), chain(4)[3]], NEAR) == {2: 1, 5: 4}
    assert "3 records are in chains" in caplog.text


def test_no_task_gets_a_row_for_each_of_many_copies(tmp_path, monkeypatch):
    sizes, link = [], leaders._link
    monkeypatch.setattr(leaders, "_link", lambda task, rows: sizes.append(len(rows)) or link(task, rows))
    records = texts(plain.prose(random.Random(4), 6)) * 3000

    assert gone(tmp_path, records, NEAR, shards={"source_size": 50_000}) == dict.fromkeys(range(2, 3001), 1)
    assert 0 < max(sizes) <= 3 * 16
    assert not list(tmp_path.glob(".packline/runs/*/.partial*"))


def words(seed, count):
    return "".join(plain.prose(random.Random(seed), count)).strip()


PASSAGE, TEMPLATE, REPLY = words(10, 300) + ".", words(11, 300) + ".", words(12, 80)
QUESTIONS = [
    "Who is the king?",
    "Who is the queen?",
    "Is the harbour older than the castle?",
    "Is the castle older than the harbour?",
    "Was it built in 1841?",
    "Was it built in 1842?",
    "Name the captain's ship.",
    "Name the captain's dog.",
    "Say what the main cause was, in the end, of the great flood",
    "Say what the main cause was, in the end, of the great fire",
    "船长是谁？",
    "船主是谁？",
]


def after_a_tool(passage, question):
    *start, _ = call({}, result=passage)["messages"]
    return {"messages": [*start, chat("Q", "Done")["messages"][1], *chat(question, "B")["messages"]]}


LAYOUTS = {
    "before": lambda passage, question: chat(f"{passage}\n\n{question}", "Yes"),
    "after": lambda passage, question: chat(f"{question} {passage}", "Yes"),
    "in one line": lambda passage, question: chat(f"{passage} Question: {question} {TEMPLATE}", "Yes"),
    "template": lambda passage, question: chat(f"{passage}\nInput: {question}\n{TEMPLATE}\nOutput:", "B"),
    "earlier turn": lambda passage, question: chat(passage, "I see.", question, "Yes"),
    "system": lambda passage, question: chat(question, "Yes, that is so", system=passage),
    "tool": after_a_tool,
    "last exchange": lambda passage, question: chat("Tell a story", passage, question, "No"),
    "echoed": lambda passage, question: chat(f"{passage}\n{question}", f"You ask: {question} {REPLY}"),
    "replies": lambda passage, question: chat(passage, question),
    "pair": lambda passage, question: {"prompt": f"{passage}\n{question}", "chosen": "A", "rejected": "B"},
    "rejected": lambda passage, question: {"prompt": passage, "chosen": REPLY, "rejected": question},
    "text": lambda passage, question: {"text": f"{passage}\nQuestion: {question}\nAnswer: yes"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_different_questions_on_one_passage_stay_and_their_copies_go(tmp_path, layout):
    (tmp_path / "t.jinja").write_text(TOOL_TEMPLATE)
    edited = PASSAGE.replace(PASSAGE[700:725].split()[1], "other")
    copies = [(edited, QUESTIONS[1]), (PASSAGE.upper().replace(" ", "  "), QUESTIONS[5].lower())]
    records = [LAYOUTS[layout](*each) for each in [*((PASSAGE, each) for each in QUESTIONS), *copies]]

    assert gone(tmp_path, records, NEAR, chat={"template": "t.jinja"}) == {13: 2, 14: 6}


def is_copy(one, other):
    contents = [Content(["user", "assistant"] * (len(each) // 2), list(each)) for each in (one, other)]
    return are_copies(outlines(contents), np.array([[0, 1], [1, 0]]), 0.8).tolist()


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("Who built the harbour?", "Who built the habrour?", True),
        ("Who built the harbour?", "Who bult the harbor?", True),
        ("Who built the lighthouse?", "Who built the light house?", True),
        ("Is it a cat?", "Is it a bat?", False),
        ("Who was the employer?", "Who was the employee?", False),
        ("Is it true?", "Is it not true?", False),
        ("Is it 1.5?", "Is it 15?", False),
        ("What is item12?", "What is item13?", False),
        ("Maria met Marta. Who is Maria?", "Maria met Marta. Who is Marta?", False),
    ],
)
def test_a_question_may_differ_by_typos_only(one, other, expected):
    assert is_copy([f"{PASSAGE}\n{one}", "Yes"], [f"{PASSAGE}\n{other}", "Yes"]) == [expected] * 2


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([PASSAGE, REPLY], [PASSAGE, f"Sure! {REPLY} I hope that helps."], True),
        ([PASSAGE, REPLY], [PASSAGE, words(13, 80)], False),
        ([PASSAGE, "Yes"], [PASSAGE, "No"], False),
        ([PASSAGE, "Yes"], [PASSAGE, "Yes", "Why?", "Because"], False),
        (["How do I sort it?", REPLY], ["How can I sort it?", REPLY], True),
        ([PASSAGE, "OK", "Who is he?", REPLY[:150]], [PASSAGE, "OK", "Who is she?", REPLY[:150]], False),
        (["What is 17 * 23?", f"{REPLY} 391"], ["What is 17 * 24?", f"{REPLY} 408"], False),
        ([f"{PASSAGE} Who is Ahab?", REPLY], [f"{PASSAGE} Why do whales sing?", REPLY], False),
        ([f"{PASSAGE} {TEMPLATE} Why?", "B"], [f"{PASSAGE} It rained all day. {TEMPLATE} Why?", "B"], True),
        ([f"{PASSAGE} a fine film {TEMPLATE}", "B"], [f"{PASSAGE} well worth it {TEMPLATE}", "B"], False),
    ],
)
def test_the_same_long_reply_shows_that_the_same_was_asked(one, other, expected):
    assert is_copy(one, other) == [expected] * 2


def test_one_letter_can_make_another_short_reply():
    assert is_copy([PASSAGE, "Sodium nitrate"], [PASSAGE, "Sodium nitrite"]) == [False, False]


def test_among_many_questions_on_few_passages_each_copy_is_found_with_few_comparisons(tmp_path, monkeypatch):
    compared = []
    monkeypatch.setattr(
        near, "similarities", lambda *args: compared.append(len(args[1])) or similarities(*args)
    )
    prompts = [
        f"{TEMPLATE * 2}\n{words(n % 3, 50)}\nWhat does line {n // 3} say about it?" for n in range(150)
    ]
    records = [chat(each, "Nothing") for each in prompts]
    records += [chat(each.replace("about", "abuot"), "Nothing") for each in prompts]

    found = gone(tmp_path / "a", records, NEAR)

    assert all(line == kept + 150 for line, kept in found.items()) and len(found) > 135
    assert sum(compared) < 12 * len(records)
    assert found == gone(tmp_path / "b", records, NEAR, shards={"source_size": 300_000})
