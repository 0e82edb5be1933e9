"""`pack.multiple`, through a whole run."""

import json
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support import parquet_rows, samples
from tests.trainers.outputs import RECORDS, STOP, build, samples_of


def tally(result):
    return json.loads(Path(result.manifest).read_text())["splits"]["train"]["tally"]


@pytest.mark.parametrize(("kind", "multiple"), [("chats", 8), ("pairs", 64)])
def test_each_sample_is_padded_and_the_padding_has_no_loss(tmp_path, kind, multiple):
    meant = [sample for record in RECORDS[kind] for sample in samples_of(record)]

    result = build(tmp_path, kind, {}, pack={"multiple": multiple})

    assert sorted(samples(result)) == sorted(
        (ids + [STOP] * (-len(ids) % multiple), [each for each, on in zip(ids, trained, strict=True) if on])
        for ids, trained in meant
    )
    assert tally(result)["tokens"] == sum(len(each.ids) for each in meant)


@pytest.mark.parametrize("strategy", ["best_fit", "in_order", "concat"])
def test_megatron_bridge_gets_a_multiple_of_inputs_even_from_texts_that_are_cut(tmp_path, strategy):
    pack = {"multiple": 16, "length": 128, "strategy": strategy}

    result = build(tmp_path, "texts", {"trainer": "megatron_bridge"}, pack=pack)

    learned = []
    for row in parquet_rows(result):
        inputs = [b - a - 1 for a, b in pairwise([*row["seq_start_id"], len(row["input_ids"])])]
        assert sum(inputs) <= 128 and not any(each % 16 for each in inputs)
        learned += [each for each, on in zip(row["input_ids"][1:], row["loss_mask"], strict=False) if on]
    assert sorted(learned) == sorted(
        each for text in RECORDS["texts"] for each in samples_of(text)[0].ids[1:]
    )
