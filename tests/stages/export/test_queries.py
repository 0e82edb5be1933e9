"""Sources that Spark reads."""

import json
import logging
from pathlib import Path

import pytest

import packline
from packline import PacklineError, RecipeError
from packline.frames.ordering import first_lines
from packline.preview.records import first_records
from packline.preview.sampler import Sampler
from packline.recipe import Recipe
from tests.media.pictures import picture, run_with_images, save, stored_samples
from tests.support import (
    chat,
    origins,
    parquet_rows,
    random_chats,
    read_lines,
    run,
    version_bytes,
    write_lines,
    write_recipe,
)

pytestmark = pytest.mark.slow

SCHEMA = "id long, messages array<struct<role string, content string>>"
SMALL = {"shards": {"source_size": "4KB"}, "pack": {"strategy": "in_order"}}


def test_the_same_rows_in_other_partitions_give_the_same_bytes_and_a_new_row_is_built(tmp_path, spark):
    chats = random_chats(120) * 2
    spark.createDataFrame(chats, SCHEMA).coalesce(1).write.saveAsTable("chats")
    first = run(tmp_path, sources=[{"table": "chats"}], **SMALL)

    spark.createDataFrame(chats[::-1], SCHEMA).repartition(7).write.saveAsTable("chats", mode="overwrite")
    again = run(tmp_path / "other", sources=[{"table": "chats"}], engine={"kind": "spark"}, **SMALL)

    spark.createDataFrame([chat("New", "row", id=-1)], SCHEMA).write.saveAsTable("chats", mode="append")
    grown = run(tmp_path, sources=[{"table": "chats"}], **SMALL)

    assert version_bytes(first) == version_bytes(again)
    assert [origin["line"] for origin in origins(first)] == list(range(1, 241))
    assert (grown.records["kept"], grown.fingerprint != first.fingerprint) == (241, True)
    assert 1 <= grown.stages["export"]["built"] <= 2 < grown.stages["export"]["reused"]


def test_with_order_by_structs_and_json_strings_give_the_rows_of_the_same_file(tmp_path, spark):
    chats = random_chats(90)
    chats[40] = chat("No reply", id=40)
    spark.createDataFrame(chats[::-1], SCHEMA).repartition(5).createOrReplaceTempView("unordered")
    from_file = run(tmp_path, chats, max_rejected=0.1, **SMALL)

    for source in (
        {"table": "unordered"},
        {"sql": "SELECT id, to_json(messages) AS Messages FROM unordered"},
    ):
        result = run(tmp_path, sources=[source | {"order_by": "id"}], max_rejected=0.1, **SMALL)

        assert parquet_rows(result) == parquet_rows(from_file)
        assert [(each["line"], each["id"]) for each in read_lines(result.rejects)] == [(41, 40)]


@pytest.mark.parametrize(
    "source", [{"table": "outside"}, {"sql": "SELECT * FROM (SELECT 1), default.`outside`"}]
)
def test_a_file_that_another_job_adds_to_a_table_is_seen(tmp_path, spark, source):
    (tmp_path / "table").mkdir()
    spark.sql("DROP TABLE IF EXISTS outside")
    spark.sql(f"CREATE TABLE outside (text STRING) USING json LOCATION '{tmp_path}/table'")

    for count in (1, 2):
        write_lines(tmp_path / "table" / f"{count}.json", [{"text": "One"}])

        assert run(tmp_path, sources=[source]).records["read"] == count


def test_args_are_bound_as_values_and_are_never_stored(tmp_path, spark):
    hostile = "x' OR '1' = '1 ${java.version}"
    rows = [("2026-01-31", hostile, "Kept"), ("2026-01-30", hostile, "Old"), ("2026-01-31", "x", "Other")]
    spark.createDataFrame(rows, "day string, team string, text string").createOrReplaceTempView("notes")
    source = {
        "sql": "SELECT text FROM notes WHERE to_date(day) = :day AND team = :team",
        "args": {"day": "{{ ds }}", "team": hostile},
    }
    recipe = write_recipe(tmp_path / "sql", sources=[source])

    result = packline.run(recipe, date="2026-01-31")

    assert parquet_rows(result) == parquet_rows(run(tmp_path, [{"text": "Kept"}]))
    stored = [path for path in recipe.parent.rglob("*") if path.is_file() and path != recipe]
    assert not any(
        b"java.version" in path.read_bytes() or b"FROM notes" in path.read_bytes() for path in stored
    )


