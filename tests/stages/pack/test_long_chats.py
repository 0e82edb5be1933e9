"""Chats that are split into samples, and chats that are trimmed, from the file to the output."""

import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest

from packline import PacklineError
from packline.cli import main
from tests.chat.small_templates import TEMPLATES
from tests.chat.test_splitting import SINCE_QUESTION, THREE, answer, question, random_trace, step
from tests.stages.curate.runs import assert_accounted_for, placed
from tests.support import EXAMPLE_MODEL, SMALL, built, read_lines, run, samples, version_bytes


def prepared(folder, chats=None, length=4096, overflow=None, chat=None, **changes):
    folder.mkdir(exist_ok=True)
    (folder / "t.jinja").write_text(TEMPLATES[SINCE_QUESTION])
    pack = {"length": length, "overflow": overflow, "strategy": "in_order"} | changes.pop("pack", {})
    records = chats and [{"messages": each} for each in chats]
    return run(folder, records, chat={"template": "t.jinja", **(chat or {})}, pack=pack, **changes)


def as_text(ids):
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_file=str(EXAMPLE_MODEL)).decode(ids)


def trained(result):
    """For each sample, the words that it trains."""
    return [" ".join(re.findall(r"[QART]\d+", as_text(labels))) for _, labels in samples(result)]


def lengths(result):
    return [len(ids) for ids, _ in samples(result)]


def cuts(result):
    return read_lines(Path(result.rejects).with_name("truncated.jsonl"))


def test_a_split_chat_is_one_record_and_the_report_counts_the_added_tokens(tmp_path, capsys):
    result = prepared(tmp_path, [THREE, THREE[:2]])

    assert trained(result) == ["R1 A1", "R2 A2", "R3 A3", "R1 A1"]
    assert (result.records["kept"], [line for _, line in placed(result)["train"]]) == (2, [1, 1, 1, 2])
    page = " ".join(Path(result.report).read_text().split())
    assert f"at their turns added {sum(lengths(result)[:2])} tokens" in page
    assert "became several samples: 1." in page
    main(["inspect", str(tmp_path / "recipe.yaml")])
    assert "line 1 (sample 2 of 3)" in capsys.readouterr().out


def test_diff_counts_records_and_not_samples(tmp_path, capsys):
    old, new = (prepared(tmp_path, chats) for chats in ([THREE], [THREE, THREE[2:]]))

    main(["diff", old.output, new.output, "--json"])

    records = json.loads(capsys.readouterr().out)["records"]
    assert (records["added"], records["removed"], records["unchanged"]) == (1, 0, 1)


def held_out_and_repeated(folder, **changes):
    chats = [[*THREE[:4], question(n), answer(n)] for n in range(3, 43)]
    for number, chat in enumerate(chats):
        chat[0] = question(100 + number)
    sources, curate = [{"path": "data", "repeat": 1.5}], {"splits": {"validation": 0.3}}
    return prepared(folder, chats, 256, sources=sources, curate=curate, **SMALL, **changes)


def test_a_records_samples_are_held_out_and_repeated_together(tmp_path):
    result = held_out_and_repeated(tmp_path)

    counts = {name: Counter(lines) for name, lines in placed(result).items()}
    assert not counts["train"].keys() & counts["validation"].keys()
    assert (set(counts["train"].values()), set(counts["validation"].values())) == ({3, 6}, {3})
    assert_accounted_for(result)


@pytest.mark.slow
def test_spark_gives_the_same_bytes(tmp_path, spark):
    local = held_out_and_repeated(tmp_path / "local")

    assert version_bytes(
        held_out_and_repeated(tmp_path / "spark", engine={"kind": "spark"})
    ) == version_bytes(local)


def test_the_samples_that_fit_are_kept_and_the_record_is_listed(tmp_path):
    second = lengths(prepared(tmp_path, [THREE]))[1]

    result = prepared(tmp_path, length=second)

    [cut] = cuts(result)
    assert (trained(result), result.records["kept"], cut["line"]) == (["R1 A1", "R2 A2"], 1, 1)
    assert "Samples kept whole: 2. Cut to fit: 0. The other samples are left out" in cut["message"]
    with pytest.raises(PacklineError, match="line 1"):
        prepared(tmp_path, length=second, overflow="error")


