"""The tables here have the files that each format's own writer leaves, without their content."""

import pytest

from packline import PacklineError, RecipeError
from packline.sources.finding.listing import list_files
from packline.storage import place_of
from packline.storage.disk import DiskPlace
from tests.sources.test_listing import make
from tests.support import need_spark, run

MARKERS = [
    ("Delta", "_delta_log/00000000000000000000.json"),
    ("Hudi", ".hoodie/hoodie.properties"),
    ("Iceberg", "metadata/00001-6a1c3f0e-92b4-4c57-8d21-0e5b7a9c4f13.metadata.json"),
    ("Iceberg", "metadata/v2.gz.metadata.json"),
]
ROWS = "data/day=1/part-0.parquet"
INSIDE = ["", "/data", "/data/day=1", "/data/day=2", "/*/*/*.parquet", "/data/*/*.parquet", f"/{ROWS}"]
PATHS = [*(f"lake/table{each}" for each in INSIDE), "lake", "lake/**/*.parquet", "l*/t*/data"]


@pytest.mark.parametrize(("kind", "marker"), MARKERS)
def test_a_table_is_refused_from_any_path_inside_it(tmp_path, kind, marker):
    table = tmp_path / "lake" / "table"
    make(table, marker, ROWS)
    (tmp_path / "day").symlink_to(table / "data" / "day=1")
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "a.parquet").symlink_to(table / ROWS)

    for path in [*PATHS, "day", "links", "links/a.parquet"]:
        with pytest.raises(RecipeError, match=f"^{table} is an? {kind} table.*`table:`"):
            list_files(path, tmp_path)


def test_iceberg_metadata_of_another_name_is_known_by_its_content(tmp_path):
    make(tmp_path, "metadata/photos.metadata.json", ROWS)
    assert len(list_files("data", tmp_path)) == 1

    (tmp_path / "metadata" / "photos.metadata.json").write_text('{"format-version": 2}')

    with pytest.raises(RecipeError, match="Iceberg"):
        list_files("data", tmp_path)


def test_files_beside_a_table_are_read(tmp_path):
    make(tmp_path, f"table/{MARKERS[0][1]}", f"table/{ROWS}", "data/a.jsonl", "metadata/notes.json")

    assert [name for _, name in list_files("**/*.jsonl", tmp_path)] == ["data/a.jsonl"]


@pytest.mark.parametrize("refusal", [PermissionError, PacklineError])
def test_a_parent_that_may_not_be_listed_hides_no_table_and_stops_no_other_source(
    tmp_path, monkeypatch, refusal
):
    make(tmp_path, f"table/{MARKERS[0][1]}", f"table/{ROWS}", f"plain/{ROWS}")
    children = DiskPlace.children

    def only_of_days(folder):
        if folder.name != "day=1":
            raise refusal("access was refused")
        return children(folder)

    monkeypatch.setattr(DiskPlace, "children", only_of_days)

    assert len(list_files("plain/data/day=1", tmp_path)) == 1
    with pytest.raises(RecipeError, match="Delta"):
        list_files("table/data/day=1", tmp_path)


def test_more_folders_cost_one_listing_each(tmp_path, monkeypatch):
    listed, children = [], DiskPlace.children
    monkeypatch.setattr(DiskPlace, "children", lambda folder: listed.append(folder) or children(folder))

    def listings(days):
        make(tmp_path, *(f"data/day={n}/a.parquet" for n in range(days)))
        listed.clear()
        list_files("data/*/*.parquet", tmp_path)
        return len(listed)

    assert listings(2) + 20 == listings(22)


def test_a_query_of_a_tables_files_is_refused(tmp_path):
    need_spark()
    make(tmp_path / "table", MARKERS[0][1], ROWS)

    with pytest.raises(RecipeError, match=r"sources\[0\]: .*table is a Delta table"):
        run(tmp_path, sources=[{"sql": f"SELECT * FROM parquet.`{tmp_path}/table/data/day=1`"}])


@pytest.mark.slow
def test_a_table_in_s3_is_refused_too(bucket):
    for number, (kind, marker) in enumerate(MARKERS):
        for name in (f"lake/table/{marker}", f"lake/table/{ROWS}", f"plain/{ROWS}"):
            place_of(f"{bucket}/{number}/{name}").write_bytes(b"x")

        for path in PATHS:
            with pytest.raises(RecipeError, match=f"^{bucket}/{number}/lake/table is an? {kind} table"):
                list_files(f"{bucket}/{number}/{path}", ".")
        assert len(list_files(f"{bucket}/{number}/plain/data", ".")) == 1
