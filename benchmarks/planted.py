"""Plant copies, leaks and records that only look like them among chats, and see what curate removes.

    python benchmarks/planted.py CORPUS_FOLDER EVALUATION.jsonl [--column question] [--solution answer]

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
STOCK_PHRASES = [
    "Which of the following statements best describes the relationship between ",
    "You are a patient tutor at a primary school. Solve the problem, and put the result in a box.\n\n",
    "请仔细阅读下面的题目，逐步推理，并在最后一行给出你的答案。",
    "Lue seuraava tehtävä huolellisesti ja perustele vastauksesi vaihe vaiheelta. ",
]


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


def exchange(*texts: str) -> Chat:
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def with_typo(text: str, rng: random.Random) -> str:
    """Two letters inside a word are swapped."""
    at = rng.choice([found.start() for found in re.finditer(r"(?<=[a-z])[a-z]{3}", text)])
    return text[:at] + text[at + 1] + text[at] + text[at + 2 :]


def shared_passages(chats: list[Chat], tokenizer: Path) -> None:
    """Different questions on one passage, and a copy of each with a typo in the passage or the question."""
    rng = random.Random(0)
    replies = [chat[1]["content"] for chat in chats if len(chat[1]["content"].split()) > 400]
    asked = {
        " ".join(re.findall(r"\w+", text.lower())): text
        for chat in chats
        if re.fullmatch(r"[A-Za-z ,']{25,90}\?", text := chat[0]["content"])
    }
    questions = rng.sample(list(asked.values()), min(300, len(asked)))
    kinds = {
        "passage, then question": lambda text, question: exchange(f"{text}\n\n{question}", "Yes"),
        "question, then passage": lambda text, question: exchange(f"{question} {text}", "Yes"),
        "passage in an earlier turn": lambda text, question: exchange(text, "I see.", question, "B"),
        "passage in the system prompt": lambda text, question: [
            {"role": "system", "content": text},
            *exchange(question, "I don't know"),
        ],
        "input inside a long template": lambda text, question: exchange(
            f"{text}\nInput: {question[:-1]}\nLabel it by these rules. {text[::-1]}", "neutral"
        ),
        "long chat, other last exchange": lambda text, question: exchange("Hi", text, question, "No."),
        "long prompt, other reply": lambda text, question: exchange(text, question[:-1]),
    }
    for name, kind in kinds.items():
        text = rng.choice(replies)
        originals = [kind(text, question) for question in questions]
        copies = [
            kind(with_typo(text, rng), question) if n % 2 else kind(text, with_typo(question, rng))
            for n, question in enumerate(questions)
        ]
        gone = removed(originals + copies, tokenizer, {"dedup": "near"})
        lost = sum(n < len(originals) for n in gone)
        print(f"{name}: {lost} of {len(originals)} different records lost, {len(gone) - lost} copies removed")


def stock_phrases(chats: list[Chat], tokenizer: Path, items: list[dict[str, str]], column: str) -> None:
    """A phrase is put before some evaluation questions, and before the prompts of unrelated chats."""
    rng = random.Random(0)
    for phrase in STOCK_PHRASES:
        innocent = [exchange(phrase + chat[0]["content"], "B") for chat in rng.sample(chats, 200)]
        leaked = [exchange(item[column], "B") for item in items[:200]]
        counts = []
        for among in (1, 10, len(items)):
            with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
                for n, item in enumerate(items):
                    print(
                        json.dumps({"question": phrase * (n < among) + item[column]}), file=file, flush=True
                    )
                gone = removed(innocent + leaked + [exchange("Hi", "Hi")], tokenizer, leaks_of(file.name))
            wrongly = sum(n < len(innocent) for n in gone)
            counts.append(f"in {among:,} items: {wrongly} unrelated go, and {len(gone) - wrongly} leaks")
        print(f"{phrase!r:.50}, with 200 chats of each kind:", *counts, sep="\n  ")


def leaks_of(path: str) -> dict[str, object]:
    return {"decontaminate": [{"path": path}]}


def leaks(chats: list[Chat], tokenizer: Path, evaluation: Path, column: str, solution: str) -> None:
    items = list(map(json.loads, evaluation.read_bytes().splitlines()))
    questions = [item[column] for item in items]
    rng = random.Random(0)
    forms = {
        "as they are": lambda text: text,
        "with other case and spacing": lambda text: re.sub(
            r"\s", lambda _: rng.choice(["  ", "\n", "\t", "\u00a0", ""]), text.swapcase()
        ),
        "without punctuation, in a longer prompt": lambda text: (
            "Solve: " + re.sub(r"[^\w\s]", " ", text) + " Why?"
        ),
        "only the first half": lambda text: f"Look at this: {text[: len(text) // 2]} and so on",
    }
    kinds = {
        name: [exchange(form(each), "Let me see.") for each in questions] for name, form in forms.items()
    }
    kinds["only the solution"] = [exchange("Help me.", item[solution]) for item in items]
    planted = [chat for each in kinds.values() for chat in each]
    gone = removed(chats + planted, tokenizer, leaks_of(str(evaluation)))
    for number, name in enumerate(kinds):
        first = len(chats) + number * len(questions)
        named = [line_named(gone[first + n]) == n for n in range(len(questions)) if first + n in gone]
        print(f"{name}: {len(named):,} of {len(questions):,} removed, {sum(named):,} naming their own item")
    others = [n for n in gone if n < len(chats)]
    print(f"{len(others):,} of the {len(chats):,} other chats go:")
    for n in others:
        print(f"  chat: {chats[n][0]['content']!r:.400}\n  item: {questions[line_named(gone[n])]!r:.400}\n")
    stock_phrases(chats, tokenizer, items, column)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("evaluation", type=Path)
    parser.add_argument("--column", default="question")
    parser.add_argument("--solution", default="answer")
    add_tokenizer(parser)
    options = parser.parse_args()

    lines = (
        line for file in sorted(options.corpus.rglob("*.jsonl")) for line in file.read_bytes().splitlines()
    )
    chats = [record.get("messages") or record["conversations"] for record in map(json.loads, lines)]
    tokenizer = tokenizer_folder(options.tokenizer)
    near_duplicates(chats, tokenizer)
    shared_passages(chats, tokenizer)
    leaks(chats, tokenizer, options.evaluation.resolve(), options.column, options.solution)


if __name__ == "__main__":
    main()
