"""The promises, through `packline.run`."""

import hashlib
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import sentencepiece

import packline
from packline import PacklineError, Recipe, RecipeError
from tests.chat.small_templates import HIDDEN_RULE
from tests.support import (
    EXAMPLE_MODEL,
    SMALL,
    built,
    chat,
    messy_lines,
    origins,
    parquet_rows,
    random_chats,
    read_lines,
    run,
    samples,
    version_bytes,
    write_lines,
    write_recipe,
)
from tests.tokenizers.samples import byte_level_spec

MODEL = sentencepiece.SentencePieceProcessor(model_file=str(EXAMPLE_MODEL))


def chatml(record):
    return "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in record["messages"])


@pytest.mark.parametrize("strategy", ["best_fit", "in_order", "none"])
def test_every_record_is_a_sample_that_traces_to_its_line_or_is_listed(tmp_path, strategy):
    files = {tmp_path / "data" / f"{n}.jsonl": messy_lines(80, seed=n) for n in range(2)}
    for path, (lines, _) in files.items():
        write_lines(path, lines)

    result = run(tmp_path, pack={"strategy": strategy}, output={"max_shard_size": "40KB"}, **SMALL)

    expected = [(str(path), *each) for path, (_, reasons) in files.items() for each in reasons.items()]
    assert [(each["file"], each["line"], each["reason"]) for each in read_lines(result.rejects)] == expected
    assert result.records["rejected"] == Counter(reason for *_, reason in expected)
    assert (result.records["read"], result.records["kept"]) == (160, 160 - len(expected))

    inputs = list(files.values())
    traced = [(origin["input"], origin["line"]) for origin in origins(result)]
    kept = [
        (n, line) for n, (_, reasons) in enumerate(inputs) for line in range(1, 81) if line not in reasons
    ]
    assert sorted(traced) == kept
    assert (traced == kept) == (strategy != "best_fit")
    tokens = trained = 0
    for (n, line), (ids, labels) in zip(traced, samples(result), strict=True):
        record = json.loads(inputs[n][0][line - 1])
        assert ids == MODEL.encode(chatml(record))
        assert MODEL.decode(labels) == "".join(m["content"] + "<|im_end|>" for m in record["messages"][1::2])
        tokens, trained = tokens + len(ids), trained + len(labels)
    split = result.splits["train"]
    assert (split["samples"], split["tokens"], split["trained_tokens"]) == (len(kept), tokens, trained)
    assert split["rows"] == len(parquet_rows(result))


@pytest.mark.parametrize(
    "changes",
    [
        {"output": {"max_shard_size": "40KB"}},
        {"pack": {"strategy": "in_order"}, "output": {"trainer": "yizhao", "max_shard_size": "40KB"}},
        {
            "pack": {"strategy": "none", "shuffle": True},
            "output": {
                "trainer": "trl",
                "format": "tfrecord",
                "compression": "gzip",
                "max_shard_size": "40KB",
            },
        },
    ],
    ids=["shuffled parquet", "ordered mindrecord", "unpacked tfrecord"],
)
@pytest.mark.parametrize(
    "engine",
    [{"workers": 2}, pytest.param({"kind": "spark"}, marks=pytest.mark.slow)],
    ids=["two workers", "spark"],
)
@pytest.mark.slow
def test_every_engine_writes_the_same_bytes_in_any_folder(tmp_path, request, engine, changes):
    if engine.get("kind") == "spark":
        request.getfixturevalue("spark")
    lines, reasons = messy_lines(160)
    # Rejects stand first and last in some shard, whichever way these lines are cut.
    lines[40:40] = [lines[0]] * 250

    plain = run(tmp_path / "a", lines, **changes, **SMALL | {"max_rejected": 1})
    other = run(tmp_path / "b", lines, engine=engine, **changes, **SMALL | {"max_rejected": 1})

    assert min(built(other).values()) >= 3
    assert other.records["kept"] == 160 - len(reasons)
    assert version_bytes(other) == version_bytes(plain)
    assert Path(other.rejects).read_text().replace("/b/data/", "/a/data/") == Path(plain.rejects).read_text()


@pytest.mark.parametrize("pack", [{}, {"strategy": "in_order"}, {"strategy": "none", "shuffle": True}])
def test_rows_do_not_depend_on_how_the_input_is_cut_or_saved(tmp_path, pack):
    records = random_chats(100, most_words=8)
    plain = run(tmp_path / "a", records, pack=pack)
    saved = "\ufeff" + "\r\n\r\n".join(map(json.dumps, records))
    (tmp_path / "b" / "data").mkdir(parents=True)
    (tmp_path / "b" / "data" / "chats.jsonl").write_bytes(saved.encode())

    other = run(tmp_path / "b", pack=pack, shards={"source_size": 150})

    assert other.records == plain.records
    assert parquet_rows(other) == parquet_rows(plain)
    assert [each["line"] for each in origins(other)] == [2 * each["line"] - 1 for each in origins(plain)]


