"""What each release stored opens in this one. make.py says what an archive holds."""

import json
import re
import runpy
import socket
import sys
import tarfile
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
import pytest

import packline
from packline.cli import main
from packline.formats import FORMATS
from packline.frames.export import _earlier_files
from packline.storage import place_of
from packline.store.shards import KINDS, SHARD_KINDS, Store
from packline.trainers import TRAINERS
from tests.releases.make import batches_of, write_all_but_the_export
from tests.support import COMPRESSED_FORMATS, built

ARCHIVES = {path.name.removesuffix(".tar.gz"): path for path in Path(__file__).parent.glob("*.tar.gz")}

# The recipes of each archive that now give other rows, as the changelog says.
CORRECTED = {"0.1.0": {"parquet"}, "0.2.0": set()}  # in 0.1.0, a chat of several turns had another split


class Release:
    """An unpacked archive."""

    def __init__(self, name, folder):
        with tarfile.open(ARCHIVES[name]) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)  # from Python 3.11.4
            tar.extractall(folder)
        self.name, self.folder = name, folder
        self.saved = json.loads((folder / "saved.json").read_text())
        self.expected = json.loads((folder / "expected.json").read_text())
        self.outputs = self.expected["outputs"]

    def reader(self, name, split="train"):
        return packline.Reader(self.folder / "out" / name, split=split, **self.expected["reader"])

    def batches(self, name):
        return {split: batches_of(self.reader(name, split)) for split in self.outputs[name]["batches"]}

    def run(self, name, overrides=None):
        return packline.run(packline.Recipe.load(self.folder / f"{name}.yaml", overrides))

    def shards(self):
        """With their times, which show if one was built again."""
        paths = [*self.folder.glob("store/*/??/*.arrow"), *self.folder.glob("store/unfillable/??/*")]
        return {path: path.stat().st_mtime_ns for path in paths}


@pytest.fixture(scope="module", params=sorted(ARCHIVES))
def release(request, tmp_path_factory):
    return Release(request.param, tmp_path_factory.mktemp("release"))


@pytest.fixture(params=sorted(ARCHIVES))
def copy(request, tmp_path):
    """For a test that writes."""
    return Release(request.param, tmp_path)


@pytest.fixture
def one_core(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0}, raising=False)  # workers are slow to start


def printed(capsys, *arguments):
    status, (output, errors) = main(list(map(str, arguments))), capsys.readouterr()
    assert status == 0, errors
    return output


def test_a_release_has_its_archive():
    assert version("packline") in ARCHIVES or "dev" in version("packline")


def test_every_output_is_found_and_is_intact(release, capsys, one_core):
    for name, expected in release.outputs.items():
        output = release.folder / "out" / name
        latest = output / expected["fingerprint"]

        assert printed(capsys, "path", output) == f"{latest}\n"
        assert printed(capsys, "verify", output).startswith(f"{latest} is intact")


def test_a_row_still_shows_its_origins_and_what_is_trained(release, capsys):
    facts = re.compile(r"\w+\.jsonl, line \d+|⟦.*?⟧", re.DOTALL)
    for name, expected in release.outputs.items():
        shown = printed(capsys, "inspect", release.folder / "out" / name, "--full")

        assert facts.findall(shown) == facts.findall(expected["first_row"])


def test_the_reader_gives_the_same_batches_in_the_same_order(release):
    for name, expected in release.outputs.items():
        assert release.batches(name) == expected["batches"], name


def test_a_saved_state_resumes_at_the_next_batch(release):
    for name, state in release.saved["states"].items():
        reader = release.reader(name)

        reader.load_state_dict(state)

        assert batches_of(reader) == release.outputs[name]["batches"]["train"][1:], name


def test_every_shard_of_the_store_opens(release):
    store = Store(place_of(release.folder / "store"))
    kinds = {*SHARD_KINDS, "mask"}  # 0.1.0's name for "assignments"
    receipts = [path for kind in kinds for path in release.folder.glob(f"store/{kind}/??/*.json")]
    for path in receipts:
        shard = store.find(path.parent.parent.name, path.stem)

        assert list(store.batches(shard)) or not shard.records
        assert Counter(note.reason for note in store.notes(shard)) == shard.notes
    lacking = {"assignments", "filter", "redact"} if release.name == "0.1.0" else {"mask"}
    assert {path.parent.parent.name for path in receipts} == kinds - lacking


