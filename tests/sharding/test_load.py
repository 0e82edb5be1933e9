import json
import re
from pathlib import Path

import pytest

from tests.support import built
from tests.trainers.outputs import build, expected_rows


def looked_up(row, trainer):
    if "prompt_ids" in row:
        return 2 * row["prompt_ids"] + row["chosen_ids"] + row["rejected_ids"]
    if trainer == "megatron_bridge":
        lasts = {start - 1 for start in [*row["seq_start_id"], len(row["input_ids"])]}
        return [each for n, each in enumerate(row["input_ids"]) if n not in lasts]
    segments = row.get("segment_ids") or row.get("attention_mask") or [1] * len(row["input_ids"])
    return [each for each, segment in zip(row["input_ids"], segments, strict=True) if segment]


def plain_load(rows):
    return {
        "ids": sum(map(len, rows)),
        "distinct_ids": len(set().union(*rows)),
        "most_ids_in_a_row": max(map(len, rows)),
        "most_distinct_ids_in_a_row": max(len(set(row)) for row in rows),
    }


def loads_of(result):
    return json.loads(Path(result.manifest).read_text())["splits"]["train"]["embedding_shards"]


@pytest.mark.parametrize(
    ("trainer", "kind", "shards"),
    [
        *[("generic", "chats", 4), ("generic", "chats", 1), ("yizhao", "chats", 7)],
        *[("megatron_bridge", "chats", 3), ("megatron", "texts", 300), ("trl", "pairs", 5)],
    ],
)
def test_the_load_of_each_shard_is_that_of_a_plain_count(tmp_path, trainer, kind, shards):
    result = build(tmp_path, kind, {"trainer": trainer, "embedding_shards": shards})

    rows = [looked_up(row, trainer) for row in expected_rows(result, kind, trainer)]
    assert len(result.splits["train"]["files"]) > 1
    assert loads_of(result) == [
        plain_load([[each for each in row if each % shards == shard] for row in rows])
        for shard in range(shards)
    ]
    assert sum(load["ids"] for load in loads_of(result)) == result.splits["train"]["tokens"]


def test_a_rerun_keeps_the_loads_and_its_report_shows_them(tmp_path):
    loads = loads_of(build(tmp_path, "chats", {"embedding_shards": 2}))

    again = build(tmp_path, "chats", {"embedding_shards": 2})

    table = Path(again.report).read_text().split("Embedding shards")[1].split("</table>")[0]
    assert (built(again), loads_of(again)) == ({}, loads)
    assert re.findall(r">([\d,]+)<", table) == [
        f"{number:,}" for shard, load in enumerate(loads) for number in (shard, *load.values())
    ]


def test_the_loads_come_back_with_a_lost_manifest(tmp_path):
    first = build(tmp_path, "chats", {"embedding_shards": 2})
    loads = loads_of(first)
    Path(first.manifest).unlink()

    assert loads_of(build(tmp_path, "chats", {"embedding_shards": 2})) == loads
