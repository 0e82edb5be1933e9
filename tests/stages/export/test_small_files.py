"""Small files share a shard, and nothing but the cost shows it."""

import gzip
import json
import random
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from packline import PacklineError
from packline.stages.export.small_files import Candidate, group_sizes
from tests.media.pictures import asking, picture, run_with_images
from tests.support import built, chat, messy_lines, random_chats, read_lines, run, write_lines

SHARDS = {"source_size": 200_000}  # about ten tiny files to a group


@pytest.fixture(autouse=True)
def few_files_are_many(monkeypatch):
    monkeypatch.setattr("packline.stages.export.files.FEWEST_TO_GROUP", 5)


def all_that_it_gave(result):
    """Without the fingerprint, which differs with the shards."""
    folder, lists = Path(result.output), Path(result.rejects).parent.glob("*.jsonl")
    rows = {path.name: path.read_bytes() for path in [*folder.glob("*.parquet"), *folder.glob("origins/*")]}
    inputs = json.loads(Path(result.manifest).read_text())["inputs"]
    return rows, inputs, result.records, {path.name: read_lines(path) for path in lists}


def warnings_in(caplog):
    return [record.message for record in caplog.records if record.levelname == "WARNING"]


def grouped_and_alone(folder, monkeypatch, caplog, make=run, **keys):
    """Checks that both ways give the same, and returns the run with groups."""
    grouped, warnings = make(folder, shards=SHARDS, **keys), warnings_in(caplog)
    caplog.clear()
    monkeypatch.setattr("packline.stages.export.files.FEWEST_TO_GROUP", 10_000)
    alone = make(folder, shards=SHARDS, store="other", output={"path": "alone"}, **keys)

    assert all_that_it_gave(grouped) == all_that_it_gave(alone)
    assert warnings == warnings_in(caplog)
    assert built(grouped)["export"] < built(alone)["export"]
    return grouped


def write_mixed_files(folder, seed):
    rng, lines = random.Random(seed), iter(messy_lines(300, seed)[0])
    folder.mkdir()
    for n in range(60):
        text = "".join(
            rng.choice([next(lines), next(lines), ""]) + "\n" for _ in range(rng.choice([0, 1, 1, 2]))
        )
        pairs = [{"prompt": f"Why {n}", "completion": each} for each in rng.sample(["So", "", "Since"], 2)]
        match rng.randrange(9) if n % 10 > 3 else n // 10 % 3 + 1:
            case 1:
                (folder / f"{n:02}.csv").write_text(f"prompt,completion\nWhy {n},So\n\na,b,c\nHow,Thus\n")
            case 2:
                pq.write_table(pa.Table.from_pylist(pairs), folder / f"{n:02}.parquet")
            case 3:
                (folder / f"{n:02}.json").write_text(json.dumps(pairs, indent=1))
            case 4:
                (folder / f"{n:02}.jsonl.gz").write_bytes(gzip.compress(text.encode()))
            case 5:
                (folder / f"{n:02}.jsonl").write_text(text.rstrip("\n"), encoding="utf-8-sig")
            case _:
                (folder / f"{n:02}.jsonl").write_text(text)


@pytest.mark.parametrize("seed", range(2))
def test_rows_origins_rejects_and_warnings_are_those_of_the_files_read_alone(
    tmp_path, monkeypatch, caplog, seed
):
    write_mixed_files(tmp_path / "data", seed)
    curate = {"dedup": "exact", "filters": [{"length": {"min": 9}}]} if seed else {}

    result = grouped_and_alone(tmp_path, monkeypatch, caplog, max_rejected=1, curate=curate)

    assert len({each["file"] for each in read_lines(result.rejects)}) > 15
    assert any("holds no record" in each for each in caplog.messages)


def test_folders_that_name_a_column_or_a_split_keep_their_meaning(tmp_path, monkeypatch, caplog):
    for n, record in enumerate(random_chats(24)):
        write_lines(
            tmp_path / "data" / f"level={n % 2}" / f"{'test' if n < 6 else 'train'}-{n}.jsonl", [record]
        )

    result = grouped_and_alone(
        tmp_path, monkeypatch, caplog, sources=[{"path": "data", "where": {"level": 1}}]
    )

    assert {name: split["samples"] for name, split in result.splits.items()} == {"train": 9, "test": 3}


