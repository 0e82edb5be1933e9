"""Export tokenizes each shard that it builds, where nothing lies between the two stages."""

import gzip
from itertools import islice

import pytest

from packline import PacklineError, Recipe
from packline.pipeline import STAGES, begin, run_stages
from packline.runs.outcome.result import finish
from packline.sizes import growing_sizes
from packline.store.shards import Store
from tests.support import (
    built,
    chat,
    messy_lines,
    random_chats,
    run,
    version_bytes,
    write_lines,
    write_recipe,
)

SMALL = {"source_size": 2000}


@pytest.fixture
def kinds_read(monkeypatch):
    kinds, batches = [], Store.batches
    monkeypatch.setattr(
        Store, "batches", lambda store, shard: kinds.append(shard.kind) or batches(store, shard)
    )
    return kinds


def test_one_pass_reads_no_example_back_and_equals_a_task_for_each_stage(tmp_path, kinds_read):
    lines, keys = messy_lines(60)[0], {"shards": SMALL, "max_rejected": 1, "curate": {}}
    together = run(tmp_path / "a", lines, **keys)
    assert "export" not in kinds_read

    started = begin(Recipe.load(write_recipe(tmp_path / "b", lines, **keys)), None)
    for stage in STAGES:
        run_stages(started, [stage])
    apart = finish(started, list(STAGES))

    assert "export" in kinds_read
    assert (version_bytes(together), built(together)) == (version_bytes(apart), built(apart))


@pytest.mark.parametrize("curate", [{"redact": ["email"]}, {"filters": [{"pattern": "a@b"}]}])
def test_text_that_curate_removes_is_never_tokenized(tmp_path, curate):
    result = run(tmp_path, [*random_chats(30), chat("Write to a@b.org", "Yes")], shards=SMALL, curate=curate)

    assert len(list(tmp_path.glob(".packline/tokenize/*/*.json"))) == built(result)["export"]


@pytest.mark.parametrize("output", [{"trainer": "megatron"}, {"keep": ["misspelt"]}])
def test_nothing_is_tokenized_for_a_run_that_export_will_stop(tmp_path, output):
    with pytest.raises(PacklineError):
        run(tmp_path, random_chats(30), shards=SMALL, output=output)

    assert not (tmp_path / ".packline" / "tokenize").exists()


def test_the_parts_of_a_file_double_in_size():
    assert list(islice(growing_sizes(16_000_000), 7)) == [n * 1_000_000 for n in (1, 1, 2, 4, 8, 16, 16)]
    assert list(islice(growing_sizes(2000), 2)) == [2000, 2000]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_file_far_smaller_than_a_shard_gives_several_which_stay_when_it_grows(tmp_path, monkeypatch, name):
    def save(count):
        path = write_lines(tmp_path / "data" / name, random_chats(count))
        path.write_bytes(gzip.compress(path.read_bytes()) if name.endswith("gz") else path.read_bytes())

    monkeypatch.setattr("packline.sizes._FIRST_PART_BYTES", 2000)
    monkeypatch.setattr("packline.stages.export.shards.CHUNK_BYTES", 500)
    save(40)
    first = run(tmp_path)
    save(42)

    assert built(first)["tokenize"] >= 3
    assert built(run(tmp_path))["tokenize"] == 1