def test_a_shuffle_follows_its_seed_and_mixes_the_whole_input(tmp_path):
    records = random_chats(300, most_words=4)

    orders = [
        [each["line"] for each in origins(run(tmp_path, records, pack={"seed": seed}, **SMALL))]
        for seed in (0, 1)
    ]

    assert orders[0] != orders[1]
    assert min(orders[0][:40]) < 50 < 250 < max(orders[0][:40])


def test_more_groups_than_samples_fill_no_empty_file(tmp_path):
    result = run(tmp_path, random_chats(6, most_words=4), shards={"group_tokens": 1})

    assert len(list(samples(result))) == 6


def test_truncation_keeps_what_fits_and_lists_what_it_cut(tmp_path):
    records = [chat("Q", "chain " * 99, id="cut"), chat("chain " * 99, "A", id=7), chat("Q", "A")]

    result = run(tmp_path, records, pack={"length": 32, "overflow": "truncate", "strategy": "none"}, **SMALL)

    ids, labels = next(samples(result))
    assert ids == MODEL.encode(chatml(records[0]))[:32]
    assert labels == ids[-len(labels) :]
    assert result.records == {
        "read": 3,
        "kept": 2,
        "rejected": {"nothing_to_train": 1},
        "filtered": {},
        "truncated": 1,
        "warnings": {},
    }
    assert [each["id"] for each in read_lines(result.rejects)] == [7]
    assert [each["id"] for each in read_lines(Path(result.rejects).with_name("truncated.jsonl"))] == ["cut"]


@pytest.mark.parametrize(("trainer", "spare"), [("generic", 0), ("yizhao", 1)])
def test_a_chat_that_just_fills_a_row_is_kept(tmp_path, trainer, spare):
    records = [chat("Why is water blue", "It is")]
    length = len(MODEL.encode(chatml(records[0]))) - spare

    assert run(tmp_path, records, pack={"length": length}, output={"trainer": trainer}).records["kept"] == 1
    with pytest.raises(PacklineError, match="too_long"):
        run(tmp_path, pack={"length": length - 1}, output={"trainer": trainer})


@pytest.mark.parametrize(
    ("records", "changes", "message"),
    [
        ([chat("Q", "A"), "{"], {}, r"(?s)chats\.jsonl, line 2.*set max_rejected to 0\.5"),
        ([chat("Q", "A"), chat("Q", "so " * 300)], {}, r"(?s)line 2.*Raise pack\.length"),
        (
            [chat("Q", "A"), chat("Q", "so " * 300)],
            {"pack": {"overflow": "error"}, "max_rejected": 1},
            "line 2",
        ),
        ([{"body": "x"}], {"max_rejected": 1}, r"(?s)All 1 records.*'messages'.*'body'"),
        (
            [{"text": "x"}],
            {"sources": [{"path": "data", "schema": "messages"}]},
            r"(?s)All 1 records.*'messages'.*'text'",
        ),
        ([""], {}, "holds no record"),
    ],
)
def test_a_run_that_loses_too_much_says_why_and_leaves_the_last_good_output(
    tmp_path, records, changes, message
):
    good = run(tmp_path, [chat("Q", "A")])

    with pytest.raises(PacklineError, match=message) as caught:
        run(tmp_path, records, **changes)

    assert not isinstance(caught.value, RecipeError)
    assert json.loads((tmp_path / "out" / "latest.json").read_text())["fingerprint"] == good.fingerprint
    assert {path.name for path in (tmp_path / "out").glob("[!.]*")} == {
        "latest.json",
        "runs",
        good.fingerprint,
    }
    assert len(list(tmp_path.glob("out/runs/*/rejects.jsonl"))) == 2


def test_a_share_equal_to_max_rejected_passes(tmp_path):
    assert run(tmp_path, [chat("Q", "A")] * 99 + ["{"]).records["kept"] == 99


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sources": [{"path": "nowhere"}]}, r"sources\[0\]\.path"),
        ({"tokenizer": {"path": "./nowhere"}}, r"tokenizer\.path"),
        ({"tokenizer": {"path": "data/chats.jsonl"}}, "is not a whole tokenizer"),
        ({"tokenizer": {"eos_token": "<nothing>"}}, r"tokenizer\.eos_token"),
        ({"tokenizer": {"path": "~nobody-here/x"}}, "does not exist"),
        ({"chat": {"template": "chatlm"}}, "chatml"),
        ({"chat": {"template": "yizhao"}}, "lacks"),
        ({"output": {"path": "recipe.yaml"}}, "is a file"),
    ],
)
def test_a_recipe_that_points_at_the_wrong_thing_is_refused_before_any_work(tmp_path, changes, message):
    with pytest.raises(RecipeError, match=message):
        run(tmp_path, [chat("Q", "A")], **changes)

    assert sorted(os.listdir(tmp_path)) == ["data", "recipe.yaml"]


