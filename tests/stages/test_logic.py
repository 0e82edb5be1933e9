"""A key must never lead to two results, or users' stores would serve the old one.

`results.json` pins what each key gives, for recipes that cover every stage, schema, trainer and format. After
a change that is meant to give other results, raise the `LOGIC` that the failure names, and pin again:

    .venv/bin/python -m tests.stages.test_logic
"""

import json
import tempfile
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from packline.output.version import read_version
from packline.sources import rules
from packline.sources.schemas import SCHEMAS
from packline.stages.pack import limit
from packline.storage import place_of
from packline.storage.documents import digest
from packline.store.shards import SHARD_KINDS, Store
from packline.trainers import TRAINERS
from tests.chat.small_templates import TEMPLATES, with_tools
from tests.conformance.chats import CHATS, REASONED
from tests.media.pictures import MODELS, asking, write_vision_model
from tests.sources.schemas.saved_forms import FORMS, HERMES
from tests.support import TOKEN_FORMATS, chat, random_chats, run, write_lines

PINNED = Path(__file__).with_name("results.json")
LOGIC_IN = {
    "export": "stages/export/shards.py",
    "filter": "stages/curate/filters.py",
    "redact": "stages/curate/redact.py",
    "traits": "stages/curate/traits.py",
    "assignments": "stages/curate/__init__.py",
    "tokenize": "stages/tokenize/shards.py",
    "limit": "stages/pack/limit.py",
    "draw": "stages/pack/subsample.py",
    "pack": "stages/pack/__init__.py",
    "version": "stages/write/__init__.py",
}

LONG = "the chain is water and so blue " * 6
SHAREGPT = {"conversations": [{"from": "human", "value": "Why"}, {"from": "gpt", "value": "So"}]}
ALPACA = {"instruction": "Add", "input": "4 2", "output": 42, "history": [["Why", "So"]], "system": "Be"}
OWN_SETTINGS = [
    {"segments": [{"text": "Why", "label": False}, {"text": " so</s>", "label": True}]},
    chat("Q", [{"text": "No", "train": False}, {"text": " so"}], enable_thinking=False, note="x"),
    {"question": "Q", "answer": "A", "passage": LONG, "weight": 1},
]
RECORDS = {
    "chats": [
        *random_chats(24, most_words=6),
        chat("Go", LONG * 3),
        chat("<|im_end|>", "So"),
        chat("Q", " "),
    ],
    "messages": list(CHATS.values()),
    "sharegpt": [SHAREGPT, chat("Q", "A", system="S"), chat("No reply")],
    "prompt_completion": [
        {"prompt": "Q", "completion": "A"},
        {"prompt": chat(*"QAQ")["messages"], "completion": "B"},
    ],
    "alpaca": [
        ALPACA,
        {"question": "Q", "answer": "A", "reasoning": "R"},
        {"prompt": "Q", "input": "I", "output": "A"},
    ],
    "preference": [{"prompt": "Q" * n, "chosen": "So", "rejected": LONG[: 9 * n]} for n in range(1, 9)],
    "reasoned": list(REASONED.values()),
    "text": [{"text": LONG[: 17 * n]} for n in range(12)],
    "saved": [*FORMS.values(), HERMES, *OWN_SETTINGS],
    "copies": [chat(LONG + end, "So") for end in ("a", "a", "b")] + [chat("Held out question", "So")],
    "unclean": [
        chat("Mail al@example.com or call +1 415 555 2671 from 10.1.2.3", "Card 4111 1111 1111 1111"),
        chat("IBAN DE89 3704 0044 0532 0130 00", "password = 'x7Gq2mPz9Lk4'"),
        *(chat("Q", reply) for reply in ("I am ChatGPT, made by OpenAI.", "So <think>", "So it goes. " * 99)),
        chat("Bonjour, je voudrais savoir pourquoi le ciel est bleu pendant la journée.", "So"),
    ],
}
FILTERS = [{"pattern": "42"}, {"length": {"min": 3}}, "repetition", "identity", "broken_reasoning", "fineweb"]
FILTERS += ["gopher", {"language": "en"}]
CURATE = {"dedup": "near", "splits": {"validation": 0.2}, "decontaminate": [{"path": "leaks.jsonl"}]}


def recipe(*sources, pack=None, **changes):
    sources = [{"path": f"{each}.jsonl"} if type(each) is str else each for each in sources]
    return {"sources": sources, "pack": {"length": 96} | (pack or {}), "max_rejected": 1, **changes}


