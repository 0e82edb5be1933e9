import datetime
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import packline
from packline import PacklineError, RecipeError
from packline.frames.shard_files import WRITERS, write_shards
from packline.storage import place_of
from tests.support import judge

slow = pytest.mark.slow


def rows_in(path, format="arrow"):
    return (pq.read_table(path) if format == "parquet" else pa.ipc.open_stream(path).read_all()).to_pylist()


def skewed_rows(rng, count):
    """The first hundred are tiny, so a size that is estimated from them is far off."""
    sizes = [1 if n < 100 else rng.choice([1, 1, 20, 300, 300, 4000, 30_000]) for n in range(count)]
    return [{"id": n, "text": rng.randbytes(size).hex()} for n, size in enumerate(sizes)]


@pytest.mark.parametrize("format", WRITERS)
def test_only_a_file_of_one_row_passes_the_size_however_skewed_the_rows(tmp_path, format):
    rng = random.Random(0)
    for _ in range(10):
        rows, most = skewed_rows(rng, 160), rng.choice([3000, 20_000, 100_000])
        batches = pa.Table.from_pylist(rows).to_batches(rng.choice([7, 50, 1000]))
        places = (place_of(tmp_path / str(number)) for number in range(1000))

        files = list(write_shards(batches, places, WRITERS[format], most))

        assert [row for place, _, _ in files for row in rows_in(str(place), format)] == rows
        assert all(
            size == place.state().size and (size <= most or count == 1) for place, count, size in files
        )
        assert len(files) <= 3 + 4 * sum(size for _, _, size in files) / most


@slow
def test_datasets_opens_what_export_wrote_nested_types_included(tmp_path, spark):
    schema = "id long, turns array<struct<role string, n int>>, tags map<string, int>, day date"
    rows = [(n, [("user", n), (None, 0)], {"k": n}, datetime.date(2026, 1, 31)) for n in range(200)]
    frame = spark.createDataFrame([*rows, (200, None, None, None)], schema)

    for format in WRITERS:
        assert len(packline.export(frame, tmp_path / format, format=format, max_shard_size="3KB")) > 2

    turns = [[{"role": "user", "n": n}, {"role": None, "n": 0}] for n in range(200)]
    expected = [
        *(
            {"id": n, "turns": turns[n], "tags": [{"key": "k", "value": n}], "day": "2026-01-31"}
            for n in range(200)
        ),
        {"id": 200, "turns": None, "tags": None, "day": None},
    ]
    assert json.loads(judge("datasets", "load", *(tmp_path / format for format in WRITERS))) == [expected] * 2


@slow
def test_files_are_named_in_partition_order_and_replace_an_earlier_export(tmp_path, spark):
    rows = skewed_rows(random.Random(1), 300)
    frame = spark.createDataFrame(spark.sparkContext.parallelize(rows, 5)).where("id < 60 OR id >= 120")

    files = packline.export(frame, tmp_path, max_shard_size=100_000)

    names = [f"train-{n:05d}-of-{len(files):05d}.arrow" for n in range(len(files))]
    assert [file.path for file in files] == [str(tmp_path / name) for name in names]
    assert [row for file in files for row in rows_in(file.path)] == rows[:60] + rows[120:]
    assert all(0 < file.rows == len(rows_in(file.path)) for file in files)
    assert all(file.bytes == Path(file.path).stat().st_size <= 100_000 for file in files)

    packline.export(frame.limit(1), tmp_path)

    assert sorted(path.name for path in tmp_path.iterdir()) == [
        ".packline-export.json",
        "train-00000-of-00001.arrow",
    ]


@slow
def test_a_failed_export_leaves_the_earlier_one_and_never_replaces_anothers_files(tmp_path, spark):
    [file] = packline.export(spark.range(3, numPartitions=1), tmp_path)
    failing = spark.range(4, numPartitions=2).selectExpr("if(id < 3, id, raise_error('no good')) AS id")

    with pytest.raises(PacklineError, match="no good"):
        packline.export(failing, tmp_path)

    assert (len(rows_in(file.path)), len(list(tmp_path.iterdir()))) == (3, 2)
    (tmp_path / ".packline-export.json").unlink()
    with pytest.raises(RecipeError, match="not from an earlier export"):
        packline.export(spark.range(1), tmp_path)


@slow
def test_on_a_cluster_executors_must_see_the_path(tmp_path, spark, monkeypatch):
    monkeypatch.setattr("packline.engines.spark.sessions.is_local", lambda _: False)
    assert packline.export(spark.range(1), tmp_path)[0].rows == 1

    # The driver's writes go nowhere, as if to a disk of its own.
    monkeypatch.setattr("packline.storage.disk.DiskPlace.write_bytes", lambda *_, **__: None)
    with pytest.raises(PacklineError, match=r"The executor on .* does not see"):
        packline.export(spark.range(1), tmp_path)


@slow
def test_ranks_stream_disjoint_partitions_that_a_seed_shuffles(spark):
    frame = spark.range(12, numPartitions=6).selectExpr("id", "array(struct(id AS n)) AS nested")

    def ids(**options):
        return [row["id"] for row in packline.stream(frame, **options)]

    shuffled = ids(seed=1)
    ranks = [ids(seed=1, rank=rank, world_size=2) for rank in range(2)]

    assert list(packline.stream(frame)) == [{"id": n, "nested": [{"n": n}]} for n in range(12)]
    assert shuffled == ids(seed=1) != sorted(shuffled) == sorted(ranks[0] + ranks[1]) == list(range(12))
    assert len(ranks[0]) == len(ranks[1])
    with pytest.raises(RecipeError, match="rank is 2"):
        packline.stream(frame, rank=2, world_size=2)
    with pytest.raises(RecipeError, match="Two columns are named 'a'"):
        packline.stream(spark.sql("SELECT 1 AS a, 2 AS a"))


@pytest.mark.parametrize(
    ("name", "value"), [("rank", "0"), ("rank", 1), ("rank", 0.5), ("world_size", "2"), ("seed", 1.0)]
)
def test_stream_refuses_the_ranks_and_seeds_that_a_reader_does(name, value):
    with pytest.raises(RecipeError, match=f"{name} is .* Give a whole number"):
        packline.stream(None, **{name: value})


def test_another_kind_of_table_is_refused_by_name(tmp_path):
    with pytest.raises(RecipeError, match="Expected a Spark DataFrame, not a pyarrow"):
        packline.export(pa.table({"a": [1]}), tmp_path)
