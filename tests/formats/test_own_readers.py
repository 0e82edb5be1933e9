"""Each format's own reader opens a copy of an output, with the lines that `packline run` prints."""

import json
import re
import shutil
import textwrap
from itertools import pairwise
from pathlib import Path

import pytest

from packline.cli.summary import summary
from packline.formats import base
from tests.support import YIZHAO, judge, printed_lines, without_training
from tests.trainers.outputs import STOP, build, expected_rows, our_rows

pytestmark = pytest.mark.slow

SPLITS = {"splits": {"holdout": 0.2, "train_2": 0.2}}
CASES = [
    *((trainer, "chats") for trainer in ("generic", "trl", "mindformers", "yizhao", "megatron_bridge")),
    *[("megatron", "texts"), ("trl", "pairs")],
]


def copied(result, target):
    """The lines that load the records, for a copy that is all there is."""
    lines = without_training(printed_lines(result))
    shutil.copytree(result.output, target)
    shutil.rmtree(result.output)
    return lines.replace(result.output, str(target))


def add_splits(result, scripts, expected):
    """Each split's own lines must give its rows, and no others."""
    _, *parts = re.split(r"\nLoad (\w+) with:\n", summary(result))
    assert parts[::2] == ["train_2", "holdout", "train"]
    scripts += (without_training(textwrap.dedent(lines)) for lines in parts[1::2])
    expected += [our_rows(result, split) for split in parts[::2]]


def load(folder, environment, scripts):
    (folder / "scripts.json").write_text(json.dumps(scripts))
    judge("lines", folder, environment=environment)
    loaded = json.loads((folder / "loaded.json").read_text())
    return [[{name: row[name] for name in row if name != "margin"} for row in rows] for rows in loaded]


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
    held_out = build(
        tmp_path / "held", "texts", {"trainer": "megatron"}, curate={"splits": {"validation": 0.3}}
    )
    blended, files = printed_lines(held_out) + BLEND, set(Path(held_out.output).rglob("*"))
    every = [expected, documents]
    add_splits(build(tmp_path, "texts", {"trainer": "megatron"}, curate=SPLITS), scripts, every)

    *loaded, windows = load(tmp_path, "torch", [*scripts, blended])

    assert loaded == every
    assert set(Path(held_out.output).rglob("*")) == files
    for split, own in {"train": windows[:100], "validation": windows[100:]}.items():
        documents = [row["input_ids"] for row in our_rows(held_out, split)]
        assert len({window.get("dataset_id") for window in own}) == len(held_out.splits[split]["files"])
        for window in own:
            tokens, ends = (
                window["tokens"],
                [n + 1 for n, each in enumerate(window["tokens"]) if each == STOP],
            )
            assert tokens[1:] == window["labels"][:-1]
            assert [n + 1 for n, weight in enumerate(window["loss_mask"]) if not weight] == ends
            assert all(tokens[start:stop] in documents for start, stop in pairwise(ends))


# Megatron Core 0.19 needs Python 3.12, and the judge's release has no inter_document_masking.
BLEND = """
from types import SimpleNamespace
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
assert settings.pop("inter_document_masking")
import torch.distributed
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
tokenizer = SimpleNamespace(eod=150_000, vocab_size=150_001, unique_identifiers={})
config = GPTDatasetConfig(**settings, random_seed=0, sequence_length=32, tokenizer=tokenizer)
blends = BlendedMegatronDatasetBuilder(GPTDataset, [100, 100, 0], lambda: True, config).build()
rows = [blend[n] for blend in blends[:2] for n in range(100)]
"""


def test_datasets_notices_a_lost_file(tmp_path):
    result = build(tmp_path, "chats", {"format": "arrow"})
    Path(result.splits["train"]["files"][0]).unlink()
    lost = f"from datasets import load_dataset\ntry: load_dataset({result.output!r})\n"
    lost += "except Exception as error: rows = [{type(error).__name__: 1}]"

    assert load(tmp_path, "transformers", [lost]) == [[{"NonMatchingSplitsSizesError": 1}]]


def test_the_printed_lines_work_in_a_folder_that_looks_like_a_pattern(tmp_path):
    result = build(tmp_path / "it's [here]", "chats", {})

    assert load(tmp_path, "transformers", [without_training(printed_lines(result))]) == [
        expected_rows(result, "chats", "generic")
    ]