TRACE = [question(1), *step(1), *step(2), answer(3)]


def test_trim_ends_on_a_stop_token_at_every_length(tmp_path):
    [(whole, _)] = samples(prepared(tmp_path, [TRACE]))
    stop, found = whole[-1], []

    for length in range(len(whole), len(whole) // 4, -9):
        result = prepared(tmp_path, length=length, overflow="trim")
        [(ids, labels)] = samples(result)
        assert (ids, ids[-1], labels[-1]) == (whole[: len(ids)], stop, stop)
        assert len(cuts(result)) == (len(ids) < len(whole))
        found += trained(result)
        if found[-1] == "R1 A1":
            break

    assert list(dict.fromkeys(found)) == ["R1 A1 R2 A2 R3 A3", "R1 A1 R2 A2", "R1 A1"]


def test_trim_would_rather_end_with_an_answer_than_with_a_call(tmp_path):
    chat = [question(1), *step(1, False), answer(2, False), question(3), *step(3, False), answer(4, False)]
    [length] = lengths(prepared(tmp_path, [chat]))

    assert trained(prepared(tmp_path, length=length - 1, overflow="trim")) == ["A1 A2"]


def test_a_chat_whose_first_reply_does_not_fit_is_rejected_even_by_trim(tmp_path):
    chats = [THREE[:2], [question(1), answer(1, content="so " * 99), *THREE[2:]]]

    result = prepared(tmp_path, chats, 64, "trim", max_rejected=0.5)

    [reject] = read_lines(result.rejects)
    assert (reject["line"], reject["reason"]) == (2, "too_long")
    assert "Not even its first trained reply fits" in reject["message"]


@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_trimmed_random_traces_train_each_kept_reply_once_and_whole(tmp_path, train_on):
    rng = random.Random(train_on)
    chats = [random_trace(rng, 6) for _ in range(30)]
    whole = prepared(tmp_path, chats, chat={"train_on": train_on})
    starts = {tuple(ids[:n]) for ids, _ in samples(whole) for n in range(len(ids) + 1)}

    result = prepared(tmp_path, length=90, overflow="trim", chat={"train_on": train_on})

    stop = next(samples(whole))[0][-1]
    assert len(cuts(result)) > 10
    assert_accounted_for(result)
    replies = Counter()
    for (ids, labels), (_, line), words in zip(
        samples(result), placed(result)["train"], trained(result), strict=True
    ):
        assert tuple(ids) in starts
        assert ids[-1] == labels[-1] == stop
        assert words.split()[-1][0] == "A"
        replies.update((line, word) for word in words.split())
    assert set(replies.values()) == {1}


def test_another_length_tokenizes_again_only_the_shards_with_a_very_long_chat(tmp_path):
    long = [each for n in range(60) for each in (question(n), answer(n))]
    prepared(tmp_path / "short", [THREE], 200)
    first = prepared(tmp_path / "long", [long], 200)

    short, second = (prepared(tmp_path / name, length=4096) for name in ("short", "long"))

    assert "tokenize" not in built(short)
    assert built(second)["tokenize"] == 1
    assert trained(second) == [f"R{n} A{n}" for n in range(60)]
    assert 0 < len(trained(first)) < 60
    assert "tokenize" not in built(prepared(tmp_path / "long", length=200))


@pytest.mark.parametrize("overflow", ["reject", "trim"])
def test_a_trace_of_very_many_messages_is_rendered_only_as_far_as_a_row_reaches(tmp_path, overflow):
    trace = [question(0), *(each for n in range(1, 3000) for each in step(n)), answer(3000)]

    result = prepared(tmp_path, [trace, THREE[:2]], 300, overflow, max_rejected=0.5)

    [note] = [each for each in read_lines(result.rejects) + cuts(result) if each["line"] == 1]
    assert note["message"].startswith("The chat has over ")
    assert note["reason"] == {"reject": "too_long", "trim": "truncated"}[overflow]
