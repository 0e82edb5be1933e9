"""Text, preference pairs and warnings, through `packline.run`."""

import random
import shutil
from itertools import groupby, pairwise
from pathlib import Path

import pytest
import sentencepiece

from packline import PacklineError, Recipe, RecipeError, pipeline
from tests.support import (
    EXAMPLE_MODEL,
    WORDS,
    YIZHAO,
    chat,
    origins,
    parquet_rows,
    read_lines,
    run,
    samples,
    version_bytes,
    write_recipe,
)

MODEL = sentencepiece.SentencePieceProcessor(model_file=str(EXAMPLE_MODEL))
SMALL = {"shards": {"source_size": 900, "group_tokens": 500}, "max_rejected": 1}
NO_TEMPLATE = {"chat": {"template": None}}


def texts(count, most_words=60):
    rng = random.Random(0)
    return [" ".join(["so", *rng.choices(WORDS, k=rng.randint(0, most_words))]) for _ in range(count)]


def documents(count):
    return [{"text": text} for text in texts(count)]


def pairs(count):
    return [
        {"prompt": text, "chosen": f"yes {n}", "rejected": f"no {text}"}
        for n, text in enumerate(texts(count, 8))
    ]


def framed(text):
    return MODEL.encode(text, add_bos=True, add_eos=True)


@pytest.mark.parametrize(
    "pack", [{"strategy": "concat"}, {"strategy": "concat", "shuffle": True}, {"strategy": "in_order"}, {}]
)
def test_text_is_split_by_default_and_every_token_is_in_the_output_once(tmp_path, pack):
    result = run(tmp_path, documents(60), pack={"length": 32} | pack, **NO_TEMPLATE, **SMALL)

    found = {}
    for origin, (ids, labels) in zip(origins(result), samples(result), strict=True):
        assert labels == ids[1:]
        found.setdefault(origin["line"], []).extend(ids)
    same = list if pack else sorted  # best_fit shuffles the pieces too
    assert {line: same(ids) for line, ids in found.items()} == {
        n: same(framed(text)) for n, text in enumerate(texts(60), 1)
    }
    assert (result.records["kept"], result.records["truncated"]) == (60, 0)
    if pack == {"strategy": "concat"}:
        assert list(found) == sorted(found)
        assert all(0 not in row["segment_ids"] for row in parquet_rows(result)[:-1])


def test_with_shifted_labels_every_token_of_a_split_text_is_predicted(tmp_path):
    output = {"trainer": "yizhao", "format": "parquet"}

    result = run(tmp_path, documents(20), pack={"length": 32, "strategy": "concat"}, output=output, **SMALL)

    slots = [
        slot for row in parquet_rows(result) for slot in zip(row["input_ids"], row["labels"], strict=True)
    ]
    expected = [pair for ids in map(framed, texts(20)) for pair in pairwise(ids)]
    assert [slot for slot in slots if slot[1] != -100] == expected


@pytest.mark.parametrize("pack", [{}, {"overflow": "split"}, {"strategy": "concat"}])
def test_a_chat_is_never_split(tmp_path, pack):
    long = "chain " * 99

    result = run(
        tmp_path, [{"text": long}, chat("Q", long), chat("Q", "A")], pack={"length": 32} | pack, **SMALL
    )

    assert [(each["line"], each["reason"]) for each in read_lines(result.rejects)] == [(2, "too_long")]
    assert [each["line"] for each in origins(result)].count(3) == 1


@pytest.mark.parametrize(
    ("overflow", "rejected", "truncated"), [("reject", {"too_long": 1}, 0), ("truncate", {}, 1)]
)
def test_a_long_text_follows_an_overflow_that_is_given(tmp_path, overflow, rejected, truncated):
    result = run(
        tmp_path,
        [{"text": "chain " * 99}, {"text": "so"}],
        pack={"length": 32, "overflow": overflow},
        **SMALL,
    )

    assert (result.records["rejected"], result.records["truncated"]) == (rejected, truncated)


@pytest.mark.parametrize("pack", [{}, {"strategy": "in_order"}, {"strategy": "none", "shuffle": True}])
def test_both_sides_of_a_pair_are_neighbours_in_one_row_and_chosen_is_first(tmp_path, pack):
    records = pairs(60)
    records[3]["rejected"], records[4]["chosen"], records[5]["chosen"] = " ", "", "chain " * 200

    result = run(tmp_path, records, pack=pack, chat={"train_on": "all"}, **SMALL)

    assert [(each["line"], each["reason"]) for each in read_lines(result.rejects)] == [
        (4, "empty_reply"),
        (5, "empty_reply"),
        (6, "too_long"),
    ]
    assert "With 'rejected'" in read_lines(result.rejects)[0]["message"]
    assert (result.records["kept"], result.splits["train"]["samples"]) == (57, 114)
    placed = zip(origins(result), samples(result), strict=True)
    for (_, line), sides in groupby(placed, lambda each: (each[0]["row"], each[0]["line"])):
        assert [MODEL.decode(labels) for _, (_, labels) in sides] == [
            records[line - 1][side] + "<|im_end|>" for side in ("chosen", "rejected")
        ]


@pytest.mark.parametrize(("train_on", "trained"), [("assistant", False), ("all", True)])
def test_replies_inside_a_prompt_are_trained_only_with_all_the_rest(tmp_path, train_on, trained):
    record = {"prompt": chat("Q", "earlier", "Q")["messages"], "completion": "A"}

    [(_, labels)] = samples(run(tmp_path, [record], chat={"train_on": train_on}))

    assert ("earlier" in MODEL.decode(labels)) == trained


