"""Store one of everything with this release, for every later one to open.

    .venv/bin/python -m tests.releases.make

It needs Java, and writes <version>.tar.gz beside this file. The data is model-written. In the archive:

data/  <name>.yaml        the inputs, and a recipe for each record format
store/  out/<name>/       what those recipes made. out/parquet has an older version too
snapshots/  batches.py    a snapshot in each compression, and one of that file's functions
export/                   from `packline.export`
saved.json                readers' states and a table's layout, as a user would have kept them
expected.json             what this release read from all that
"""

import io
import json
import runpy
import shutil
import socket
import sys
import tarfile
from contextlib import closing, redirect_stdout
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import pyarrow as pa

import packline
from packline.cli import main
from packline.engines.spark import SparkEngine
from packline.engines.spark.sessions import Settings
from packline.store.compression import Compression
from tests.chat.small_templates import HIDDEN_RULE
from tests.media.pictures import asking, data_uri, picture, save, write_vision_model
from tests.support import EXAMPLE_MODEL, ROOT, chat, read_lines, write_lines

# Leases and reports name both, and must say nothing of whoever made the release.
FOLDER, HOST = Path("/tmp/packline-release"), "release.example"

READER = {"batch_size": 2, "seed": 1, "epochs": 2}
CODECS = [name for name in get_args(Compression) if name != "auto"]

CHATS, TEXTS, PAIRS = ({"name": name, "path": f"data/{name}.jsonl"} for name in ("chats", "texts", "pairs"))
RECIPES = {
    "parquet": {
        "sources": [CHATS, TEXTS],
        "curate": {
            "filters": ["repetition", {"length": {"max": 200}}],
            "redact": ["email"],
            "dedup": "near",
            "decontaminate": [{"path": "data/evaluation.jsonl"}],
            "splits": {"validation": 0.25},
        },
        "pack": {"length": 96, "overflow": "truncate", "mix": {"weights": {"chats": 3, "texts": 1}}},
        "output": {"embedding_shards": 2},
    },
    "parquet-zstd": {"output": {"trainer": "megatron_bridge", "compression": "zstd"}},
    "arrow": {
        "sources": [PAIRS],
        "chat": {"template": "data/special.jinja"},
        "output": {"trainer": "trl", "format": "arrow"},
        "shards": {"compression": "gzip"},
    },
    "mindrecord": {"output": {"trainer": "mindformers", "max_shard_size": "50KB"}},
    "tfrecord": {
        "pack": {"length": 128, "strategy": "none"},
        "output": {"trainer": "yizhao", "format": "tfrecord"},
        "shards": {"compression": "snappy"},
    },
    "tfrecord-gzip": {
        "output": {"trainer": "trl", "format": "tfrecord", "compression": "gzip"},
        "shards": {"compression": "lz4"},
    },
    "megatron": {"sources": [TEXTS], "output": {"trainer": "megatron"}, "shards": {"compression": "zstd"}},
    "mds": {"sources": [TEXTS], "pack": {"length": 32, "strategy": "concat"}, "output": {"format": "mds"}},
    **{
        name: {"output": {"trainer": name}}
        for name in ("llamafactory", "axolotl", "unsloth", "swift", "verl", "olmo")
    },
    "messages": {"output": {"trainer": "messages", "keep": ["messages"]}},
    "images": {
        "sources": [{"path": "data/photos.jsonl"}],
        "tokenizer": {"path": "data/vision"},
        "chat": {},
        "output": {"trainer": "trl"},
    },
    "reward": {"sources": [PAIRS], "task": "reward", "output": {"trainer": "trl"}},
    "rl": {"task": "rl", "output": {"trainer": "verl"}},
}
UNTOKENIZED = ("messages", "rl")  # which `Reader` does not read

BATCHES = """\
import pyarrow as pa

calls = []


def make_batches():
    calls.append(1)
    yield pa.record_batch({"n": [0, 1, 2, 3]})


def shard_func(batch):
    return batch["n"].to_numpy() % 2
"""


