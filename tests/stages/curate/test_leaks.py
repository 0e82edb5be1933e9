import gzip
import json
import random
import re

import pytest

from packline import PacklineError, RecipeError
from packline.curation.content import Content
from packline.curation.leaks import CLEAN, LeakIndex
from packline.curation.quotes import EvaluationItem
from packline.recipe.curate import Evaluation
from packline.runs.setup import evaluation_items as evaluations
from tests.curation import plain
from tests.stages.curate.runs import assert_accounted_for, placed, removed
from tests.support import built, chat, read_lines, run, write_lines

BAKER = (
    "A baker's oven holds 1,200 rolls, and she fills it three times a day. How many rolls is that in a week?"
)
TWIN = "A baker's oven holds 1,200 rolls, and she fills it three times a day. What does she pay for flour?"
CHINESE = "小明有十二个苹果，他把其中的三分之一分给了同学，请问他现在还剩下多少个苹果？"
THAI = "แม่ค้าขายส้มได้วันละสามสิบกิโลกรัม ถ้าขายทุกวันตลอดหนึ่งสัปดาห์จะขายส้มได้ทั้งหมดกี่กิโลกรัม"
QUESTIONS = [TWIN, BAKER, CHINESE, THAI, "Who painted the Night Watch?", "Why?"]


def against(tmp_path, records, items=None, curate=None, **keys):
    if items is not None:
        write_lines(tmp_path / "eval.jsonl", items)
    curate = {"decontaminate": [{"path": "eval.jsonl"} | keys]} | (curate or {})
    return run(tmp_path, records, curate=curate, pack={"length": 2048})


def lines(result):
    return {line: item for (_, line), (_, item) in removed(result, "contaminated").items()}


def test_an_item_is_found_in_any_form_and_place_and_is_named(tmp_path):
    leaks = [
        (chat(BAKER, "A"), 2),
        (chat(re.sub(" ", "\n\u00a0", BAKER.swapcase()), "A"), 2),
        (chat("Q", "So: " + re.sub(r"\W", "", BAKER[30:])), 2),
        (chat("Q", "A", system=BAKER.replace("'", "’").replace(",", " ")), 2),
        ({"text": "题目" + " ".join(CHINESE[5:].replace("，", ","))}, 3),
        ({"text": THAI.replace(" ", "")[10:]}, 4),
        (chat("Tell me: who PAINTED the night-watch, then?", "A"), 5),
        (chat("why", "A"), 6),
    ]
    clean = [
        chat("How many rolls is that in a week?", "Why?"),
        chat("Why not?", "A"),
        chat(CHINESE[:12], THAI[:30]),
    ]
    items = [{"id": f"q{n}", "question": each, "answer": "A"} for n, each in enumerate(QUESTIONS)]

    result = against(tmp_path, [record for record, _ in leaks] + clean, items, match=["question"])

    assert lines(result) == {line: item for line, (_, item) in enumerate(leaks, 1)}
    said = f"""It shares text with 'question' in {tmp_path / "eval.jsonl"}, line 2 (id "q1")."""
    assert read_lines(result.rejects)[0]["message"] == said
    assert_accounted_for(result)


def test_an_item_is_found_in_tools_calls_and_results(tmp_path):
    code = BAKER.replace(" ", "\n\t")
    question, reply = chat("Q", "A")["messages"]
    tool = {"name": "run", "description": "Runs"}
    records = [
        chat("Q", "A", tools=[tool | {"description": code}]),
        {"messages": [question, reply | {"tool_calls": [{"name": "run", "arguments": {"code": [code]}}]}]},
        {"messages": [question, {"role": "tool", "content": {"output": code}}, reply]},
        chat("Q", "A"),
    ]

    assert lines(against(tmp_path, records, [{"question": ""}, {"question": BAKER}])) == {1: 2, 2: 2, 3: 2}