def test_a_pair_is_cut_on_both_sides_and_must_still_differ(tmp_path):
    long = "chain " * 99
    sides = [("so", "no " + long), ("so " + long, "no " + long), (long + "so", long + "no")]
    records = [{"prompt": "Q", "chosen": chosen, "rejected": rejected} for chosen, rejected in sides]

    result = run(tmp_path, records, pack={"length": 64, "overflow": "truncate", "strategy": "none"}, **SMALL)

    short = len(MODEL.encode("<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\nso<|im_end|>\n"))
    assert [each["tokens"] for each in origins(result)] == [short, 64 - short, 32, 32]
    assert (result.records["truncated"], result.records["rejected"]) == (2, {"nothing_to_train": 1})


def test_a_pair_whose_difference_the_template_drops_is_rejected(tmp_path):
    chosen = {"role": "assistant", "content": "A", "reasoning_content": "Hm"}

    result = run(tmp_path, [*pairs(1), {"prompt": "Q", "chosen": chosen, "rejected": "A"}], **SMALL)

    assert result.records["rejected"] == {"bad_pair": 1}


@pytest.mark.parametrize(
    ("records", "changes", "error", "message"),
    [
        ([*pairs(2), chat("Q", "A")], {}, PacklineError, r"line 1 is a preference pair, but .*line 3 is not"),
        (pairs(1), {"output": {"trainer": "yizhao"}}, RecipeError, "would learn its rejected reply"),
        ([{"text": "so"}, chat("Q", "A")], NO_TEMPLATE, RecipeError, r"line 2: .*no chat template"),
        (
            [chat("Q", "A"), {"text": "so"}],
            {
                "tokenizer": {
                    "path": str(YIZHAO / "tokenizer.model"),
                    "pattern": ".|\\n",
                    "specials": ["<|im_start|>", "<|im_end|>"],
                }
            },
            RecipeError,
            r"line 2: .*tokenizer\.eos_token",
        ),
    ],
)
def test_records_that_the_recipe_cannot_serve_stop_the_run(tmp_path, records, changes, error, message):
    with pytest.raises(error, match=message):
        run(tmp_path, records, **changes)

    assert not list(tmp_path.glob(".packline/tokenize"))


@pytest.mark.parametrize(
    ("records", "pack"),
    [(documents(60), {"strategy": "concat", "length": 32}), (pairs(80), {})],
    ids=["text", "pairs"],
)
@pytest.mark.slow
def test_spark_writes_the_same_bytes(tmp_path, spark, records, pack):
    shards = {"shards": {"source_size": 3000, "group_tokens": 1500}}
    local = run(tmp_path / "a", records, pack=pack, **shards)

    other = run(tmp_path / "b", records, pack=pack, engine={"kind": "spark"}, **shards)

    assert other.stages["pack"]["built"] > 1
    assert version_bytes(other) == version_bytes(local)


def test_typed_control_strings_and_dropped_reasoning_are_counted_and_listed(tmp_path):
    thinking = chat("Q", "A", id="t")
    thinking["messages"][1]["reasoning_content"] = "Hm"

    result = run(tmp_path, [chat("Q", "A"), thinking, {"text": "a </s> b"}])

    listed = read_lines(Path(result.rejects).with_name("warnings.jsonl"))
    assert [(each["line"], each["reason"]) for each in listed] == [
        (2, "reasoning_dropped"),
        (3, "typed_control"),
    ]
    assert result.records["warnings"] == {"reasoning_dropped": 1, "typed_control": 1}
    assert (result.records["kept"], read_lines(result.rejects)) == (3, [])


@pytest.mark.parametrize(
    "changes",
    [
        {"chat": {"variables": {"mood": "sad"}}},
        {"chat": {"date": "2026-02-03"}},
        {"tokenizer": {"eos_token": "<|im_end|>"}},
        {"sources": [{"path": "data", "schema": "text"}]},
    ],
    ids=str,
)
def test_a_setting_that_changes_the_tokens_is_never_served_from_the_store(tmp_path, changes):
    (tmp_path / "t.jinja").write_text(
        "{{ mood }}{{ strftime_now('%F') }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"
    )
    template = {"template": "t.jinja"}
    first = run(tmp_path, [chat("Q", "A", text="T")], chat=template)

    second = run(tmp_path, **changes | {"chat": template | changes.get("chat", {})})

    assert second.fingerprint != first.fingerprint
    assert list(samples(second)) != list(samples(first))


def test_a_hub_name_is_resolved_once_and_workers_need_neither_it_nor_its_files(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    shutil.copy(EXAMPLE_MODEL, tmp_path / "cache")
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or tmp_path / "cache"
    )
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    recipe = write_recipe(
        tmp_path, documents(40), tokenizer={"path": "some/model"}, engine={"workers": 2}, **SMALL
    )

    started = pipeline.begin(Recipe.load(recipe), None)
    shutil.rmtree(tmp_path / "cache")
    with pipeline.open_engine(started) as engine:
        tokenized = [
            pipeline.run_stage(stage, started, engine) for stage in ("export", "curate", "tokenize")
        ][-1]

    assert asked == ["some/model"]
    assert tokenized.built > 2
    assert sum(shard.records for shard in tokenized.shards) == 40


@pytest.mark.parametrize("highest", [65_535, 65_536])
def test_the_highest_id_of_a_vocabulary_survives_the_store(tmp_path, highest):
    specials = {"<|endoftext|>": highest}
    tokenizer = {"path": str(YIZHAO / "tokenizer.model"), "pattern": r"\S+|\s+", "specials": specials}

    result = run(tmp_path, [{"text": "one"}, {"text": "two"}], tokenizer=tokenizer, chat={"template": None})

    assert [ids[-1] for ids, _ in samples(result)] == [highest, highest]
