"""What the tests of trainers that get one sample to a row share. See judges/tiny_llama.py."""

import json

from tests.support import chat, judge, random_chats
from tests.trainers.real.cases import write_model

ODD_FOLDER = 'it\'s "my" [1]*, é=茶 ${x} {a,b} #\\d'
HELD_OUT = {"splits": {"validation": 0.25}}


def model_folder(folder):
    """Write the model to folder/model, and return the recipe's settings for it."""
    return {"tokenizer": {"path": str(write_model(folder / "model", "llama"))}, "chat": {"template": None}}


def chats(count, longest):
    """Short chats, and one of exactly `longest` tokens."""
    return [*random_chats(count - 1, most_words=3), chat("?", "a" * (longest - 22), id=count)]


def judged(name, folder, cases, *arguments):
    (folder / "cases.json").write_text(json.dumps(cases))
    judge(name, folder, *arguments, environment="torch", overlay=name)
    return json.loads((folder / "seen.json").read_text())


def assert_arrive_once_and_apart(seen, meant):
    assert sorted((each["ids"], each["labels"]) for each in seen) == sorted(meant), "samples differ"
    assert max(each["leak"] for each in seen) < 0.01, "a sample sees another"