def test_a_jdbc_table_is_read_with_columns_where_and_a_transform(tmp_path, spark):
    url = "jdbc:derby:memory:tickets;create=true"
    rows = [("Q", "a", 5), ("Q", "b", 1)]
    spark.createDataFrame(rows, "ASKED string, TOLD string, STARS int").coalesce(1).write.jdbc(url, "TICKETS")
    spark.conf.set(
        "spark.sql.catalog.db", "org.apache.spark.sql.execution.datasources.v2.jdbc.JDBCTableCatalog"
    )
    spark.conf.set("spark.sql.catalog.db.url", url)
    (tmp_path / "mine.py").write_text("def fix(row): return row | {'TOLD': row['TOLD'].upper()}")
    source = {
        "table": "db.APP.TICKETS",
        "columns": {"prompt": "asked", "completion": "told"},
        "where": {"stars": 5},
        "transform": "mine:fix",
    }

    result = run(tmp_path, sources=[source])

    assert parquet_rows(result) == parquet_rows(run(tmp_path / "file", [chat("Q", "A")]))
    assert result.records["filtered"] == {"where": 1}
    assert json.loads(Path(result.manifest).read_text())["inputs"][0]["name"] == "db.APP.TICKETS"
    assert len(first_records(Sampler(Recipe.load(tmp_path / "recipe.yaml"), None), 3)) == 1


@pytest.mark.parametrize(
    ("source", "kind", "said"),
    [
        ({"table": "no_such_table"}, RecipeError, "no_such_table.*cannot be found"),
        ({"sql": "SELEC 'hunter2'"}, RecipeError, r"sources\[0\]\.sql: .*Syntax error"),
        ({"sql": "SELECT :day AS text"}, RecipeError, "unbound parameter"),
        ({"sql": "SELECT 'a' AS text", "order_by": "id"}, RecipeError, "`id` cannot be resolved"),
        ({"sql": "SELECT 'a' AS text WHERE false"}, PacklineError, "holds no record"),
        (
            {"sql": "SELECT CAST(:password AS INT) AS text", "args": {"password": "hunter2"}},
            PacklineError,
            "cannot be cast",
        ),
    ],
)
def test_a_query_that_fails_is_named_without_its_secrets(tmp_path, spark, caplog, source, kind, said):
    spark.conf.set("spark.sql.ansi.enabled", "true")  # as it is by default since Spark 4

    with pytest.raises(kind, match=said) as caught:
        run(tmp_path, sources=[source])

    assert "hunter2" not in str(caught.value) + caplog.text


def test_after_a_run_the_callers_own_query_fails_with_sparks_error(tmp_path, spark, monkeypatch):
    from pyspark.errors import AnalysisException

    monkeypatch.delitem(logging.root.manager.loggerDict, "SQLQueryContextLogger", raising=False)
    with pytest.raises(RecipeError):
        run(tmp_path, sources=[{"sql": "SELECT nothing"}])

    with pytest.raises(AnalysisException, match="nothing"):
        spark.sql("SELECT nothing")


def test_every_spark_gives_the_same_json_and_a_preview_reads_only_the_first_partitions(spark):
    values = {
        "timestamp'2026-01-31 12:00:00.5+09:00'": '"2026-01-31 03:00:00.500000"',
        "date'0001-01-01'": '"0001-01-01"',
        "1.50BD": "1.50",
        "map(1, array(struct(2 AS n)))": '{"1":[{"n":2}]}',
        "interval 3 months": "[3]",
    }
    fails_later = "if(id < 90000, id, raise_error('read too far')) AS id"
    frame = spark.range(100_000, numPartitions=10).selectExpr(
        fails_later, *(f"{value} AS v{n}" for n, value in enumerate(values))
    )

    rest = ",".join(f'"v{n}":{text}' for n, text in enumerate(values.values()))
    assert first_lines(frame, 2) == [f'{{"id":{n},{rest}}}'.encode() for n in range(2)]


def test_a_table_holds_its_images_or_names_them_in_an_allowed_folder(tmp_path, spark):
    rows = [
        ("Why?", "So", (picture(seed=1), None)),
        ("Why?", "So", (None, save(tmp_path / "coco" / "a.jpg").name)),
    ]
    types = "question string, answer string, image struct<bytes: binary, path: string>"
    spark.createDataFrame(rows, types).createOrReplaceTempView("photos")

    inside, both = (
        run_with_images(tmp_path, sources=[{"table": "photos"} | keys], engine={"kind": "spark"})
        for keys in ({}, {"image_folder": "coco"})
    )

    assert inside.records["rejected"] == {"bad_image": 1}
    assert {sample.images[0][0] for [sample] in stored_samples(both).values()} == {picture(), picture(seed=1)}
