from packline.chat.templates.reasoning import tagged
from packline.curation.filters.messages import Messages
from packline.curation.filters.reasoning import BrokenReasoning
from packline.model.example_batch import batch_of
from tests.curation.filters.judging import asked, dropped_replies, objections, pair

THOUGHTS = [
    "<think>Add them.</think>5",
    "\n<think>\n\n</think>\n\n5",
    "[THINK]Add them.[/THINK]5",
    "<seed:think>Add them.</seed:think>5",
    "Add them.\n</think>\n\n5",
    "add them</think>\n5",
    "</think>5",
]
FAULTS = {
    "<think>Add them": "opens a thought and never closes it",
    "<think>Add <think>them</think></think>5": "opens a thought inside another",
    "<think>Add them.[/THINK]5": "closes a thought with another kind of tag",
    "5 <think>Add them.</think>": "opens a thought after its answer has begun",
    "It is </think> 5": "closes a thought that it never opened",
    "</think>Add them.<think>5": "opens a thought after closing one",
    "<think>Add them.</think>5</think>": "closes a thought twice",
    "<think>It ends at `</think>`, so": "opens a thought and never closes it",
}


def test_each_fault_is_named():
    found = objections(BrokenReasoning(), list(map(asked, FAULTS)))

    assert found == {n: f"Message 2 {fault}." for n, fault in enumerate(FAULTS.values())}


def test_sound_thoughts_and_quoted_tags_stay():
    quoting = [
        "Start with `<think>` and go on.",
        "Like this:\n```\n<think><think>\n```",
        "<think>Say `<think>`.</think>Use `text.split('</think>')`.",
        "<think>A stray ``` here.</think>\n```\ncode\n```",
    ]

    assert dropped_replies(BrokenReasoning(), THOUGHTS + quoting) == []


def test_only_chosen_replies_and_their_reasoning_are_judged():
    examples = [
        asked("5", question="What is <think>?"),
        pair("5", "<think>Add"),
        pair("<think>Add", "5"),
        asked("5", reasoning="Add them.</think>"),
        asked("More.\n</think>5", reasoning="Add them."),
        asked("", parts=["<thi", "nk>"]),
    ]

    assert sorted(objections(BrokenReasoning(), examples)) == [2, 3, 4, 5]


def test_filters_and_templates_agree_on_where_an_answer_starts():
    replies = [*THOUGHTS, "5", "It is </think> 5", "<think>Add them"]

    answers = Messages(batch_of(list(map(asked, replies)))).answers.to_pylist()[1::2]

    assert answers == [found.answer if (found := tagged(reply)) else reply for reply in replies]
