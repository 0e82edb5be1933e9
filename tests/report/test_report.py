"""report.html, read as a browser would read it, against counts made the plain way."""

import random
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import packline
from packline.packing.lengths import BIN_ENDS, measure, summed
from tests.support import (
    SMALL,
    built,
    chat,
    from_tokens,
    messy_lines,
    printed_lines,
    random_chats,
    run,
    write_lines,
    write_recipe,
)
from tests.trainers.outputs import RECORDS, build, samples_of

MARKUP = '</pre></td><script>alert("x")</script><img src=x onerror=alert(1)>{{ 7 * 7 }}'


class Page(HTMLParser):
    """`rows` has the cells of the table under each heading, and `texts` each element's text by its tag."""

    def __init__(self, result):
        super().__init__()
        self.rows, self.texts, self.attributes, self._open = {}, {}, set(), []
        self.feed(Path(result.report).read_text())
        self.warnings = self.texts.get("li", [])

    def handle_starttag(self, tag, attributes):
        self.attributes |= {name for name, _ in attributes}
        self.texts.setdefault(tag, []).append("")
        self._open += [tag] * (tag != "meta")
        if tag == "tr":
            self._table.append([])

    def handle_data(self, text):
        for tag in set(self._open):
            self.texts[tag][-1] += text

    def handle_endtag(self, tag):
        assert self._open.pop() == tag
        if tag in ("h2", "h3"):
            self._table = self.rows[self.texts[tag][-1]] = []
        elif tag == "td" and self.texts[tag][-1]:
            self._table[-1].append(self.texts[tag][-1])

    def histogram(self, title):
        return {tuple(map(int, edges.split("–"))): int(count) for edges, count in self.rows[title]}


def assert_counts(histogram, values):
    assert sum(histogram.values()) == len(values)
    assert histogram == {edges: sum(edges[0] <= each <= edges[-1] for each in values) for edges in histogram}


def test_every_record_has_a_fate_and_a_source(tmp_path):
    lines, reasons = messy_lines(60)
    write_lines(tmp_path / "more.jsonl", [chat("Q", "A", good=n == 0) for n in range(3)])
    sources = [{"path": "data", "name": "messy"}, {"path": "more.jsonl", "where": {"good": True}}]

    result = run(tmp_path, lines, sources=sources, **SMALL)

    page, kept = Page(result), 60 - len(reasons)
    assert {label: int(count) for label, count, _ in page.rows["Records"]} == {
        "read": 63,
        "kept in full": kept + 1,
        **{f"rejected: {reason}": list(reasons.values()).count(reason) for reason in reasons.values()},
        "filtered: where": 2,
    }
    messy, more = page.rows["Sources"][1:]
    assert messy[:5] == ["messy", "60", str(kept), str(len(reasons)), "0"]
    assert more[:5] == ["more.jsonl", "3", "1", "0", "2"]
    assert sum(int(row[6].replace(",", "")) for row in (messy, more)) == result.splits["train"]["tokens"]
    shown = {int(line): reason for file, line, reason, _ in page.rows["First rejects"][1:] if "chats" in file}
    assert shown.items() <= reasons.items() and set(shown.values()) == set(reasons.values())


def test_the_mix_names_each_source_as_the_table_of_sources_does(tmp_path):
    sources = [{"path": "data", "repeat": 2}, {"path": "data", "name": "again"}]

    page = Page(run(tmp_path, [chat("Q", "A")], sources=sources))

    for table in ("Sources", "Mix"):
        assert [row[0] for row in page.rows[table][1:]] == ["data", "again"]


