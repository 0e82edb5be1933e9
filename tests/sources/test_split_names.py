import json

import pytest

from packline import RecipeError
from packline.sources.split_names import split_of_value, splits_of_files
from tests.support import judge, write_lines

AS_IN_DATASETS = {
    "test.jsonl": "test",
    "gsm_test.jsonl": "test",
    "test2.jsonl.gz": "test",
    "my eval set.csv": "test",
    "wiki.valid.txt": "validation",
    "dev-v2.0.json": "validation",
    "data/test-00000-of-00001.parquet": "test",
    "validation/0.jsonl": "validation",
    "en/test_set/0.jsonl": "test",
    "test/train-00000-of-00001.parquet": "test",
    "train/unit_test_prompts.jsonl": None,
    "train.jsonl": None,
    "latest.jsonl": None,
    "contest/a.jsonl": None,
    "tests/a.jsonl": None,
    "testimony.jsonl": None,
    "interval.csv": None,
    "devices/a.jsonl": None,
    "env=dev/a.jsonl": None,
}
BEYOND_DATASETS = {
    "Test.JSONL": "test",
    "held-out.jsonl": "test",
    "testset.jsonl": "test",
    "gsmTest.jsonl": "test",
    "ValData/0.jsonl": "validation",
    "corpus.dev": "validation",
    "training_data/test.jsonl": "test",
    "train_test_split/train.jsonl": None,
    "train_test_split/test.jsonl": "test",
    "test_io.py": None,
    "src/test/Main.java": None,
    "test/main.go": None,
    "dev-guide.md": None,
}


def test_a_name_stands_for_a_split_only_by_a_whole_word():
    expected = AS_IN_DATASETS | BEYOND_DATASETS

    assert {name: splits_of_files([name])[0] for name in expected} == expected


@pytest.mark.slow
def test_datasets_agrees(tmp_path):
    folders = [tmp_path / str(n) for n in range(len(AS_IN_DATASETS))]
    for folder, name in zip(folders, AS_IN_DATASETS, strict=True):
        write_lines(folder / name, [{"text": "x"}])

    found = json.loads(judge("split_names", *folders, environment="transformers"))

    assert found == [[split or "train"] for split in AS_IN_DATASETS.values()]


def test_documents_are_held_out_by_a_folder_beside_train():
    assert splits_of_files(["train/test_a.py", "test/a.py", "lib/test/b.py"]) == [None, "test", None]


def test_a_name_for_both_train_and_another_split_is_refused():
    with pytest.raises(RecipeError, match=r"train_val\.jsonl .*`split: train`.*`split: validation`"):
        splits_of_files(["train_val.jsonl"])


def test_values_of_a_column():
    values = [" TEST ", "dev", "test_sft", "train", "train_val", "latest", "", None, 1, ["test"]]

    assert list(map(split_of_value, values)) == ["test", "validation", "test", *[None] * 7]