def test_letters_sets_how_long_a_match_must_be(tmp_path):
    records = [chat("Q", "A"), chat("How many rolls is that in a week?", "A")]

    assert lines(against(tmp_path, records, [{"question": BAKER}], letters=25)) == {2: 1}
    assert lines(against(tmp_path, records, letters=26)) == {}


@pytest.mark.parametrize(
    ("item", "keys"),
    [
        ({"Prompt": BAKER, "note": CHINESE}, {}),
        (chat(BAKER, "42", system=CHINESE), {}),
        (chat(BAKER, CHINESE), {"match": "messages"}),
        ({"messages": json.dumps(chat(BAKER, "42", system=CHINESE)["messages"], ensure_ascii=False)}, {}),
        ({"instruction": "Solve.", "input": BAKER, "output": "42"}, {}),
        ({"turns": ["Why?", BAKER]}, {}),
        ({"a": {"b": [{"text": BAKER}]}, "question": CHINESE}, {"match": "a.b"}),
        ({"a": BAKER, "b": 42}, {"match": ["b", "a"]}),
    ],
)
def test_match_names_the_columns_or_else_it_is_the_prompt(tmp_path, item, keys):
    assert lines(against(tmp_path, [chat(CHINESE, "42"), chat(BAKER, "A")], [item], **keys)) == {2: 1}


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(json.dumps({"question": BAKER}).encode()),
        json.dumps([{"question": BAKER}], indent=2).encode("utf-16"),
        f'question,answer\r\n"{BAKER}",3\r\n'.encode("utf-8-sig"),
    ],
    ids=["gzip", "array", "csv"],
)
def test_how_the_file_was_saved_changes_nothing(tmp_path, saved):
    first = against(tmp_path, [chat("Q", "A"), chat(BAKER, "A")], [{"question": BAKER}], match=["question"])
    (tmp_path / "eval.data").write_bytes(saved)

    again = against(tmp_path, None, path="eval.data", match=["question"])

    assert (built(again), again.fingerprint) == ({}, first.fingerprint)
    assert removed(again, "contaminated")["chats.jsonl", 2][0] == "eval.data"


def test_an_edited_file_is_noticed_and_tokenizes_nothing(tmp_path):
    against(tmp_path, [chat(CHINESE, "A"), chat(BAKER, "A")], [{"question": BAKER}])

    again = against(tmp_path, None, [{"question": CHINESE}])

    assert (lines(again), list(built(again))) == ({1: 1}, ["curate", "pack", "write", "verify"])
    assert again.stages["pack"]["why"] == "curate.decontaminate or its files changed"


def test_a_leak_is_never_the_copy_that_stays(tmp_path):
    story = " ".join(f"word{n}" for n in range(200))
    records = [chat(story, BAKER), chat(story, BAKER), chat(story, "A")]

    result = against(tmp_path, records, [{"question": BAKER}], {"dedup": "near"})

    assert result.records["filtered"] == {"contaminated": 2}


def test_an_evaluation_file_can_be_a_held_out_source_too(tmp_path):
    write_lines(tmp_path / "eval.jsonl", [chat(BAKER, "A")])
    write_lines(tmp_path / "dev.jsonl", [chat(BAKER, "B"), chat("Q", "B")])
    sources = [
        {"path": "data"},
        {"path": "eval.jsonl", "split": "test"},
        {"path": "dev.jsonl", "split": "dev"},
    ]

    result = run(
        tmp_path,
        [chat(BAKER, "C"), chat("Q", "C")],
        sources=sources,
        curate={"decontaminate": [{"path": "eval.jsonl"}]},
    )

    assert placed(result) == {
        "train": [("chats.jsonl", 2)],
        "dev": [("dev.jsonl", 2)],
        "test": [("eval.jsonl", 1)],
    }


