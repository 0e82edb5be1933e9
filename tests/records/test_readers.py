"""Each format's own reader opens a copy of an output, with the lines that `packline run` prints."""

import json
import re
import shutil
import textwrap
from pathlib import Path

import pytest

from packline.cli.summary import summary
from packline.records.formats import base
from tests.records.outputs import STOP, build, expected_rows, our_rows
from tests.support import YIZHAO, judge, printed_lines

pytestmark = pytest.mark.slow

SPLITS = {"splits": {"holdout": 0.2, "train_2": 0.2}}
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


def add_splits(result, scripts, expected):
    """Each split's own lines must give its rows, and no others."""
    _, *parts = re.split(r"\nLoad (\w+) with:\n", summary(result))
    assert parts[::2] == ["train_2", "holdout", "train"]
    scripts += map(textwrap.dedent, parts[1::2])
    expected += [our_rows(result, split) for split in parts[::2]]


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
        add_splits(build(tmp_path, "chats", output, curate=SPLITS), scripts, expected)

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
    every = [expected, documents]
    add_splits(build(tmp_path, "texts", {"trainer": "megatron"}, curate=SPLITS), scripts, every)

    *loaded, windows = load(tmp_path, "torch", [*scripts, blended])

    assert loaded == every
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


def test_datasets_notices_a_lost_file(tmp_path):
    result = build(tmp_path, "chats", {"format": "arrow"})
    Path(result.splits["train"]["files"][0]).unlink()
    lost = f"from datasets import load_dataset\ntry: load_dataset({result.output!r})\n"
    lost += "except Exception as error: rows = [{type(error).__name__: 1}]"

    assert load(tmp_path, "transformers", [lost]) == [[{"NonMatchingSplitsSizesError": 1}]]


def test_the_printed_lines_work_in_a_folder_that_looks_like_a_pattern(tmp_path):
    result = build(tmp_path / "it's [here]", "chats", {})

    assert load(tmp_path, "transformers", [printed_lines(result)]) == [
        expected_rows(result, "chats", "generic")
    ]