def test_lengths_and_shares_are_those_of_the_records_also_when_all_is_reused(tmp_path):
    samples = [each for record in RECORDS["chats"] for each in samples_of(record)]
    kept = [each for each in samples if len(each.ids) <= 64]
    tokens, trained = sum(len(each.ids) for each in kept), [sum(each.trained) for each in kept]
    build(tmp_path, "chats", {}, pack={"length": 64}, **SMALL)

    result = build(tmp_path, "chats", {}, pack={"length": 64}, **SMALL)

    page = Page(result)
    assert not built(result) and len(kept) < len(samples)
    assert_counts(page.histogram("Tokens in a sample, before the limit"), [len(each.ids) for each in samples])
    assert_counts(page.histogram("Trained tokens in a kept sample"), trained)
    padding = 1 - tokens / (64 * result.splits["train"]["rows"])
    assert page.rows["Splits"][1][-2:] == [f"{padding:.1%}", f"{sum(trained) / tokens:.1%}"]
    assert [row[:3] for row in page.rows["Stages"][1:]] == [
        [name, "0", str(stage["reused"])] for name, stage in result.stages.items()
    ]


@pytest.mark.parametrize("seed", range(20))
def test_measuring_a_shard_equals_counting_each_sample(seed):
    rng = random.Random(seed)
    plain = [[(rng.randrange(9), rng.random() < 0.5) for _ in range(rng.randint(1, 30))] for _ in range(25)]
    kept = [rng.randint(-1, len(sample)) for sample in plain]
    ids, trained = zip(*(token for sample in plain for token in sample), strict=True)
    samples = from_tokens(ids, trained, list(map(len, plain)))

    lengths = measure(samples, np.array(kept), [3, 5])

    targets = [[id for id, on in each[1:n] if on] for each, n in zip(plain, kept, strict=True) if n > 0]
    sizes = [len(each) for each, n in zip(plain, kept, strict=True) if n >= 0]
    bins = list(zip([0, *BIN_ENDS[:-1] + 1], BIN_ENDS, strict=True))
    assert_counts(dict(zip(bins, summed([lengths.whole]), strict=True)), sizes)
    assert_counts(dict(zip(bins, summed([lengths.trained]), strict=True)), list(map(len, targets)))
    assert lengths.unstopped == sum(not {3, 5} & set(each) for each in targets)


@pytest.mark.parametrize("trainer", ["generic", "trl", "mindformers", "yizhao", "megatron_bridge"])
def test_the_trained_tokens_are_highlighted(tmp_path, trainer):
    page = Page(run(tmp_path, [chat("Why blue?", "Water 茶")], output={"trainer": trainer}))

    [_, text] = page.texts["pre"]  # the first has the lines that load it
    assert "Why blue?" in text
    assert "".join(page.texts["mark"][1:]) == "Water 茶<|im_end|>"  # the first is the legend


@pytest.mark.parametrize(
    ("changes", "warnings"),
    [
        ({}, []),
        ({"pack": {"length": 40, "overflow": "truncate"}}, ["Much truncation", "No trained stop token"]),
        ({"pack": {"length": 48}}, ["Many rejects"]),
        ({"pack": {"strategy": "none"}}, ["Much padding"]),
        ({"sources": [{"path": "data"}] * 2, "curate": {"dedup": "exact"}}, ["Nothing is kept"]),
        ({"sources": [{"path": "data"}, {"path": "data", "repeat": 0}]}, []),
        ({"chat": {"variables": {"tinking": True}}}, ["chat.variables"]),
        ({"output": {"embedding_shards": 64}}, ["Uneven embedding load"]),
    ],
)
def test_it_warns_of_what_looks_wrong(tmp_path, changes, warnings):
    said = Page(run(tmp_path, random_chats(40, most_words=8), max_rejected=1, **changes)).warnings

    assert all(any(each.startswith(start) for each in said) for start in warnings), said
    assert bool(said) == bool(warnings)


def test_it_warns_when_little_is_trained(tmp_path):
    [said] = Page(run(tmp_path, [chat("chain " * 100, "A")], pack={"length": 999})).warnings

    assert said.startswith("Little is trained")