RECIPES = [
    *(
        recipe(
            {"path": f"{name}.jsonl", "schema": name}, pack={"length": 4096}, chat={"template": "tools.jinja"}
        )
        for name in SCHEMAS.built_in
    ),
    *(
        recipe("text" if name == "megatron" else "chats", output={"trainer": name})
        for name in TRAINERS.built_in
    ),
    *(
        recipe("preference", output={"trainer": name})
        for name, each in TRAINERS.built_in.items()
        if each.for_task("preference")
    ),
    *(recipe("text", pack={"length": 16}, output={"format": name}) for name in TOKEN_FORMATS),
    *(
        recipe(data, task=task, output={"trainer": name, "keep": keep})
        for task, data, keep in [
            ("reward", "preference", []),
            ("kto", "labelled", ["level"]),
            ("rl", "labelled", []),
        ]
        for name, each in TRAINERS.built_in.items()
        if each.for_task(task) and name != "generic"
    ),
    recipe("chats", pack={"multiple": 8}),
    *(
        recipe("text", "chats", pack={"strategy": each, "overflow": "truncate"})
        for each in ("in_order", "none")
    ),
    recipe("text", pack={"strategy": "concat", "length": 16}),
    recipe("chats", chat={"train_on": "last"}),
    recipe("reasoned", pack={"length": 512, "overflow": "trim"}, chat={"template": "reasons.jinja"}),
    recipe(
        {"path": "saved.jsonl", "special_tokens": "all"},
        pack={"length": 4096},
        chat={"template": "tools.jinja"},
    ),
    recipe({"path": "chats.jsonl", "repeat": 1.5, "where": {"id": [1, 2, 3, 4, 5]}}),
    recipe({"path": "table.csv"}, {"path": "table.parquet"}, {"path": "notes.txt", "format": "paragraphs"}),
    recipe("chats", "copies", {"path": "held.jsonl", "split": "test"}, curate=CURATE),
    recipe("chats", "text", "unclean", curate={"filters": FILTERS, "redact": "all"}),
    *(
        recipe(
            "photos",
            tokenizer={"path": name},
            chat={"template": None},
            pack={"length": 512},
            curate={"dedup": "exact"},
        )
        for name in ("qwen3_vl", "gemma3", "gemma4", "idefics3")
    ),
]


def results(folder, recipes=RECIPES):
    """For each kind of shard and for versions, a digest of what each key gave."""
    for name, records in RECORDS.items():
        write_lines(folder / f"{name}.jsonl", records)
    write_lines(folder / "leaks.jsonl", [{"question": RECORDS["chats"][0]["messages"][0]["content"]}])
    write_lines(folder / "labelled.jsonl", [chat("Q", "A", label=True, level=1), chat("Q", "B", label=False)])
    write_lines(folder / "held.jsonl", [chat("Held out question", "Yes")])
    write_lines(folder / "table.csv", ["prompt,completion", 'Why,"So, ""yes"""', "", "a,b,c"])
    pq.write_table(pa.Table.from_pylist([chat("Q", "A"), chat("Why", "So")]), folder / "table.parquet")
    (folder / "notes.txt").write_bytes(b"One\r\ntwo\n\nThree\n")
    # Spelled out, since another release of Pillow may save other bytes.
    (folder / "a.gif").write_bytes(b"GIF89a\x09\0\x05\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;")
    write_lines(
        folder / "photos.jsonl", [asking("a.gif"), asking("a.gif", "a.gif"), chat("Q", "A", image="a.gif")]
    )
    for name in MODELS:
        write_vision_model(folder / name, name)
    (folder / "tools.jinja").write_text(with_tools())
    (folder / "reasons.jinja").write_text(TEMPLATES["reasons_since_the_question"])

    versions = [Path(run(folder, **changes).output) for changes in recipes]
    found = {"version": {path.name: of_version(path) for path in versions}}
    store = Store(place_of(folder / ".packline"))
    for kind in SHARD_KINDS:
        shards = [store.find(kind, path.stem) for path in folder.glob(f".packline/{kind}/??/*.json")]
        found[kind] = {key_of(shard)[:16]: of_shard(store, shard) for shard in shards}
    return found


def key_of(shard):
    """The key of a shard with opened images covers the state of their files, which no two runs share."""
    return (shard.kind == "export" and shard.stands_for) or shard.key


def of_shard(store, shard):
    """Its values, since its bytes depend on the release of Arrow."""
    receipt = msgspec.structs.replace(shard, key=key_of(shard), checksums=(), size=0)
    return digest(receipt, [batch.to_pydict() for batch in store.batches(shard)], list(store.notes(shard)))[
        :8
    ]


def of_version(folder):
    version = read_version(place_of(folder))
    file_format, spec, found = version.layout.file_format, version.layout.file_spec, []
    for file in version.row_files:
        rows = [batch.to_pydict() for batch in file_format.read(folder / file.file.name, spec)]
        origins = pa.ipc.open_file(folder / file.origins.name).read_all().to_pydict()
        found.append((rows, origins, file_format.read_by_datasets or file.file.sha256))
    return digest(found)[:8]


def stale(found):
    """The files whose `LOGIC` must be raised."""
    pinned = json.loads(PINNED.read_text())
    return [
        LOGIC_IN[kind]
        for kind, own in found.items()
        if any(pinned.get(kind, {}).get(key, result) != result for key, result in own.items())
    ]


def test_no_key_gives_another_result_than_it_did(tmp_path):
    found = results(tmp_path)

    assert all(found.values())
    assert not stale(found), "Raise LOGIC in these files"
    assert found == json.loads(PINNED.read_text()), "The keys have changed. Pin the results again"


@pytest.mark.parametrize(
    ("owner", "name", "change", "file"),
    [
        (
            rules,
            "read_fields",
            lambda made: msgspec.structs.replace(made, messages=made.messages * 2),
            "export",
        ),
        (limit, "apply_limit", lambda made: (made[0] - (made[0] > 30), made[1]), "limit"),
        (TRAINERS["generic"], "padding", lambda made: made | {"position_ids": 1}, "version"),
    ],
)
def test_a_change_without_a_new_logic_number_is_caught(tmp_path, monkeypatch, owner, name, change, file):
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: change(function(*arguments)))

    assert LOGIC_IN[file] in stale(results(tmp_path, RECIPES[:1]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = results(Path(scratch))
    if PINNED.exists() and (files := stale(found)):
        raise SystemExit(f"The same keys now give other results. First raise LOGIC in {', '.join(files)}.")
    PINNED.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