def write_inputs(data):
    examples = read_lines(ROOT / "examples" / "chats.jsonl")
    last_words = [record["messages"][-1]["content"] for record in examples]
    # With a copy, a chat that has no reply, and a line that is not JSON.
    write_lines(data / "chats.jsonl", [*examples[:10], examples[1], examples[-1], "{"])
    write_lines(data / "evaluation.jsonl", [{"question": last_words[0]}])
    write_lines(data / "texts.jsonl", [{"text": text} for text in last_words[10:16]])
    sides = [(chat("oo", reply)["messages"], chat("oo", "No.")["messages"]) for reply in last_words[16:20]]
    write_lines(data / "pairs.jsonl", [{"chosen": chosen, "rejected": other} for chosen, other in sides])
    (data / "special.jinja").write_text(HIDDEN_RULE)
    write_lines(
        data / "photos.jsonl", [asking(save(data / "a.jpg").name), asking(data_uri(picture(seed=1)))] * 3
    )
    write_vision_model(data / "vision")
    shutil.copy(EXAMPLE_MODEL, data)


def write_recipe(folder, name):
    keys = {
        "name": name,
        "sources": [CHATS],
        "tokenizer": {"path": "data/tokenizer.model"},
        "chat": {"template": "chatml"},
        "pack": {"length": 128},
        "max_rejected": 0.5,
        "store": "store",
        "engine": {"workers": 1},
        **RECIPES[name],
    }
    keys["output"] = keys["output"] | {"path": f"out/{name}"}
    (folder / f"{name}.yaml").write_text(json.dumps(keys, indent=1))
    return folder / f"{name}.yaml"


def batches_of(reader):
    return [{column: values.tolist() for column, values in batch.items()} for batch in reader]


def read_back(result):
    with redirect_stdout(io.StringIO()) as shown:
        assert main(["inspect", result.output, "--full"]) == 0
    names = [] if result.name in UNTOKENIZED else result.splits
    splits = {name: batches_of(packline.Reader(result.output, split=name, **READER)) for name in names}
    return {"fingerprint": result.fingerprint, "first_row": shown.getvalue(), "batches": splits}


def state_after_a_batch(result):
    reader = packline.Reader(result.output, **READER)
    list(islice(reader, 1))
    return reader.state_dict()


def write_snapshots(folder):
    """A function's bytecode differs between Pythons. A list's `copy` has none, so any Python finds those."""
    batches = [pa.record_batch({"n": [0, 1]}), pa.record_batch({"n": [2, 3]})]
    for codec in CODECS:
        list(packline.snapshot(batches.copy, folder / "snapshots", key=codec, compression=codec))
    (folder / "batches.py").write_text(BATCHES)
    code = runpy.run_path(str(folder / "batches.py"))
    list(packline.snapshot(code["make_batches"], folder / "snapshots", shard_func=code["shard_func"]))


def write_all_but_the_export(folder):
    write_inputs(folder / "data")
    recipes = {name: write_recipe(folder, name) for name in RECIPES}
    with patch.object(socket, "gethostname", lambda: HOST):
        older = packline.run(packline.Recipe.load(recipes["parquet"], {"pack.length": 64}))
        results = {name: packline.run(recipe) for name, recipe in recipes.items()}
    write_snapshots(folder)
    table = packline.plan_tables({"tokens": (10, 4), "users": (7, 2)}, 3)["users"]
    saved = {
        "states": {
            name: state_after_a_batch(result) for name, result in results.items() if name not in UNTOKENIZED
        },
        "table": table.to_json(),
    }
    expected = {
        "host": HOST,
        "python": sys.implementation.cache_tag,
        "codecs": CODECS,
        "reader": READER,
        "older": older.fingerprint,
        "outputs": {name: read_back(result) for name, result in results.items()},
        "table": [each.tolist() for each in table.locate(range(7))],
    }
    (folder / "saved.json").write_text(json.dumps(saved))
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")))


def write_export(folder):
    from pyspark.sql import SparkSession

    with closing(SparkEngine(Settings(workers=1))) as engine:
        engine.map("start", abs, [0])
        packline.export(SparkSession.getActiveSession().range(4, numPartitions=2), folder / "export")


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def make(archive):
    FOLDER.mkdir()
    try:
        write_all_but_the_export(FOLDER)
        write_export(FOLDER)
        with tarfile.open(archive, "x:gz", format=tarfile.GNU_FORMAT) as tar:
            tar.add(FOLDER, ".", filter=without_owner)
    finally:
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"{version('packline')}.tar.gz")
    if archive.exists():
        sys.exit(f"{archive} exists, and a release's files never change. Raise the version first.")
    make(archive)
    print(f"Wrote {archive}")