def test_a_line_that_a_held_out_source_reads_is_found_in_a_group(tmp_path, monkeypatch, caplog):
    for n in range(12):
        write_lines(
            tmp_path / "data" / f"{n:02}.jsonl", [{"q": f"Why {n}{m}", "a": f"So {m}{n}"} for m in "ab"]
        )
    (tmp_path / "copy.jsonl").write_bytes((tmp_path / "data" / "05.jsonl").read_bytes())
    sources = [
        {"path": "data", "columns": {"prompt": "q", "completion": "a"}},
        {"path": "copy.jsonl", "columns": {"prompt": "a", "completion": "q"}, "split": "test"},
    ]

    result = grouped_and_alone(tmp_path, monkeypatch, caplog, sources=sources)

    assert [(Path(each["file"]).name, each["line"]) for each in read_lines(result.rejects)] == [
        ("05.jsonl", 1),
        ("05.jsonl", 2),
    ]


def test_an_images_path_starts_from_its_own_files_folder(tmp_path, monkeypatch, caplog):
    for n in range(12):
        write_lines(tmp_path / "data" / str(n // 4) / f"{n}.jsonl", [asking("a.jpg"), asking("none.jpg")])
        (tmp_path / "data" / str(n // 4) / "a.jpg").write_bytes(picture(64 + 60 * (n // 4), 64))

    result = grouped_and_alone(
        tmp_path, monkeypatch, caplog, run_with_images, sources=[{"path": "data/*/*.jsonl"}]
    )

    assert len(list(Path(result.output).glob("images/*/*"))) == 3


def test_a_small_file_that_unpacks_to_a_large_one_is_cut_as_usual(tmp_path, monkeypatch, caplog):
    for n, record in enumerate(random_chats(12)):
        write_lines(tmp_path / "data" / f"{n:02}.jsonl", [record])
    lines = (json.dumps(chat("Why", "So")) + " " * 9000 + "\n") * 60 + "[\n"
    (tmp_path / "data" / "05a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))

    result = grouped_and_alone(tmp_path, monkeypatch, caplog, max_rejected=1)

    assert [each["line"] for each in read_lines(result.rejects)] == [61]


def test_a_new_or_changed_file_rebuilds_only_its_group_and_is_named(tmp_path):
    for n, record in enumerate(random_chats(80)):
        write_lines(tmp_path / "data" / f"{n:02}.jsonl", [record])
    first = run(tmp_path, shards=SHARDS)

    write_lines(tmp_path / "data" / "40a.jsonl", [chat("New", "Yes")])
    added = run(tmp_path, shards=SHARDS).stages["export"]
    write_lines(tmp_path / "data" / "70.jsonl", [chat("Changed", "Yes")])
    changed = run(tmp_path, shards=SHARDS).stages["export"]

    # The name of the new file happens to end a group.
    assert 4 < built(first)["export"] < 20
    assert [(each["built"], each["why"]) for each in (added, changed)] == [
        (2, "40a.jsonl is new"),
        (1, "70.jsonl changed"),
    ]
    assert not built(run(tmp_path, shards=SHARDS))


def test_an_error_in_a_group_names_the_file_and_its_own_line(tmp_path):
    for n, record in enumerate(random_chats(12)):
        write_lines(
            tmp_path / "data" / f"{n:02}.jsonl", [record, *[chat("Go on", "chain " * 300)] * (n == 7)]
        )

    with pytest.raises(PacklineError, match=r"07\.jsonl, line 2"):
        run(tmp_path, pack={"overflow": "error"})


def test_groups_stay_as_they_are_when_files_are_added():
    rng = random.Random(0)
    files = [
        Candidate(f"{n:05}", rng.choice([100, 5000, 200_000, 3_000_000]), "a") for n in range(0, 6000, 2)
    ]

    def groups(files):
        ends = list(accumulate(group_sizes(files, 16_000_000)))
        assert ends[-1] == len(files)
        return {tuple(files[start:end]) for start, end in zip([0, *ends], ends, strict=False)}

    before = groups(files)

    assert all(len(group) == 1 or max(file.size for file in group) < 1_000_000 for group in before)
    for _ in range(20):
        new = Candidate(f"{rng.randrange(1, 6000, 2):05}", rng.choice([100, 200_000]), "a")
        assert len(before - groups(sorted([*files, new]))) <= 2