def test_two_files_with_the_same_content_are_both_kept_and_traced(tmp_path):
    for name in "ab":
        write_lines(tmp_path / "data" / f"{name}.jsonl", [chat("Q", "A"), "{"])

    result = run(tmp_path, max_rejected=0.5)

    assert sorted(origin["input"] for origin in origins(result)) == [0, 1]
    assert [Path(each["file"]).name for each in read_lines(result.rejects)] == ["a.jsonl", "b.jsonl"]


def test_a_source_that_takes_in_the_output_folder_reads_the_data_there_but_no_rejects(tmp_path):
    write_lines(tmp_path / "runs" / "chats.jsonl", [chat("Q", "A"), "{"])
    settings = {"sources": [{"path": "."}], "output": {"path": "."}, "store": ".", "max_rejected": 0.5}

    assert [run(tmp_path, **settings).records["read"] for _ in range(2)] == [2, 2]


def test_a_tokenizer_that_would_reject_every_chat_is_refused_at_once(tmp_path):
    spec = byte_level_spec(normalized=True) | {"normalizer": {"type": "Prepend", "prepend": "▁"}}
    (tmp_path / "odd.json").write_text(json.dumps(spec))

    with pytest.raises(RecipeError, match="tags as their own tokens"):
        run(tmp_path, [chat("Q", "A")], tokenizer={"path": "odd.json"})


def test_the_manifest_describes_the_files_and_names_no_folder(tmp_path):
    result = run(tmp_path, [chat("Q", "A")], output={"format": "mindrecord"})

    text = Path(result.manifest).read_text()
    manifest = json.loads(text)
    [file] = manifest["splits"]["train"]["files"]
    listed = [file["file"], *file["companions"], file["origins"], file["blocks"], *manifest["other_files"]]
    described = {each["name"]: each for each in listed}
    assert (manifest["format_version"], manifest["settings"]["pack"]["length"]) == (1, 256)
    assert described == {
        name: {"name": name, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in version_bytes(result).items()
        if name != "manifest.json"
    }
    assert str(tmp_path) not in text


def test_a_run_for_an_earlier_day_does_not_move_latest_back(tmp_path):
    for day in ("2026-01-01", "2026-01-02"):
        write_lines(tmp_path / day / "chats.jsonl", [chat("Q", day)])
    recipe = Recipe.load(write_recipe(tmp_path, sources=[{"path": "{{ ds }}"}]))

    newer, older = packline.run(recipe, date="2026-01-02"), packline.run(recipe, date="2026-01-01")

    assert older.fingerprint != newer.fingerprint
    assert Path(older.manifest).exists()
    assert json.loads((tmp_path / "out" / "latest.json").read_text())["fingerprint"] == newer.fingerprint


def test_a_template_rule_on_content_is_followed_in_every_shard(tmp_path):
    (tmp_path / "odd.jinja").write_text(HIDDEN_RULE)
    records = [chat("oo", "A"), chat("Q", "A")] * 50
    settings = {"pack": {"strategy": "none"}, "engine": {"workers": 2}, "shards": {"source_size": 1000}}

    result = run(tmp_path, records, chat={"template": "odd.jinja"}, **settings)

    texts = [MODEL.decode(ids) for ids, _ in samples(result)]
    assert texts == [chatml(record).replace("oo", "!oo") for record in records]


def test_users_text_stays_text_in_the_report_and_the_rejects(tmp_path):
    bad = {"id": "\ud800\u2028", "messages": [{"role": "<script>alert(1)</script>", "content": ""}]}

    result = run(tmp_path, [chat("Q", "A"), json.dumps(bad)], max_rejected=0.5)

    assert "&lt;script&gt;alert" in Path(result.report).read_text()
    assert "<script>" not in Path(result.report).read_text()
    assert [json.loads(line)["id"] for line in Path(result.rejects).read_text().splitlines()] == [bad["id"]]


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_loads_no_framework(tmp_path):
    recipe = write_recipe(tmp_path, random_chats(50, most_words=8), engine={"workers": 2}, **SMALL)
    (tmp_path / "script.py").write_text(
        "import sys, packline\n"
        "print(sorted({'numpy', 'tokenizers', 'pyspark'} & set(sys.modules)))\n"
        f"print(packline.run({str(recipe)!r}).records['kept'])\n"
        "print(sorted({'airflow', 'pyspark', 'transformers', 'mindspore'} & set(sys.modules)))\n"
    )

    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "[]\n50\n[]\n"