def test_a_rerun_gives_the_same_rows_and_leaves_the_old_shards_and_versions_whole(copy, capsys, one_core):
    shards = copy.shards()
    for name, expected in copy.outputs.items():
        copy.run(name)

        assert (copy.batches(name) == expected["batches"]) == (name not in CORRECTED[copy.name]), name
        assert "is intact" in printed(capsys, "verify", copy.folder / "out" / name / expected["fingerprint"])
        assert built(copy.run(name)) == {}
    assert shards.items() <= copy.shards().items()


def test_the_releases_versions_can_be_listed_compared_and_gone_back_to(copy, capsys):
    output, older = copy.folder / "out" / "parquet", copy.expected["older"]
    assert len(json.loads(printed(capsys, "versions", output, "--json"))) == 2
    new, old = copy.run("mds"), copy.outputs["mds"]["fingerprint"]

    records = json.loads(printed(capsys, "diff", Path(new.output).with_name(old), new.output, "--json"))[
        "records"
    ]
    printed(capsys, "tag", output, "latest", older)

    assert (records["unchanged"], records["added"], records["removed"]) == (new.records["kept"], 0, 0)
    assert printed(capsys, "path", output) == f"{output / older}\n"
    with pytest.raises(packline.RecipeError, match="belongs to the recipe"):
        copy.run("mds", {"name": "another", "output.path": str(output)})


def test_a_run_says_what_changed_since_the_releases_own(copy):
    result = copy.run("mds", {"pack.length": 48})
    changes = result.stages["pack"]["why"].split("; ")

    assert changes[0] == "pack.length changed from 32 to 48"
    assert changes[1:] == ["packline changed"] * (copy.name != version("packline"))


def test_gc_deletes_the_older_version_and_keeps_what_the_others_need(copy, capsys, monkeypatch):
    # On another host, gc would take the output to be still there, out of its sight.
    monkeypatch.setattr(socket, "gethostname", lambda: copy.expected["host"])
    before, older = copy.shards(), copy.folder / "out" / "parquet" / copy.expected["older"]
    printed(capsys, "gc", copy.folder / "parquet.yaml")
    assert (copy.shards(), older.exists()) == (before, True)

    printed(capsys, "gc", copy.folder / "parquet.yaml", "--keep", 1)

    assert copy.shards().keys() < before.keys()
    assert not older.exists()
    store = Store(place_of(copy.folder / "store"))
    runs = [json.loads(path.read_text()) for path in copy.folder.glob("store/runs/*/*.json")]
    needed = [shard for manifest in runs for shard in manifest.get("shards", [])]
    assert needed and all(store.find(shard["kind"], shard["key"]) for shard in needed)


def numbers(batches):
    return [batch["n"].to_pylist() for batch in batches]


def test_a_snapshot_is_read_in_each_compression(copy):
    other = [pa.record_batch({"n": [-1]})]
    for codec in copy.expected["codecs"]:
        assert numbers(packline.snapshot(other.copy, copy.folder / "snapshots", key=codec)) == [
            [0, 1],
            [2, 3],
        ]


def test_a_snapshot_is_still_found_by_its_code(copy):
    if copy.expected["python"] != sys.implementation.cache_tag:
        pytest.skip("another Python makes another snapshot")
    code = runpy.run_path(str(copy.folder / "batches.py"))

    batches = packline.snapshot(
        code["make_batches"], copy.folder / "snapshots", shard_func=code["shard_func"]
    )

    assert (numbers(batches), code["calls"]) == ([[0, 2], [1, 3]], [])


def test_an_export_knows_the_files_that_it_may_replace(release):
    """This is all that `packline.export` reads of an earlier one, and it needs no JVM."""
    files = _earlier_files(place_of(release.folder / "export"))

    assert files == ["train-00000-of-00002.arrow", "train-00001-of-00002.arrow"]


def test_a_tables_layout_places_its_rows_as_before(release):
    layout = packline.TableLayout.from_json(release.saved["table"])

    assert [each.tolist() for each in layout.locate(range(7))] == release.expected["table"]


@pytest.mark.slow
def test_the_next_archive_would_hold_every_kind_of_shard_every_format_and_every_trainer(tmp_path):
    write_all_but_the_export(tmp_path)

    layouts = [json.loads(path.read_text())["layout"] for path in tmp_path.glob("out/*/*/manifest.json")]
    assert {path.parent.parent.name for path in tmp_path.glob("store/*/??/*.json")} == set(KINDS) - {
        "mask",
        "unfillable",
    }
    assert {layout["trainer"] for layout in layouts} == set(TRAINERS)
    assert {(layout["format"], layout["compression"]) for layout in layouts} == {
        *((name, None) for name in FORMATS),
        *COMPRESSED_FORMATS,
    }
