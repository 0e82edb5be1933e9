import json
import random

from msgspec.structs import replace

from packline.curation.filters.repetition import Repetition, loop_in
from packline.model.example import Example
from tests.curation.filters.judging import asked, dropped_replies, objections, pair


def counting(line, count=40):
    return "".join(line.format(n, 7 * n) for n in range(1, count + 1))


LOOPS = {
    "Sure:" + "I am sorry. " * 12: "12 characters 12 times",
    "a" * 200: "1 character 200 times",
    "!" * 300: "1 character 300 times",
    "好的，" + "我不知道。" * 10: "5 characters 10 times",
    "So $x = 2$. But wait, $x = 3$.\n" * 20: "31 characters 20 times",
    "\n" * 3000: "1 character 3,000 times",
    "```python\n" + "print('hello');" * 200: "15 characters 200 times",
    counting("{}. Check the value again.\n", 12): "26 characters 12 times, with a counter",
    counting("第{}步：再检查一下结果。\n"): "13 characters 40 times, with a counter",
    counting("Attempt {} failed, so I will try once more. "): "43 characters 40 times, with a counter",
}
ORDINARY = [
    "-" * 200,
    "| a | b |\n|" + "---|" * 40 + "\n" + "| yes | no |\n" * 30,
    json.dumps([{"a": None, "b": "one of the same"}] * 30),
    json.dumps([[0] * 20] * 20),
    "1/3 = 0." + "3" * 200,
    "x + " * 30 + "x",
    "cells = [" + "None, " * 30 + "]",
    "```\n" + "step forward\n" * 12 + "```",
    counting("7 x {} = {}\n"),
    counting("Chapter {}\n"),
    counting("On day {} she has read {} pages.\n"),
    counting("assertEqual(is_a_valid_number({}), True)\n"),
    "".join(f"The {bird} is gone,\n" + "And the river runs on.\n" * 3 for bird in ("lark", "wren", "owl")),
]


def test_a_loop_is_measured():
    found = objections(Repetition(), list(map(asked, LOOPS)))

    assert found == {n: f"Message 2 repeats {fact}." for n, fact in enumerate(LOOPS.values())}


def test_tables_code_sums_and_refrains_stay():
    assert dropped_replies(Repetition(), ORDINARY) == []


def test_users_and_rejected_replies_may_loop():
    loop = "Again and again. " * 9
    examples = [asked("No.", loop), pair("No.", loop), asked("No.", reasoning=loop), Example.of_text(loop)]

    assert objections(Repetition(), examples) == {
        2: "The reasoning of message 2 repeats 17 characters 9 times.",
        3: "The text repeats 17 characters 9 times.",
    }


def test_a_loop_is_found_at_its_threshold_wherever_it_starts():
    rng = random.Random(0)

    def letters(count):
        return "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=count))

    texts, loops = [], []
    for _ in range(200):
        period = rng.choice([rng.randint(2, 60), rng.randint(60, 900)])
        needed = min(max(repeats * period, size) for repeats, size in ((8, 100), (5, 200), (3, 1200)))
        run, before, after = (letters(period) * 100)[:needed], letters(rng.randrange(99)), letters(9)
        loops.append(f"{before}X{run}Y{after}")
        texts += [loops[-1], f"{before}X{run[:-1]}Y{after}"]
    texts += ["a" * 99, "a" * 100]

    assert dropped_replies(Repetition(), texts) == list(filter(loop_in, texts)) == [*loops, "a" * 100]


def test_so_may_a_reply_that_is_labelled_as_bad_or_switched_off():
    looping = asked("Again and again. " * 9)
    switched_off = [
        looping.messages[0],
        replace(looping.messages[1], switched_off=True),
        *asked("No.").messages,
    ]
    examples = [replace(looping, label=0.0), replace(looping, label=1.0), Example(switched_off)]

    assert list(objections(Repetition(), examples)) == [1]
