"""Measure how many planted values `curate.redact` removes, or how much time it adds to a run.

    python benchmarks/redaction.py recall [--unusual]
    python benchmarks/redaction.py time CORPUS_FOLDER [CORPUS_FOLDER ...] [--set chat.template=FILE]

A model wrote the spellings and the rules, so recall on real data will be lower. A value counts as found only
if no four of its letters and digits in a row remain. The time is that of the whole `packline run` process on
two cores, from an empty store.
"""

import argparse
import json
import random
import re
import statistics
from collections import Counter
from pathlib import Path

from harness import add_tokenizer, pin_cores, run_packline, tokenizer_folder
from redaction_values import UNUSUAL, USUAL, spell, spellings_in

from packline.curation.redaction import KINDS, redact_examples
from packline.model.example import Example, Message, ToolCall
from packline.model.example_batch import batch_of, examples_of
from packline.model.values.json_values import strings_in

PIECE = 4
SENTENCES = [
    "{}",
    "Here it is: {}.",
    "Noted ({}), thanks!",
    "First line\n{}\nLast line",
    "- {}, as you asked",
]
# Each place is a way to put a text in a message, and a way to get it back.
PLACES = [
    (lambda text: Message("user", text), lambda message: message.content),
    (lambda text: Message("assistant", reasoning=text), lambda message: message.reasoning),
    (lambda text: Message("tool", result=[text]), lambda message: message.result),
    (lambda text: Message("tool", json.dumps({"a": text})), lambda message: json.loads(message.content)),
    (
        lambda text: Message("assistant", None, tool_calls=[ToolCall("f", {"body": json.dumps([text])})]),
        lambda message: json.loads(message.tool_calls[0].arguments["body"]),
    ),
]


def pieces_of(text: str) -> Counter[str]:
    letters = re.sub(r"[\W_]", "", text)
    return Counter(letters[start : start + PIECE] for start in range(len(letters) - PIECE + 1))


def misses(kind: str, spellings: list[str], each: int, draw: random.Random) -> tuple[int, list[str]]:
    """Plant each spelling several times. Returns the number of values, and the text of each miss."""
    planted = []
    for spelling in spellings * each:
        text, values = spell(kind, spelling, draw)
        planted.append((draw.choice(SENTENCES).format(text), values, *draw.choice(PLACES)))
    redacted, _ = redact_examples(batch_of([Example([put(text)]) for text, _, put, _ in planted]), [kind])
    missed = []
    for (text, values, _, get), example in zip(planted, examples_of(redacted), strict=True):
        left, around = "".join(strings_in(get(example.messages[0]))), text
        for value in values:
            around = around.replace(value, "")
        remains = pieces_of(re.sub(r"<[A-Z]+_\d+>", "", left)) - pieces_of(around)
        missed += [left for value in values if pieces_of(value) & remains]
    return sum(len(values) for _, values, _, _ in planted), missed


def print_recall(options: argparse.Namespace) -> None:
    for kind, lines in (UNUSUAL if options.unusual else USUAL).items():
        spellings = spellings_in(lines)
        count, missed = misses(kind, spellings, options.each, random.Random(options.seed))
        print(f"{kind:7} {1 - len(missed) / count:7.2%} of {count:,} values in {len(spellings)} spellings")
        for text in missed[: options.show]:
            print(f"    missed: {text!r}")


def print_times(options: argparse.Namespace) -> None:
    tokenizer, sides = tokenizer_folder(options.tokenizer), [[], [f"curate.redact={json.dumps(KINDS)}"]]
    pin_cores()
    for corpus in options.corpora:
        rounds = [
            [run_packline(corpus.resolve(), tokenizer, options.set + side).seconds for side in sides]
            for _ in range(options.runs)
        ]
        without, redacted = map(statistics.median, zip(*rounds, strict=True))
        added = redacted / without - 1
        print(f"{corpus.name:9} median {without:.2f} s, with redaction {redacted:.2f} s: adds {added:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    recall = commands.add_parser("recall")
    recall.add_argument("--unusual", action="store_true", help="plant the rarer spellings")
    recall.add_argument("--each", type=int, default=50, help="how often each spelling is planted")
    recall.add_argument("--seed", type=int, default=0)
    recall.add_argument("--show", type=int, default=0, help="how many misses of each kind to print")
    recall.set_defaults(command=print_recall)
    times = commands.add_parser("time")
    times.add_argument("corpora", type=Path, nargs="+")
    add_tokenizer(times)
    times.add_argument("--set", action="append", default=[], help="a recipe setting for both sides")
    times.add_argument("--runs", type=int, default=5)
    times.set_defaults(command=print_times)
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