@pytest.mark.parametrize(
    ("items", "keys", "said"),
    [
        ([{"question": "Q"}, '{"question'], {}, "eval.jsonl, line 2: The line is not valid JSON"),
        ([{"question": "Q"}, {"q": "Q"}], {}, "eval.jsonl, line 2: expected text under a usual key"),
        (
            [{"question": "Q"}],
            {"match": ["questoin"]},
            "line 1: expected text under 'questoin', but the record has the keys 'question'",
        ),
        ([{"question": "Q"}], {"match": ["question", "anser"]}, "no record has text under 'anser'"),
        ([], {}, "eval.jsonl holds no text"),
        (None, {}, "eval.jsonl does not exist"),
        ([{"question": "Q" * 60}] * 2, {}, "eval.jsonl, line 2: the items so far have over 100 characters"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(tmp_path, monkeypatch, items, keys, said):
    monkeypatch.setattr(evaluations, "MAX_CHARACTERS", 100)

    with pytest.raises(RecipeError, match=rf"curate\.decontaminate\[0\].*{re.escape(said)}"):
        against(tmp_path, [chat("Q", "A")], items, **keys)

    assert not (tmp_path / "out").exists()


def test_a_folder_of_several_splits_is_refused_since_only_train_would_be_read(tmp_path):
    write_lines(tmp_path / "saved" / "dataset_dict.json", [{"splits": ["train", "test"]}])

    with pytest.raises(RecipeError, match="Give the folder of one"):
        against(tmp_path, [chat("Q", "A")], path="saved")


def test_removing_every_record_fails_and_names_the_setting(tmp_path):
    with pytest.raises(PacklineError, match=r"All 1 records were filtered(.|\n)*Check curate\.decontaminate"):
        against(tmp_path, [chat(BAKER, "A")], [{"question": BAKER}])


SOLUTION = (
    "The oven bakes 1,200 * 3 = 3,600 rolls a day.\nSo in seven days it bakes 3,600 * 7 = 25,200 rolls."
)


@pytest.mark.parametrize(
    ("item", "columns"),
    [
        ({"question": BAKER, "answer": SOLUTION}, ["question", "answer"]),
        ({"prompt": BAKER, "canonical_solution": SOLUTION, "test": THAI}, ["prompt", "canonical_solution"]),
        ({"problem": BAKER, "Solution": SOLUTION, "answer": "42"}, ["problem", "Solution"]),
        ({"text": BAKER, "code": SOLUTION}, ["text", "code"]),
        ({"turns": [BAKER], "reference": [SOLUTION, "42"]}, ["turns", "reference"]),
        (chat(BAKER, SOLUTION, system=THAI), ["messages", "the replies in messages"]),
    ],
)
def test_a_long_solution_is_looked_for_too_and_the_run_names_the_columns(tmp_path, caplog, item, columns):
    caplog.set_level("INFO", "packline")
    records = [chat("How many?", f"Well. {SOLUTION.upper()}"), chat("42", "42"), chat(THAI, "A")]

    result = against(tmp_path, records, [item])

    assert lines(result) == {1: 1}
    assert f"from eval.jsonl, looking for {columns[0]} (1), {columns[1]} (1)" in caplog.text


def test_match_leaves_the_solution_out(tmp_path):
    items = [{"question": BAKER, "answer": SOLUTION}]

    assert lines(against(tmp_path, [chat("Q", SOLUTION), chat(BAKER, "A")], items, match="question")) == {
        2: 1
    }


def found(tmp_path, items, *records):
    """Whether each record quotes one of the items. A record is a prompt, or the turns of a chat."""
    write_lines(tmp_path / "eval.jsonl", items)
    index = evaluations.index_of(evaluations.find_items([Evaluation(path="eval.jsonl")], str(tmp_path))[1])
    chats = [[each, "Hm"] if type(each) is str else each for each in records]
    contents = [Content(["user", "assistant"] * (len(each) // 2), each) for each in chats]
    return (index.matches(contents) != CLEAN).tolist()


IMPORTS = "import numpy as np\nimport pandas as pd\nimport seaborn as sns\nfrom collections import Counter\n"
REFUSAL = "I'm sorry, but as an AI language model I cannot help with such activities. Please ask a lawyer."


@pytest.mark.parametrize(
    "boilerplate",
    [
        IMPORTS,
        "#include <iostream>\n#include <vector>\n#include <algorithm>\nusing namespace std;\nint main() {\n",
        "Let's think step by step. First, we need to understand what the problem is asking us to find. ",
        REFUSAL,
    ],
)
def test_boilerplate_in_a_solution_removes_nothing(tmp_path, boilerplate):
    items = [{"question": BAKER, "answer": boilerplate + SOLUTION}, {"question": THAI, "answer": boilerplate}]
    replies = [boilerplate, boilerplate + "Tides follow the moon.", SOLUTION]

    assert found(tmp_path, items, *(["Q", each] for each in replies)) == [False, False, True]
    assert found(tmp_path, items[:1], *(["Q", each] for each in replies)) == [False, False, True]


STEMS = [
    "Which of the following is true?",
    "Which of the following statements best describes the main idea of the passage?",
    "Which of the following is a noble gas?",
    "¿Cuál de las siguientes afirmaciones es correcta?",
    "Какое из следующих утверждений является верным?",
    "下列说法中正确的是哪一项？",
    "次のうち、正しいものはどれですか。",
    "Mikä seuraavista väittämistä pitää paikkansa?",
]
CHOICES = ["Neon glows red", "Iron floats", "Gold rusts"]


@pytest.mark.parametrize("stem", STEMS)
@pytest.mark.parametrize(
    "columns",
    [
        {"choices": CHOICES},
        {"choices": {"text": CHOICES, "label": list("ABC")}},
        dict(zip("ABC", CHOICES, strict=True)),
    ],
)
def test_a_stock_question_takes_its_choices_to_match(tmp_path, stem, columns):
    innocent = f"{stem}\nA. Whales are fish\nB. Bats are birds"
    leak = f"Quiz! {stem} (1) gold rusts (2) neon glows red (3) iron floats"

    assert found(tmp_path, [{"question": stem, "answer": 0} | columns], innocent, leak) == [False, True]


def test_a_telling_question_matches_without_its_choices(tmp_path):
    item = {"question": "Who painted the Night Watch?", "choices": ["Rembrandt", "Vermeer"]}
    listed = "1. Why is the sky blue?\n2. Who painted the Night Watch?"

    assert found(tmp_path, [item], "Say, who painted the Night Watch?", listed) == [True, True]


@pytest.mark.parametrize(
    "item", [{"question": "?!"}, {"question": 7, "choices": ["?", None], "answer": [{}]}]
)
def test_an_item_with_hardly_a_letter_matches_nothing_else(tmp_path, item):
    assert found(tmp_path, [item], "?", "17", BAKER) == [False] * 3


def test_a_stock_question_alone_matches_only_a_chat_that_asks_nothing_else(tmp_path):
    stem = STEMS[0]
    records = [stem, f"{stem} Whales are fish, or bats are birds.", ["Whales sing.", "Yes", stem, "Hm"]]

    assert found(tmp_path, [{"question": stem}], *records) == [True, False, False]


def test_the_greetings_and_follow_ups_of_a_chat_remove_nothing(tmp_path):
    turns = ["Hello!", BAKER, "Can you explain that in more detail, and give me another example?", "Why?"]
    records = [["Whales sing.", "Yes", each, "Hm"] for each in turns]

    assert found(tmp_path, [{"turns": turns}], *records) == [False, True, False, False]


@pytest.mark.parametrize("among", [1, 5, 30])
@pytest.mark.parametrize(
    "phrase",
    [
        "Which of the following statements best describes the relationship between ",
        "You are a cardiologist who sits a board examination. Mind the dosages.\n",
        "Welche der folgenden Aussagen beschreibt am besten die Beziehung zwischen ",
        "以下是关于中国历史的单项选择题，请直接给出正确答案的选项。",
        "Lue seuraava tehtävä huolellisesti ja perustele vastauksesi vaihe vaiheelta. ",
    ],
)
def test_a_phrase_in_one_item_or_many_or_all_removes_nothing(tmp_path, phrase, among):
    rng = random.Random(0)
    questions = [BAKER, *("".join(plain.prose(rng, 20)) for _ in range(29))]
    items = [{"question": phrase * (n < among) + each} for n, each in enumerate(questions)]
    leaks = [phrase + BAKER, BAKER, f"I read that {BAKER[:75]} and so on"]

    assert found(tmp_path, items, phrase + "tides and the moon?", *leaks) == [False, True, True, True]


def test_a_short_question_is_found_without_the_instruction_of_all_items(tmp_path):
    rules = "".join(plain.prose(random.Random(1), 80))
    questions = ["Who painted the Night Watch?", "What is the capital of Peru?", BAKER]
    items = [{"question": f"{rules}\nQuestion: {each}\nAnswer:"} for each in questions]

    assert found(tmp_path, items, f"{rules}\nQuestion: Why do whales sing?", *questions) == [
        False,
        *[True] * 3,
    ]


def test_items_that_are_all_template_match_whole(tmp_path):
    ask = "Take the {} marbles out of the wooden drawer and roll them towards the {} gate".format
    colours = ["red", "green", "blue", "black"]
    items = [{"question": ask(a, b)} for a in colours for b in colours]

    assert found(tmp_path, items, f"Now: {ask('blue', 'red')}!", ask("pink", "grey")) == [True, False]


def test_a_passage_that_a_few_items_share_is_no_stock_phrase(tmp_path):
    rng = random.Random(2)
    passages = ["".join(plain.prose(rng, 60)) for _ in range(10)]
    items = [{"question": f"{each}\nWhat does line {n} say?"} for each in passages for n in range(4)]

    assert found(tmp_path, items, f"Sum this up: {passages[3]}") == [True]


def test_long_quotes_are_found_and_nothing_that_a_search_for_substrings_would_not_find():
    rng = random.Random(3)
    texts = [
        "".join(plain.prose(rng, rng.choice([3, 8, 40]), rng.choice([*plain.ALPHABETS]))) for _ in range(40)
    ]
    items = [EvaluationItem(text, rng.choice([25, 50]), record=n) for n, text in enumerate(texts)]
    index, outcomes = LeakIndex(items), set()
    for _ in range(300):
        number, start, around = rng.randrange(40), rng.choice([0, 0, 5, 30]), rng.choice([0, 3])
        part = texts[number][start : start + rng.choice([20, 70, 500])]
        record = plain.odd_text(rng, around) + part + plain.odd_text(rng, around)
        letters, whole, size = plain.letters(record), plain.letters(texts[number]), items[number].letters

        (match,) = index.matches([Content([""], [record])])

        outcomes.add(match == CLEAN)
        if (
            letters == whole
            or (len(whole) >= 20 and whole in letters)
            or len(plain.letters(part)) >= 2 * size
        ):
            assert match == number
        elif not any(whole[n : n + size] in letters for n in range(max(1, len(whole) - size + 1))):
            assert match == CLEAN
    assert outcomes == {True, False}


def test_a_match_may_span_turns_but_not_records():
    item = "".join(plain.prose(random.Random(4), 13))
    halves = [item[:30], item[30:]]
    records = [*(Content([""], [half]) for half in halves), Content(["system", "user"], halves)]

    assert LeakIndex([EvaluationItem(item)]).matches(records).tolist() == [CLEAN, CLEAN, 0]


def test_a_topic_or_an_idiom_of_code_in_a_prompt_removes_nothing(tmp_path):
    idiom = "    for (int i = 2; i <= sqrt(number); i++) {\n        if (number % i == 0) return false;\n"
    idiom += "    }\n    return true;\n"
    program = "".join(f"    int {word}= harbour.count({n});\n" for n, word in enumerate(BAKER.split()))
    items = [{"question": "Artificial intelligence"}, {"question": f"Why is this slow?\n{program}{idiom}"}]
    records = [
        "Reverse 'artificial intelligence'",
        ["Test for primes", idiom],
        "Artificial intelligence",
        program,
    ]

    assert found(tmp_path, items, *records) == [False, False, True, True]
