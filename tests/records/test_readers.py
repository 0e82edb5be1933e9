"""Each format's own reader opens a copy of an output, with the lines that `packline run` prints."""

import json
import shutil
from pathlib import Path

import pytest

from packline.places import place_of
from packline.records.formats import base
from packline.records.trainers.base import Tally
from packline.report.card import render_card
from packline.store.version import read_version
from tests.records.outputs import STOP, build, expected_rows, our_rows
from tests.support import YIZHAO, judge, printed_lines

pytestmark = pytest.mark.slow

CASES = [
    *((trainer, "chats") for trainer in ("generic", "trl", "mindformers", "yizhao", "megatron_bridge")),
    *[("megatron", "texts"), ("trl", "pairs")],
]


def copied(result, target):
    """The lines that load the records, for a copy that is all there is."""
    lines = printed_lines(result).split("from trl ")[0]
    shutil.copytree(result.output, target)
    shutil.rmtree(result.output)
    return lines.replace(result.output, str(target))


def load(folder, environment, scripts):
    (folder / "scripts.json").write_text(json.dumps(scripts))
    judge("lines", folder, environment=environment)
    return json.loads((folder / "loaded.json").read_text())


@pytest.mark.parametrize(
    ("environment", "outputs"),
    [
        (
            "transformers",
            [{"format": "parquet"}, {"compression": "zstd", "format": "parquet"}, {"format": "arrow"}],
        ),
        ("mindspore", [{"format": "mindrecord", "max_shard_size": "50KB"}]),
        ("tensorflow", [{"format": "tfrecord"}, {"format": "tfrecord", "compression": "gzip"}]),
        ("torch", [{"format": "mds"}]),
    ],
)
def test_every_trainers_rows_come_back_exactly_in(tmp_path, monkeypatch, environment, outputs):
    monkeypatch.setattr(base, "BLOCK_BYTES", 3000)  # several to a file
    scripts, expected = [], []
    for output in outputs:
        for trainer, kind in CASES:
            result = build(tmp_path, kind, output | {"trainer": trainer})
            assert len(result.splits["train"]["files"]) > 1
            expected.append(expected_rows(result, kind, trainer))
            # All have one name, which is what `datasets` goes by in its cache.
            scripts.append(copied(result, tmp_path / f"copy {len(scripts)} 茶" / "records"))

    assert load(tmp_path, environment, scripts) == expected


def test_spark_reads_the_parquet_files(tmp_path, spark):
    result = build(tmp_path, "chats", {})

    files = map(spark.read.parquet, result.splits["train"]["files"])

    assert [row.asDict() for file in files for row in file.collect()] == expected_rows(
        result, "chats", "generic"
    )


def test_megatron_reads_the_documents_and_blends_the_sources(tmp_path):
    result = build(tmp_path / "wide", "texts", {"trainer": "megatron"})
    assert len(result.splits["train"]["files"]) > 1
    expected = expected_rows(result, "texts", "megatron")
    small = {"path": str(YIZHAO / "tokenizer.model"), "preset": "yizhao"}
    narrow = build(
        tmp_path / "narrow", "texts", {"trainer": "megatron", "max_shard_size": "4KB"}, tokenizer=small
    )
    documents = our_rows(narrow)
    scripts = [copied(each, tmp_path / f"copy{n}") for n, each in enumerate([result, narrow])]
    blended = scripts[0] + BLEND

    wide_rows, narrow_rows, windows = load(tmp_path, "torch", [*scripts, blended])

    assert (wide_rows, narrow_rows) == (expected, documents)
    ends = {tuple(row["input_ids"][-2:]) for row in expected}
    assert len({window["dataset_id"] for window in windows}) == len(result.splits["train"]["files"])
    for window in windows:
        assert window["tokens"][1:] == window["labels"][:-1]
        assert {
            pair for pair in zip(window["tokens"], window["labels"], strict=True) if pair[1] == STOP
        } <= ends


BLEND = """
from types import SimpleNamespace
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
config = GPTDatasetConfig(
    blend=(prefixes, weights), split="1,0,0", random_seed=0, sequence_length=32,
    tokenizer=SimpleNamespace(eod=150_000, vocab_size=150_001, unique_identifiers={}),
    reset_position_ids=True, reset_attention_mask=False, eod_mask_loss=False, create_attention_mask=False,
)
blend = BlendedMegatronDatasetBuilder(GPTDataset, [100, 0, 0], lambda: True, config).build()[0]
rows = [blend[n] for n in range(100)]
"""


def test_datasets_finds_each_split_and_notices_a_lost_file(tmp_path):
    result = build(tmp_path, "chats", {"format": "arrow"})
    expected, version = expected_rows(result, "chats", "generic"), read_version(place_of(result.output))
    first, *others = version.splits["train"].files
    splits = {"train": sum((each.tally for each in others), Tally()), "holdout": first.tally}
    folder = tmp_path / "two splits"
    shutil.copytree(result.output, folder)
    (folder / first.file.name).rename(folder / first.file.name.replace("train", "holdout"))
    (folder / "README.md").write_text(render_card("abc", version.layout, splits, ""))
    Path(result.output, first.file.name).unlink()
    start = "from datasets import load_dataset\n"
    scripts = [f"{start}rows = load_dataset({str(folder)!r})[{name!r}]" for name in splits]
    lost = f"{start}try: load_dataset({result.output!r})\n"
    lost += "except Exception as error: rows = [{type(error).__name__: 1}]"

    train, holdout, error = load(tmp_path, "transformers", [*scripts, lost])

    assert (holdout, holdout + train) == (expected[: first.tally.rows], expected)
    assert error == [{"NonMatchingSplitsSizesError": 1}]


def test_the_printed_lines_work_in_a_folder_that_looks_like_a_pattern(tmp_path):
    result = build(tmp_path / "it's [here]", "chats", {})

    assert load(tmp_path, "transformers", [printed_lines(result)]) == [
        expected_rows(result, "chats", "generic")
    ]