def test_users_text_stays_text_and_the_page_needs_nothing_else(tmp_path):
    bad = {"messages": [{"role": "<script>", "content": "x"}]}
    write_lines(tmp_path / "<img src=x>.jsonl", [chat(MARKUP, MARKUP + "\x1b\u202e"), bad])
    settings = {"chat": {"variables": {"x": MARKUP}}, "output": {"path": "<b>"}, "pack": {"length": 999}}

    page = Page(run(tmp_path, sources=[{"path": "*.jsonl", "name": "<b>"}], max_rejected=1, **settings))

    assert not {"script", "img", "link", "a", "b"} & page.texts.keys()
    assert not {"src", "href", "onerror"} & page.attributes
    assert page.texts["pre"][1].count(MARKUP) == 2
    assert not {"\x1b", "\u202e"} & set(page.texts["pre"][1])
    assert "<img src=x>.jsonl" in page.rows["First rejects"][1][0]


def test_it_says_where_the_records_are_how_to_load_them_and_what_became_of_latest(tmp_path):
    first = run(tmp_path, [chat("Q", "Stays"), chat("Why", "Goes")])
    recipe = write_recipe(tmp_path, [chat("Q", "Stays"), chat("So", "Comes")], pack={"length": 99})

    trial = packline.run(recipe, publish=False)

    page = Page(trial)
    assert page.texts["strong"][0] == trial.publication and "not published" in trial.publication
    assert {trial.output, f"packline tag {tmp_path / 'out'} latest {trial.fingerprint}"} <= set(
        page.texts["code"]
    )
    assert page.texts["pre"][0] == printed_lines(trial)
    assert ["pack.length", "256", "99"] in page.rows[f"Changes since {first.fingerprint}"]
    added, removed = page.rows["First changed records"][1:]
    assert (added[:3], removed[:3]) == (["added", "chats.jsonl", "2"], ["removed", "chats.jsonl", "2"])
    assert "Comes" in added[-1] and "Goes" not in Path(trial.report).read_text()  # it may be meant to go
    assert Page(packline.run(recipe)).texts["strong"][0].startswith("This version became the latest")
    assert not [title for title in Page(packline.run(recipe)).rows if title.startswith("Changes")]


def test_it_lists_cut_records_and_warnings_and_marks_just_the_samples_that_are_cut(tmp_path):
    records = [chat("Q", "A"), chat("Go on", "chain " * 99), chat("<|im_end|>", "A")]
    pack = {"length": 64, "overflow": "truncate", "strategy": "none"}

    page = Page(run(tmp_path, records, pack=pack, shards={"source_size": 100}))

    assert [row[1:3] for row in page.rows["First cut records"][1:]] == [["2", "truncated"]]
    assert [row[1:3] for row in page.rows["First records with a warning"][1:]] == [["3", "typed_control"]]
    assert [text.split(":")[0] for text in page.texts["p"] if "Cut to fit" in text] == ["chats.jsonl, line 2"]
    assert page.rows["Sources"][1][5] == "1"


def test_a_failed_run_has_a_report_of_the_cause_the_counts_the_first_lines_and_the_remedy(tmp_path):
    good = run(tmp_path, [chat("Q", "A")])

    with pytest.raises(packline.PacklineError) as caught:
        run(tmp_path, [chat("Q", "A")] * 21 + ["{" + MARKUP] * 80)

    page = Page(caught.value)
    assert page.texts["p"][2:5] == list(caught.value.args) and "80 of 101" in page.texts["p"][2]
    assert [row[:2] for row in page.rows["Records"]] == [
        ["read", "101"],
        ["kept so far", "21"],
        ["rejected: broken_json", "80"],
    ]
    assert [row[1] for row in page.rows["First rejects"][1:]] == ["22", "23", "24", "25", "26"]
    assert good.output in page.texts["code"] and "script" not in page.texts


def test_what_looks_wrong_is_also_logged(tmp_path, caplog):
    run(tmp_path, [chat("chain " * 100, "A")], pack={"length": 999})

    assert [each.message[:17] for each in caplog.records if each.levelname == "WARNING"] == [
        "Little is trained"
    ]
