"""Plant near-duplicates and an evaluation set's questions among chats, and see what curate removes.

    python benchmarks/planted.py CORPUS_FOLDER EVALUATION.jsonl [--column question]

Similarity is worked out here, without packline: Jaccard on five-word shingles in small letters, where each
Chinese character is a word. It is given for two common ideas of a word, neither quite packline's own.
"""

import argparse
import json
import random
import re
import tempfile
from itertools import pairwise
from pathlib import Path

from harness import add_tokenizer, tokenizer_folder, write_recipe

import packline

Chat = list[dict[str, str]]

WORD = re.compile(r"[\u3400-\u9fff]|[^\s\u3000-\u9fff\uff00-\uffef]+")
WORDS = {
    "runs of letters and digits": re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+"),
    "what spaces part": WORD,
}
SIMILARITIES = [0.92, 0.9, 0.85, 0.8, 0.7, 0]


def similarity(one: Chat, other: Chat, word: re.Pattern[str]) -> float:
    texts = (word.findall(" ".join(turn["content"] for turn in chat).lower()) for chat in (one, other))
    a, b = ({tuple(words[n : n + 5]) for n in range(max(1, len(words) - 4))} for words in texts)
    return len(a & b) / len(a | b)


def edited(chat: Chat, rng: random.Random) -> Chat:
    """Up to one word in twenty is replaced."""
    share = rng.random() * 0.05

    def change(word: re.Match[str]) -> str:
        other = chr(rng.randrange(0x4E00, 0x9000)) if word[0] >= "\u3400" else f"w{rng.randrange(10**6)}"
        return other if rng.random() < share else word[0]

    return [turn | {"content": WORD.sub(change, turn["content"])} for turn in chat]


def removed(chats: list[Chat], tokenizer: Path, curate: dict[str, object]) -> dict[int, str]:
    """The message for each chat that goes, by its position."""
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "chats.jsonl")
        data.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
        result = packline.run(
            packline.Recipe.load(write_recipe(data.parent, data, tokenizer), {"curate": curate})
        )
        entries = map(json.loads, Path(result.rejects).read_bytes().splitlines())
        return {
            each["line"] - 1: each["message"]
            for each in entries
            if each["reason"] in result.records["filtered"]
        }


def line_named(message: str) -> int:
    return int(re.findall(r", line (\d+)", message)[0]) - 1


def near_duplicates(chats: list[Chat], tokenizer: Path) -> None:
    rng = random.Random(0)
    planted = [(chat, edited(chat, rng)) for chat in rng.sample(chats, min(10_000, len(chats)))]
    everything = chats + [copy for _, copy in planted]
    gone = removed(everything, tokenizer, {"dedup": "near"})
    for name, word in WORDS.items():
        print(f"Words as {name}:")
        scores = {n: similarity(*pair, word) for n, pair in enumerate(planted, len(chats))}
        for high, low in pairwise([1.01, *SIMILARITIES]):
            inside = [n in gone for n, score in scores.items() if low <= score < high]
            print(f"  {low} to {min(high, 1)}: {sum(inside):,} of {len(inside):,} planted copies removed")
        named = [similarity(everything[n], everything[line_named(said)], word) for n, said in gone.items()]
        print(f"  {sum(each < 0.7 for each in named):,} of all {len(gone):,} removals are below 0.7")


def leaks(chats: list[Chat], tokenizer: Path, evaluation: Path, column: str) -> None:
    questions = [json.loads(line)[column] for line in evaluation.read_bytes().splitlines()]
    rng = random.Random(0)
    forms = {
        "as they are": lambda text: text,
        "with other case and spacing": lambda text: re.sub(
            r"\s", lambda _: rng.choice(["  ", "\n", "\t", "\u00a0", ""]), text.swapcase()
        ),
        "without punctuation, in a longer prompt": lambda text: (
            "Solve: " + re.sub(r"[^\w\s]", " ", text) + " Why?"
        ),
    }
    planted = [
        [{"role": "user", "content": form(question)}, {"role": "assistant", "content": "Let me see."}]
        for form in forms.values()
        for question in questions
    ]
    gone = removed(
        chats + planted, tokenizer, {"decontaminate": [{"path": str(evaluation), "match": [column]}]}
    )
    for number, name in enumerate(forms):
        first = len(chats) + number * len(questions)
        named = [line_named(gone[first + n]) == n for n in range(len(questions)) if first + n in gone]
        print(f"{name}: {len(named):,} of {len(questions):,} removed, {sum(named):,} naming their own item")
    others = [n for n in gone if n < len(chats)]
    print(f"{len(others):,} of the {len(chats):,} other chats go:")
    for n in others:
        print(f"  chat: {chats[n][0]['content']!r:.400}\n  item: {questions[line_named(gone[n])]!r:.400}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("evaluation", type=Path)
    parser.add_argument("--column", default="question")
    add_tokenizer(parser)
    options = parser.parse_args()

    lines = (
        line for file in sorted(options.corpus.rglob("*.jsonl")) for line in file.read_bytes().splitlines()
    )
    chats = [record.get("messages") or record["conversations"] for record in map(json.loads, lines)]
    tokenizer = tokenizer_folder(options.tokenizer)
    near_duplicates(chats, tokenizer)
    leaks(chats, tokenizer, options.evaluation.resolve(), options.column)


if __name__ == "__main__":
    main()
