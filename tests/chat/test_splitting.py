"""`chat.split_turns`: each reply is trained once, with its reasoning, after its real prompt."""

import random
import re

import numpy as np
import pytest

from packline.chat.templates.jinja import JinjaRenderer
from tests.chat.pictures import encoder_for, pictures
from tests.chat.small_templates import TEMPLATES
from tests.support import encode

SINCE_QUESTION, LAST_ONLY = "reasons_since_the_question", "reasons_in_the_last_reply"


def question(number):
    return {"role": "user", "content": f"Q{number}"}


def answer(number, thinks=True, **other):
    thought = {"reasoning_content": f"R{number}"} if thinks else {}
    return {"role": "assistant", "content": f"A{number}", **thought, **other}


def step(number, thinks=True):
    calls = [{"function": {"name": "f", "arguments": {"x": f"A{number}"}}}]
    return [answer(number, thinks, content="", tool_calls=calls), {"role": "tool", "content": f"T{number}"}]


def shown(messages, template=SINCE_QUESTION, **settings):
    """The samples, with only the words and the mask."""
    found = pictures({"messages": messages}, template, **settings)
    return [" ".join(re.findall(r"[«»]|[QART]\d+", each)) or each for each in found]


THREE = [question(1), answer(1), question(2), answer(2), question(3), answer(3)]


def test_each_reasoned_reply_gets_a_sample_if_the_template_forgets_earlier_reasoning():
    assert shown(THREE) == ["Q1 « R1 A1 »", "Q1 A1 Q2 « R2 A2 »", "Q1 A1 Q2 A2 Q3 « R3 A3 »"]
    assert not encode(encoder_for(SINCE_QUESTION), [{"messages": THREE}]).warnings


@pytest.mark.parametrize("split_turns", ["auto", "always", "never"])
def test_a_chat_that_loses_nothing_is_one_sample(split_turns):
    found = shown(THREE, "keeps_all_reasoning", split_turns=split_turns)

    assert found == ["Q1 « R1 A1 » Q2 « R2 A2 » Q3 « R3 A3 »"]


def test_replies_share_a_sample_as_long_as_each_follows_its_real_prompt():
    chat = [question(1), answer(1, False), question(2), *step(2), *step(3), answer(4), question(5), answer(5)]

    assert shown(chat) == [
        "Q1 « A1 » Q2 « R2 A2 » T2 « R3 A3 » T3 « R4 A4 »",
        "Q1 A1 Q2 A2 T2 A3 T3 A4 Q5 « R5 A5 »",
    ]


def test_with_never_a_reply_that_lost_its_reasoning_is_context_and_the_record_is_counted():
    chat = [question(0), answer(0, False), *THREE]

    assert shown(chat, split_turns="never") == ["Q0 « A0 » Q1 A1 Q2 A2 Q3 « R3 A3 »"]
    encoded = encode(encoder_for(SINCE_QUESTION, split_turns="never"), [{"messages": chat}])
    assert list(encoded.warnings[0]) == ["reasoning_dropped"]


def test_always_also_splits_where_only_a_prompt_differs():
    chat, template = [question(1), answer(1), question(2), answer(2)], "ends_last_turn_differently"
    moves_a_note = TEMPLATES["plain"].replace(
        "{{ m.content }}", "{{ 'T0 ' if m.role == 'user' and loop.revindex < 3 }}{{ m.content }}"
    )

    assert shown(chat, template, split_turns="always") == ["Q1 « A1 » Q2 « A2 »"]
    assert shown(chat, moves_a_note) == ["Q1 « A1 » T0 Q2 « A2 »"]
    assert shown(chat, moves_a_note, split_turns="always") == ["T0 Q1 « A1 »", "Q1 A1 T0 Q2 « A2 »"]


def test_a_reply_that_is_not_trained_causes_no_split():
    chat = [question(1), answer(1, weight=0), question(2), answer(2)]

    assert shown(chat) == shown(THREE[:4], train_on="last") == ["Q1 A1 Q2 « R2 A2 »"]


def test_training_everything_trains_each_message_once():
    assert shown(THREE[:4], train_on="all") == ["« Q1 R1 A1 »", "Q1 A1 « Q2 R2 A2 »"]


def test_a_part_that_is_switched_off_stays_context_in_a_split_chat():
    parts = [{"type": "text", "text": "A1 ", "train": False}, {"type": "text", "text": "\nA7"}]

    found = shown([question(1), answer(1, content=parts), question(2), answer(2)])

    assert found == ["Q1 « R1 » A1 « A7 »", "Q1 A1 A7 Q2 « R2 A2 »"]


def test_a_reply_with_only_reasoning_joins_the_next_since_it_cannot_end_a_sample():
    assert shown([question(1), answer(1, content=""), answer(2)], LAST_ONLY) == ["Q1 « R1 R2 A2 »"]


