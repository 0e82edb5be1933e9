"""No work twice, and none stale."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import get_args

import pyarrow as pa
import pytest
from pydantic import BaseModel

import packline
from packline import PacklineError, Recipe, RecipeError
from packline.engines.local import LocalEngine
from packline.stages import tokenize
from tests.chat.small_templates import HIDDEN_RULE
from tests.media.pictures import MODELS, asking, save, write_vision_model
from tests.sources.test_hub import LIKE_GSM8K
from tests.support import (
    SMALL,
    SMOLLM2,
    YIZHAO,
    built,
    chat,
    messy_lines,
    need_smollm2,
    parquet_rows,
    random_chats,
    read_lines,
    run,
    version_bytes,
    write_lines,
    write_recipe,
)
from tests.support import packline as command
from tests.tokenizers.samples import byte_level_spec

FROM_WRITE = ["write", "verify"]
FROM_PACK = ["pack", *FROM_WRITE]
FROM_TOKENIZE = ["tokenize", *FROM_PACK]
FROM_CURATE = ["curate", *FROM_PACK]
EVERYTHING = ["export", *FROM_TOKENIZE]  # curate builds nothing unless it is asked for

CSV = {"sources.0.path": "data.csv"}
WRAPPED = {"path": "wrapped.json", "records": "a"}
ON_HUB = {"path": "hf://datasets/acme/sums", "config": "main"}
LEAKS = {"curate.decontaminate": [{"path": "data.csv"}]}
SPLITS = {"curate.splits": {"validation": 0.3}}
MIX = {"sources": [{"path": "data", "name": "a"}, {"path": "other.jsonl", "name": "b"}]}
MIX["pack.mix"] = {"weights": {"a": 1, "b": 1}}
RANKS = {"tokenizer.path": "ranks.txt", "tokenizer.pattern": r"\S+|\s", "tokenizer.eos_token": "<|im_end|>"}
RANKS["tokenizer.specials"] = ["<|im_start|>", "<|im_end|>"]
SQL = "SELECT * FROM VALUES ('Q', 'A', 1), ('Why', 'So', 2), ('So', 'Yes', 3) AS t(prompt, completion, n)"
QUERY = {"sources": [{"sql": f"{SQL} WHERE n <= :most", "args": {"most": 3}, "order_by": "n"}]}
PHOTOS = {"sources.0.path": "photos/chats.jsonl", "tokenizer.path": "qwen2_5_vl", "chat.template": None}
SMOLVLM = PHOTOS | {"tokenizer.path": "idefics3"}

# Each key: a new value, the stages that it must rebuild, and what both runs need beside the usual recipe.
KEYS = {
    "name": ("other", []),
    "sources.path": ("other.jsonl", EVERYTHING),
    "sources.table": ("other_chats", EVERYTHING, {"sources": [{"table": "some_chats"}]}),
    "sources.sql": (f"{SQL} WHERE n < :most", EVERYTHING, QUERY),
    "sources.args": ({"most": 2}, EVERYTHING, QUERY),
    "sources.order_by": ("prompt", EVERYTHING, QUERY),
    "sources.data": (
        pa.table({"text": ["b"]}),
        EVERYTHING,
        {"sources": [{"data": pa.table({"text": ["a"]})}]},
    ),
    "sources.config": ("socratic", ["export", "curate", *FROM_TOKENIZE], {"sources": [ON_HUB]}),
    "sources.name": ("tickets", FROM_PACK),
    "sources.format": ("lines", EVERYTHING),
    "sources.records": ("b", EVERYTHING, {"sources": [WRAPPED]}),
    "sources.ignore": (["id"], EVERYTHING),
    "sources.special_tokens": (["</s>"], FROM_TOKENIZE),
    "sources.encoding": ("cp1252", EVERYTHING, CSV),
    "sources.separator": (
        ";",
        EVERYTHING,
        CSV | {"sources.0.columns": {"text": 1}, "sources.0.header": False},
    ),
    "sources.header": (False, EVERYTHING, CSV | {"sources.0.columns": {"text": 1}, "sources.0.header": True}),
    "sources.quotes": (False, EVERYTHING, CSV),
    "sources.schema": ("messages", EVERYTHING),
    "sources.columns": ({"id": None}, EVERYTHING),
    "sources.where": ({"id": [0, 1]}, EVERYTHING),
    "sources.transform": ("same.py:same", EVERYTHING),
    "sources.split": ("test", FROM_CURATE, MIX | {"pack.mix": None}),
    "sources.image_folder": ("photos/other", EVERYTHING, SMOLVLM),
    "sources.allowed_folders": (["."], [], SMOLVLM),
    "images.min_pixels": (20_000, FROM_TOKENIZE, PHOTOS),
    "images.max_pixels": (4000, FROM_TOKENIZE, PHOTOS),
    "images.max_soft_tokens": (70, FROM_TOKENIZE, PHOTOS | {"tokenizer.path": "gemma4", "pack.length": 512}),
    "images.longest_edge": (64, FROM_TOKENIZE, SMOLVLM),
    "images.do_image_splitting": (False, FROM_TOKENIZE, SMOLVLM),
    "sources.repeat": (1.5, FROM_PACK),
    "curate.filters": ([{"pattern": "^so$"}], FROM_CURATE),
    "curate.redact": (["email"], ["curate", *FROM_TOKENIZE], {"sources.0.path": "other.jsonl"}),
    "curate.dedup": ("exact", FROM_CURATE),
    "curate.threshold": (0.9, FROM_CURATE, {"curate.dedup": "near"}),
    "curate.decontaminate.path": ("other.jsonl", FROM_CURATE, LEAKS),
    "curate.decontaminate.match": ("completion", FROM_CURATE, LEAKS),
    "curate.decontaminate.letters": (30, FROM_CURATE, LEAKS),
    "curate.decontaminate.format": ("lines", FROM_CURATE, LEAKS),
    "curate.decontaminate.records": ("b", FROM_CURATE, {"curate.decontaminate": [WRAPPED]}),
    "curate.decontaminate.encoding": (
        "cp1252",
        FROM_CURATE,
        LEAKS | {"curate.decontaminate.0.match": "completion"},
    ),
    "curate.decontaminate.config": ("socratic", FROM_CURATE, {"curate.decontaminate": [ON_HUB]}),
    "curate.splits": ({"validation": 0.4}, FROM_CURATE, SPLITS),
    "curate.split_by": ("id", ["export", "curate", *FROM_TOKENIZE], SPLITS),
    "curate.seed": (1, FROM_CURATE, SPLITS),
    "pack.mix.weights": ({"a": 2, "b": 1}, FROM_PACK, MIX),
    "pack.mix.tokens": (2000, FROM_PACK, MIX),
    "tokenizer.path": ("other.json", FROM_TOKENIZE),
    "tokenizer.revision": ("main", [], {"tokenizer.path": SMOLLM2}),
    "tokenizer.preset": ("yizhao", FROM_TOKENIZE, RANKS),
    "tokenizer.pattern": (r"(?s:.)", FROM_TOKENIZE, RANKS),
    "tokenizer.specials": (["<|im_end|>", "<|im_start|>"], FROM_TOKENIZE, RANKS),
    "tokenizer.bos_token": ("<|im_start|>", FROM_TOKENIZE),
    "tokenizer.eos_token": ("<|im_start|>", FROM_TOKENIZE),
    "tokenizer.fast": (False, FROM_TOKENIZE),
    "tokenizer.pad_token": ("<|im_start|>", FROM_TOKENIZE),
    "chat.template": ("odd.jinja", FROM_TOKENIZE),
    "chat.train_on": ("last", FROM_TOKENIZE),
    "chat.split_turns": ("never", FROM_TOKENIZE),
    "chat.variables": ({"thinking": False}, FROM_TOKENIZE),
    "chat.date": ("2026-01-01", FROM_TOKENIZE),
    "chat.stops": (["<|im_end|>"], FROM_TOKENIZE),
    "pack.length": (300, FROM_PACK),
    "pack.strategy": ("none", FROM_PACK),
    "pack.overflow": ("truncate", FROM_PACK),
    "pack.seed": (1, FROM_PACK),
    "pack.shuffle": (True, FROM_PACK, {"pack.strategy": "in_order"}),
    "pack.multiple": (8, FROM_PACK),
    "task": ("kto", EVERYTHING, {"sources.0.transform": "same.py:good", "output.trainer": "trl"}),
    "output.keep": (["messages"], EVERYTHING),
    "output.path": ("elsewhere", FROM_WRITE),
    "output.replaces": ("earlier", []),
    "output.trainer": ("yizhao", FROM_PACK),  # its samples take one slot less
    "output.format": ("mindrecord", FROM_WRITE),
    "output.compression": ("gzip", FROM_WRITE, {"output.format": "tfrecord"}),
    "output.max_shard_size": ("5KB", FROM_WRITE),
    "output.embedding_shards": (4, FROM_WRITE),
    "max_rejected": (0.2, []),
    "store": ("another", ["export", "tokenize", "pack"]),
    "engine.kind": ("local", []),
    "engine.workers": (2, []),
    "engine.master": ("sc://127.0.0.1:1", [], {"engine.kind": "local"}),
    "engine.conf": ({"spark.x": 1}, []),
    "shards.source_size": (300, EVERYTHING),
    "shards.group_tokens": (100, FROM_PACK),
    "shards.compression": ("zstd", []),
    "airflow.schedule": ("@daily", []),
    "airflow.start_date": ("2026-01-01", []),
    "airflow.catchup": (True, [], {"airflow.schedule": "@daily", "airflow.start_date": "2026-01-01"}),
    "airflow.skip_if_empty": (True, []),
    "airflow.retries": (0, []),
    "airflow.retry_delay": (1, []),
    "airflow.tags": (["sft"], []),
    "airflow.spark_conn_id": ("cluster", []),
    "airflow.storage_conn_id": ("bucket", []),
}
NEED_SPARK = {"sources.table", "sources.sql", "sources.args", "sources.order_by"}


def keys_of(model):
    for name, field in model.model_fields.items():
        kind = next(iter(get_args(field.annotation)), field.annotation)
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from (f"{name}.{key}" for key in keys_of(kind))
        else:
            yield field.alias or name


def test_the_table_lists_every_key_of_a_recipe():
    assert sorted(KEYS) == sorted(keys_of(Recipe))


@pytest.mark.slow
@pytest.mark.parametrize("key", KEYS)
def test_a_key_rebuilds_just_the_stages_that_it_decides(tmp_path, request, key):
    value, stages, both = (*KEYS[key], {})[:3]
    path = write_recipe(tmp_path, random_chats(6, most_words=4))
    write_lines(tmp_path / "other.jsonl", [chat("Q", "a@example.com")])
    write_lines(tmp_path / "data.csv", ["prompt,completion", 'Why; so,"café"', "Q; so,A"])
    write_lines(tmp_path / "wrapped.json", [{"a": [chat("Q", "A")], "b": [chat("R", "B")]}])
    (tmp_path / "same.py").write_text(
        "def same(record):\n    return record\n\ndef good(record):\n    return record | {'label': True}\n"
    )
    (tmp_path / "odd.jinja").write_text(HIDDEN_RULE)
    (tmp_path / "other.json").write_text(json.dumps(byte_level_spec()))
    shutil.copy(YIZHAO / "tokenizer.model", tmp_path / "ranks.txt")
    if model := both.get("tokenizer.path") in MODELS and both["tokenizer.path"]:
        write_vision_model(tmp_path / model, model)
        write_lines(tmp_path / "photos" / "chats.jsonl", [asking("a.jpg")])
        save(tmp_path / "photos" / "a.jpg", 100, 80)
        save(tmp_path / "photos" / "other" / "a.jpg", 80, 100)
    if key in NEED_SPARK:
        spark = request.getfixturevalue("spark")
        spark.sql(SQL).createOrReplaceTempView("some_chats")
        spark.sql(f"{SQL} WHERE n = 1").createOrReplaceTempView("other_chats")
    if key.endswith(".config"):
        request.getfixturevalue("hub").commit("acme/sums", LIKE_GSM8K)
    if key == "tokenizer.revision":
        need_smollm2()
    change = {re.sub(r"(sources|decontaminate)\.", r"\1.0.", key): value}
    if key == "tokenizer.preset":
        change |= dict.fromkeys(RANKS.keys() - {"tokenizer.path"})

    first = packline.run(Recipe.load(path, both))
    second = packline.run(Recipe.load(path, both | change))

    assert list(built(second)) == stages
    assert (second.fingerprint == first.fingerprint) == (not stages or key in ("store", "output.path"))
    fresh = packline.run(Recipe.load(path, both | change | {"store": "new", "output.path": "fresh"}))
    assert list(map(Path.read_bytes, map(Path, second.splits["train"]["files"]))) == list(
        map(Path.read_bytes, map(Path, fresh.splits["train"]["files"]))
    )


@pytest.fixture
def no_tasks(monkeypatch):
    """Call it, and from then on any task fails the test."""

    def refuse(engine, label, function, tasks):
        assert not tasks, label
        return []

    return lambda: monkeypatch.setattr(LocalEngine, "map", refuse)


def test_an_unchanged_rerun_runs_no_task_and_starts_no_spark(tmp_path, no_tasks, monkeypatch):
    first = run(tmp_path, messy_lines(60)[0], **SMALL)
    no_tasks()
    monkeypatch.setattr("packline.pipeline.require_spark", lambda _: None)
    monkeypatch.setattr("packline.engines.spark.SparkEngine.job", None)

    for engine in ({}, {"kind": "spark"}):
        again = run(tmp_path, engine=engine, **SMALL)
        assert (built(again), again.fingerprint, again.records) == ({}, first.fingerprint, first.records)
        assert read_lines(again.rejects) == read_lines(first.rejects)


def test_moving_copying_or_touching_rebuilds_nothing_and_rejects_name_the_new_place(tmp_path):
    first = run(tmp_path / "a", messy_lines(60)[0], **SMALL)
    lines = [each["line"] for each in read_lines(first.rejects)]
    shutil.copytree(tmp_path / "a", folder := tmp_path / "b")
    shutil.rmtree(tmp_path / "a")
    (folder / ".packline").rename(tmp_path / "store")
    (folder / "data" / "chats.jsonl").rename(moved := tmp_path / "renamed.jsonl")

    for _ in range(2):
        again = run(folder, sources=[{"path": str(moved)}], store="../store", **SMALL)
        assert (built(again), again.fingerprint) == ({}, first.fingerprint)
        assert [(each["file"], each["line"]) for each in read_lines(again.rejects)] == [
            (str(moved), line) for line in lines
        ]
        moved.touch()


@pytest.mark.parametrize("name", ["a.jsonl", "z.jsonl"])
def test_adding_a_file_tokenizes_that_file_alone(tmp_path, name):
    shards = run(tmp_path, random_chats(40, most_words=8), **SMALL).stages["tokenize"]["built"]
    write_lines(tmp_path / "data" / name, [chat("Q", "A")])

    stage = run(tmp_path, **SMALL).stages["tokenize"]

    assert (stage["built"], stage["reused"], stage["why"]) == (1, shards, f"{name} is new")


@pytest.mark.parametrize(
    ("name", "old", "new", "why"),
    [
        ("data/chats.jsonl", '"A"', '"B"', "chats.jsonl changed"),
        ("t.jinja", "'!oo'", "'?oo'", "the chat template changed"),
        ("fix.py", "'so'", "'is'", "the transform of sources[0] changed"),
        ("tokenizer.json", '"<|im_start|>"', '"<|im_stars|>"', "the tokenizer changed"),
    ],
)
def test_an_edit_that_keeps_size_and_time_is_noticed_and_named(tmp_path, name, old, new, why):
    (tmp_path / "t.jinja").write_text("{{ '!oo' }}" + HIDDEN_RULE)
    (tmp_path / "fix.py").write_text("def fix(record):\n    return record | {'system': 'so'}\n")
    (tmp_path / "tokenizer.json").write_text(json.dumps(byte_level_spec()))
    settings = {"tokenizer": {"path": "tokenizer.json"}, "chat": {"template": "t.jinja"}}
    recipe = write_recipe(
        tmp_path, [chat("Q", "A")], sources=[{"path": "data", "transform": "fix:fix"}], **settings
    )
    first, path = packline.run(recipe), tmp_path / name
    stat = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    second = packline.run(recipe)

    assert path.stat().st_size == stat.st_size
    assert parquet_rows(second) != parquet_rows(first)
    assert second.stages["write"]["why"] == why


def test_a_run_says_why_each_stage_was_built(tmp_path, monkeypatch):
    def reasons(**changes):
        return {name: each["why"] for name, each in run(tmp_path, **changes).stages.items() if each["why"]}

    for name in "abcdefg":
        write_lines(tmp_path / "data" / f"{name}.jsonl", [chat("Q", name)])
    assert reasons() == dict.fromkeys(EVERYTHING, "first run")
    assert reasons() == {}
    (tmp_path / "data" / "a.jsonl").unlink()
    assert reasons() == dict.fromkeys(FROM_PACK, "a.jsonl is gone")
    shutil.rmtree(tmp_path / ".packline" / "tokenize")
    assert reasons() == {"tokenize": "it was missing or damaged"}
    monkeypatch.setattr("packline.stages.tokenize.shards.LOGIC", -1)
    assert reasons() == dict.fromkeys(FROM_TOKENIZE, "packline or a library changed")
    for path in (tmp_path / "data").iterdir():
        write_lines(path, [chat("Why", path.name)])
    assert reasons()["export"] == "b.jsonl changed; c.jsonl changed; d.jsonl changed; 3 more files differ"
    assert reasons(pack={"length": 300}, output={"format": "mindrecord"}) == {
        "pack": "pack.length changed from 256 to 300",
        **dict.fromkeys(
            FROM_WRITE, "output.format changed from unset to mindrecord; pack.length changed from 256 to 300"
        ),
    }


def test_sources_that_change_places_are_not_taken_for_changed_files(tmp_path):
    a, b = ({"path": str(write_lines(tmp_path / f"{name}.jsonl", [chat("Q", name, n=1)]))} for name in "ab")
    run(tmp_path, sources=[a])

    assert run(tmp_path, sources=[b | {"where": {"n": 1}}, a]).stages["pack"]["why"] == "b.jsonl is new"
    swapped = run(tmp_path, sources=[a, b | {"where": {"n": 1}}])
    assert swapped.stages["pack"]["why"] == "the order of the inputs changed"


@pytest.mark.parametrize("stage", EVERYTHING)
def test_rebuild_forces_one_stage(tmp_path, stage):
    recipe = write_recipe(tmp_path, random_chats(30, most_words=8), **SMALL)
    first = packline.run(recipe)
    expected = version_bytes(first)

    again = packline.run(recipe, rebuild=stage)

    assert built(again) == {
        name: built(first)[name] for name in (FROM_WRITE if stage == "write" else [stage])
    }
    assert {again.stages[name]["why"] for name in built(again)} == {"a rebuild was asked for"}
    assert version_bytes(again) == expected


def test_later_stages_follow_a_rebuild_that_gives_another_result(tmp_path):
    library = tmp_path / "site-packages" / "system.txt"  # no key covers an installed library
    library.parent.mkdir()
    library.write_text("Old")
    (tmp_path / "fix.py").write_text(
        f"def fix(record):\n    return record | {{'system': open({str(library)!r}).read()}}\n"
    )
    recipe = write_recipe(tmp_path, [chat("Q", "A")], sources=[{"path": "data", "transform": "fix:fix"}])
    first = packline.run(recipe)
    old = version_bytes(first)
    library.write_text("New")

    done = command("run", recipe, "--rebuild", "export", "--json")

    assert "export: 1 built, 0 reused" in done.stderr and "(a rebuild was asked for)" in done.stderr
    assert json.loads(done.stdout)["stages"]["pack"]["why"] == "a transform gave another result"
    assert version_bytes(first) == old
    assert json.loads(done.stdout)["fingerprint"] == packline.run(recipe).fingerprint != first.fingerprint
    assert parquet_rows(packline.run(recipe)) == parquet_rows(
        run(tmp_path / "b", [chat("Q", "A", system="New")])
    )


def test_an_unknown_stage_is_refused(tmp_path):
    with pytest.raises(RecipeError, match="Did you mean tokenize"):
        packline.run(write_recipe(tmp_path, [chat("Q", "A")]), rebuild=["tokenise"])


def test_a_source_that_changes_after_it_was_read_fails_the_run(tmp_path, monkeypatch):
    good = run(tmp_path, [chat("Q", "A")])
    warn_of_settings = tokenize.warn_of_settings

    def append(*arguments):
        write_lines(tmp_path / "data" / "chats.jsonl", [chat("Q", "A"), chat("Q", "B")])
        warn_of_settings(*arguments)

    monkeypatch.setattr(tokenize, "warn_of_settings", append)

    with pytest.raises(PacklineError, match=r"chats\.jsonl changed while"):
        run(tmp_path, pack={"length": 99})

    assert json.loads((tmp_path / "out" / "latest.json").read_text())["fingerprint"] == good.fingerprint


@pytest.mark.parametrize("compression", ["gzip", "snappy", "lz4", "zstd"])
def test_a_compressed_store_is_smaller_and_gives_the_same_bytes(tmp_path, compression):
    def size(folder):
        return sum(path.stat().st_size for path in folder.glob(".packline/tokenize/*/*.arrow"))

    lines, _ = messy_lines(60)
    plain = run(tmp_path / "a", lines, max_rejected=0.5)

    packed = run(tmp_path / "b", lines, max_rejected=0.5, shards={"compression": compression})

    assert version_bytes(packed) == version_bytes(plain)
    assert size(tmp_path / "b") < 0.8 * size(tmp_path / "a")
    assert list(built(run(tmp_path / "b", max_rejected=0.5, pack={"length": 200}))) == FROM_PACK
