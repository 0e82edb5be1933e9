import json
from collections import Counter
from pathlib import Path

import pytest

from packline import PacklineError
from packline.cli.summary import summary
from tests.stages.curate.runs import assert_accounted_for, placed, removed
from tests.support import SMALL, built, chat, origins, random_chats, run, write_lines
from tests.trainers.outputs import pairs, texts

SOURCES = [{"path": f"{name}.jsonl", "name": name} for name in "ab"]


def mixed(tmp_path, weights, tokens=None, sources=SOURCES, **changes):
    pack = changes.pop("pack", {}) | {"mix": {"weights": weights, "tokens": tokens}}
    return run(tmp_path, sources=sources, pack=pack, **SMALL | changes)


def shares(result):
    return {each.pop("source"): each for each in json.loads(Path(result.manifest).read_text())["mix"]}


def write_both(tmp_path, make=lambda count: random_chats(count, most_words=6)):
    write_lines(tmp_path / "a.jsonl", make(20))
    write_lines(tmp_path / "b.jsonl", make(120)[20:])


@pytest.mark.parametrize(("repeat", "copies"), [(2.5, {2: 20, 3: 20}), (3, {3: 40}), (0.25, {1: 10})])
def test_repeat_is_whole_passes_and_a_seeded_part(tmp_path, repeat, copies):
    sources, records = [{"path": "data", "repeat": repeat}], random_chats(40, most_words=6)

    result = run(tmp_path, records, sources=sources, **SMALL)

    counts = Counter(placed(result)["train"])
    assert Counter(counts.values()) == copies
    assert len(removed(result, "not_drawn")) == 40 - len(counts)
    assert shares(result)["sources[0]"]["passes"] == repeat
    assert_accounted_for(result)
    assert Counter(placed(run(tmp_path, sources=sources))["train"]) == counts
    assert (Counter(placed(run(tmp_path, sources=sources, pack={"seed": 1}))["train"]) == counts) == (
        repeat == 3
    )


def test_no_row_holds_a_record_twice(tmp_path):
    records = [chat(f"Q{n}", "chain " * (n % 40 + 1)) for n in range(300)]

    result = run(tmp_path, records, sources=[{"path": "data", "repeat": 2.5}])

    assert len(result.splits["train"]["files"]) == 1
    assert len({(origin["row"], origin["line"]) for origin in origins(result)}) == 750


def test_in_order_a_source_has_its_passes_one_after_another(tmp_path):
    write_both(tmp_path)

    result = run(
        tmp_path, sources=[SOURCES[0] | {"repeat": 2}, SOURCES[1]], pack={"strategy": "in_order"}, **SMALL
    )

    a, b = ([(f"{name}.jsonl", n + 1) for n in range(count)] for name, count in [("a", 20), ("b", 100)])
    assert placed(result)["train"] == a + a + b


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (lambda count: random_chats(count, most_words=6), {}),
        (lambda count: random_chats(count, most_words=6), {"output": {"trainer": "yizhao"}}),
        (pairs, {"pack": {"length": 512}}),
        (texts, {"pack": {"strategy": "concat"}}),
        (texts, {"output": {"trainer": "megatron"}}),
    ],
    ids=["chats", "shifted", "pairs", "cut texts", "documents"],
)
def test_token_shares_are_those_asked_and_the_manifest_says_so(tmp_path, make, changes):
    write_both(tmp_path, make)

    result = mixed(tmp_path, {"a": 70, "b": 30}, 15_000, **changes)

    tokens = Counter()
    for origin in origins(result):
        tokens["ab"[origin["input"]]] += origin["tokens"]
    assert tokens == {"a": pytest.approx(10_500, rel=0.01), "b": pytest.approx(4500, rel=0.02)}
    a, b = shares(result).values()
    assert (a["tokens"], b["tokens"], a["token_share_asked"]) == (tokens["a"], tokens["b"], 0.7)
    assert a["token_share_reached"] == tokens["a"] / tokens.total() == pytest.approx(0.7, rel=0.01)
    one_pass = run(tmp_path, sources=SOURCES[:1], **SMALL | changes).splits["train"]["tokens"]
    assert a["passes"] == pytest.approx(tokens["a"] / one_pass) and a["passes"] > 2
    assert_accounted_for(result)


def test_a_new_mix_reuses_the_tokens_and_leaves_the_held_out_split_alone(tmp_path):
    write_both(tmp_path)
    curate = {"splits": {"validation": 0.3}}
    plain = run(tmp_path, sources=SOURCES, curate=curate, **SMALL)

    result = mixed(tmp_path, {"a": 0.5, "b": 0.5}, curate=curate)

    assert list(built(result)) == ["pack", "write", "verify"]
    assert result.stages["pack"]["reused"] > 0
    assert result.splits["train"]["tokens"] == pytest.approx(plain.splits["train"]["tokens"], rel=0.02)
    one, other = (
        [Path(file).read_bytes() for file in each.splits["validation"]["files"]] for each in (plain, result)
    )
    assert one == other
    assert "(50.00% asked)" in summary(result) and "<h2>Mix</h2>" in Path(result.report).read_text()
    assert_accounted_for(result)
    assert built(mixed(tmp_path, {"a": 0.5, "b": 0.5}, curate=curate)) == {}


def test_sources_of_one_name_share_its_weight_and_zero_lists_every_record(tmp_path):
    write_both(tmp_path)
    write_lines(tmp_path / "c.jsonl", [chat("Q", "A")])
    sources = [SOURCES[0], {"path": "c.jsonl", "name": "c"}, SOURCES[1] | {"name": "a"}]

    result = mixed(tmp_path, {"a": 1, "c": 0}, 4000, sources)

    assert {name for name, _ in placed(result)["train"]} == {"a.jsonl", "b.jsonl"}
    assert (list(shares(result)), shares(result)["c"]["passes"]) == (["a", "c"], 0)
    assert ("c.jsonl", 1) in removed(result, "not_drawn")


def test_a_small_draw_neither_inflates_the_share_of_rejects_nor_counts_what_it_left_as_cut(tmp_path):
    records = ["{", *(chat(f"Q{n}", "chain " * 30) for n in range(100))]
    pack = {"length": 40, "overflow": "truncate"}

    result = run(tmp_path, records, sources=[{"path": "data", "repeat": 0.05}], pack=pack)

    assert (result.records["kept"], result.records["truncated"]) == (5, 5)
    assert_accounted_for(result)


def test_a_share_that_cannot_be_reached_is_said(tmp_path, caplog):
    write_both(tmp_path, lambda count: [chat("Q", "A")] * count)
    each = run(tmp_path, sources=SOURCES[:1]).splits["train"]["tokens"] // 20

    mixed(tmp_path, {"a": 1, "b": 2}, 5 * each)
    assert "a has 25.00% of the tokens, not 33.33%" in caplog.text
    with pytest.raises(PacklineError, match=r"pack\.mix gets no token from a"):
        mixed(tmp_path, {"a": 1, "b": 99}, 5 * each)
    with pytest.raises(PacklineError, match="over 10,000 passes"):
        mixed(tmp_path, {"a": 1, "b": 1}, "1B")
    with pytest.raises(PacklineError, match=r"All 120 records were filtered"):
        mixed(tmp_path, {"a": 1, "b": 1}, 1)