def test_tags_that_the_template_forgets_split_the_chat_too():
    chat = [each | {"content": f"<think>R{n}</think>A{n}"} for n in (1, 2) for each in [answer(n, False)]]

    first, second = pictures({"messages": [question(1), chat[0], question(2), chat[1]]}, "forgets_reasoning")

    assert first.endswith("assistant\n<think>«R1</think>A1<|im_end|>»\n")  # the prompt supplies <think>
    assert "assistant\nA1<|im_end|>" in second
    assert second.endswith("assistant\n<think>«R2</think>A2<|im_end|>»\n")


def random_trace(rng, most_steps):
    messages, numbers = [], iter(range(1, 1000))
    for _ in range(rng.randint(1, 4)):
        messages.append(question(next(numbers)))
        for _ in range(rng.choice([0, 0, rng.randint(1, most_steps)])):
            messages += step(next(numbers), rng.random() < 0.7)
        messages.append(answer(next(numbers), rng.random() < 0.7))
    return messages


@pytest.mark.parametrize("split_turns", ["auto", "always"])
@pytest.mark.parametrize("template", [SINCE_QUESTION, LAST_ONLY, "keeps_all_reasoning"])
def test_each_reply_of_a_random_trace_is_trained_once_after_its_prompt(template, split_turns):
    rng, encoder = random.Random(template), encoder_for(template, split_turns=split_turns)
    renderer: JinjaRenderer = encoder.templates[0]._renderer
    for _ in range(12):
        messages = random_trace(rng, 14)
        replies = [n for n, each in enumerate(messages) if each["role"] == "assistant"]

        samples = pictures({"messages": messages}, template, split_turns=split_turns)

        runs = [
            (re.sub("[«»]", "", s[: m.start()]), m[1]) for s in samples for m in re.finditer("«(.*?)»", s)
        ]
        for index, (before, own) in zip(replies, runs, strict=True):
            assert before == renderer.text(messages[:index], None, prompt=True)
            assert before + own == renderer.text(messages[: index + 1], None)


@pytest.mark.parametrize("split_turns", ["auto", "always", "never"])
def test_the_fast_path_gives_the_same_samples(split_turns):
    rng, contents = (
        random.Random(1),
        ["A", " A", "<think>R</think>A", "<think>\nR\n</think>\n\nA", "R\n</think>A"],
    )
    chats = [
        {"messages": [each for n in range(rng.randint(1, 3)) for each in (question(n), reply())]}
        for _ in range(60)
        for reply in [lambda: answer(1, False, content=rng.choice(contents))]
    ]
    for template in (SINCE_QUESTION, "forgets_reasoning", "ends_last_turn_differently"):
        encoder = encoder_for(template, split_turns=split_turns)

        fast, plain = encode(encoder, chats), encode(encoder, chats, fill=False)

        assert [part.tolist() for part in fast[:3]] == [part.tolist() for part in plain[:3]]
        assert (fast.chats.tolist(), fast.warnings) == (plain.chats.tolist(), plain.warnings)


def renderings(monkeypatch, messages, template, **options):
    """Encode a chat. Returns the result, and how many messages the template was given in all."""
    encoder, counts, text = encoder_for(template), [], JinjaRenderer.text
    encode(encoder, [{"messages": [question(1), *step(1), answer(2)]}])  # the probes are not counted
    monkeypatch.setattr(
        JinjaRenderer,
        "text",
        lambda self, given, *a, **k: counts.append(len(given)) or text(self, given, *a, **k),
    )
    return encode(encoder, [{"messages": messages}], **options), sum(counts)


def test_a_long_trace_is_rendered_a_few_times_and_not_once_for_each_reply(monkeypatch):
    trace = [question(0), *(each for n in range(1, 400) for each in step(n)), answer(400)]

    encoded, rendered = renderings(monkeypatch, trace, SINCE_QUESTION)

    assert np.count_nonzero(encoded.trained[1:] > encoded.trained[:-1]) == 400
    assert rendered < 3 * len(trace)


def test_replies_that_are_sure_not_to_fit_get_no_sample(monkeypatch):
    chat = [each for n in range(400) for each in (question(n), answer(n))]

    encoded, rendered = renderings(monkeypatch, chat, SINCE_QUESTION, row_length=500)

    fitting = int(np.count_nonzero(encoded.lengths <= 500))
    whole = encode(encoder_for(SINCE_QUESTION), [{"messages": chat[: 2 * fitting + 2]}])
    assert encoded.lengths[: fitting + 1].tolist() == whole.lengths.tolist()
    assert whole.lengths[-1] > 500
    assert encoded.used_length
    assert rendered < 10 * len(chat)
