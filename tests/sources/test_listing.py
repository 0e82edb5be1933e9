import json
import logging

import pytest

from packline import RecipeError
from packline.sources.finding.listing import list_files


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def names_in(folder, **options):
    return [name for _, name in list_files(".", folder, **options)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("data", ["_c.jsonl", "a/z.jsonl", "b[1].jsonl", "d.json"]),
        ("data/b[1].jsonl", ["b[1].jsonl"]),
        ("data/*.json*", ["_c.jsonl", "b[1].jsonl", "d.json"]),
        ("data/**/z.jsonl", ["a/z.jsonl"]),
        ("d*/a", ["data/a/z.jsonl"]),
    ],
)
def test_files_are_listed_by_name_without_hidden_ones_or_our_own(tmp_path, pattern, expected):
    folder = tmp_path / "odd [name]"
    for name in [
        "b[1].jsonl",
        "_c.jsonl",
        "a/z.jsonl",
        "d.json",
        ".hidden/e.jsonl",
        "._f.jsonl",
        "out/r.jsonl",
    ]:
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "data" / name).touch()
    (folder / "data" / "a" / "loop").symlink_to(folder / "data" / "a")

    found = list_files(pattern, folder, skip="/out/")

    assert [name for _, name in found] == expected
    assert all(place.state() for place, _ in found)


def test_a_link_does_not_hide_that_a_folder_is_held_out(tmp_path):
    make(tmp_path, "v2/validation/0.jsonl")
    (tmp_path / "current").symlink_to(tmp_path / "v2" / "validation")

    assert names_in(tmp_path) == ["v2/validation/0.jsonl"]


@pytest.mark.parametrize("pattern", ["missing.jsonl", "*.jsonl", "."])
def test_a_source_with_no_files_is_refused(tmp_path, pattern):
    with pytest.raises(RecipeError, match=str(tmp_path)):
        list_files(pattern, tmp_path)


def test_notes_beside_the_records_are_not_read_as_text_and_a_warning_says_so(tmp_path, caplog):
    make(tmp_path, "a.csv.gz", "B.PARQUET", "notes.txt", "README.md", "_SUCCESS", "dataset_info.json")

    with caplog.at_level(logging.WARNING):
        assert names_in(tmp_path) == ["B.PARQUET", "a.csv.gz"]

    assert "1 files such as" in caplog.text and "notes.txt" in caplog.text
    assert names_in(tmp_path, format="paragraphs") == ["notes.txt"]


@pytest.mark.parametrize("names", [["a.txt", "b.md"], ["part-00000", "part-00001.gz"]])
def test_a_folder_of_only_texts_or_of_names_with_no_ending_is_read(tmp_path, names):
    make(tmp_path, *names, "LICENSE", "_SUCCESS")

    assert names_in(tmp_path) == names


def test_a_saved_dataset_gives_its_usual_splits_without_its_caches(tmp_path, caplog):
    make(tmp_path, "train/data-0.arrow", "train/cache-1.arrow", "test/data-0.arrow", "extra/data-0.arrow")
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test", "extra"]}')
    (tmp_path / "train" / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": "data-0.arrow"}]})
    )

    assert names_in(tmp_path) == ["test/data-0.arrow", "train/data-0.arrow"]
    assert "are not read: extra." in caplog.text
    assert names_in(tmp_path, split="train") == ["train/data-0.arrow"]
    with pytest.raises(RecipeError, match="holds the splits"):
        names_in(tmp_path, split="dev")
    assert names_in(tmp_path, split="test") == ["test/data-0.arrow"]


def test_a_folder_that_lacks_a_shard_is_refused(tmp_path):
    make(tmp_path, "train-00000-of-00002.parquet", "test-00000-of-00001.parquet")

    with pytest.raises(RecipeError, match="only 1 of its 2 files"):
        names_in(tmp_path)
    assert len(list_files("train*", tmp_path)) == 1

    make(tmp_path, "train-00001-of-00002.parquet")
    assert len(names_in(tmp_path)) == 3


CODE = [f"src/{name}.py" for name in "abcdef"]


def in_folder(folder, names, **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
    return [name for _, name in list_files(str(folder), folder, **options)]


@pytest.mark.parametrize(
    ("read", "others"),
    [
        (["guide.md", "index.js"], ["package.json", "tsconfig.json", "node_modules/x/y.js", "logo.png"]),
        (["a.md", "b.md"], ["package.json", "package-lock.json"]),
        (["a.txt", "b.txt"], ["clean.py"]),
        (["chats.jsonl"], [*CODE, "package.json", "notes.xlsx"]),
        (["chats.json"], ["make.py", "notes.md", "config.json"]),
    ],
)
def test_a_folder_of_code_or_notes_is_text_whatever_describes_its_project(tmp_path, read, others):
    assert in_folder(tmp_path, read + others) == read


def test_a_folder_of_code_with_a_fixture_stops_and_offers_both_readings(tmp_path):
    with pytest.raises(RecipeError, match=r"`format: text`.*`format: json`"):
        in_folder(tmp_path, [*CODE, "tests/case.json"])

    assert in_folder(tmp_path, [], format="text") == CODE
    assert in_folder(tmp_path, [], format="json") == ["tests/case.json"]
