"""Which data a DAG run reads, when it is skipped, and whether it moves `latest`."""

import gzip
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from packline import Recipe, RecipeError
from packline.airflow import PipelineOperator
from packline.preview.empty_interval import is_empty
from packline.recipe.dates import Interval
from tests.support import chat, write_lines, write_recipe

DAY = Interval.of_day(date(2026, 3, 4))
DATED = [{"path": "data/{{ ds }}/*"}]


def at(day, hour=0):
    return datetime(2026, 3, day, hour, tzinfo=UTC)


def scheduled(day):
    return {"logical_date": at(day), "data_interval_start": at(day), "data_interval_end": at(day + 1)}


def run_task(recipe, context):
    return PipelineOperator(task_id="all", recipe=recipe, overrides={"engine.kind": "local"}).execute(context)


@pytest.mark.parametrize(
    ("interval", "rank"),
    [
        (Interval(at(4), at(4), at(5)), at(5)),  # the schedule's, or a backfill
        (Interval(at(4, 12), at(3), at(4)), at(5, 12)),  # the form, to do that day again
        (Interval(at(2), at(8), at(9)), at(3)),  # `airflow dags trigger --logical-date`
        (Interval(at(9, 8), at(8), at(9)), at(9, 9)),  # the form, as it opens
        (Interval(at(9, 8), at(1), at(2)), at(2)),  # the form, with an old interval
        (Interval(at(9, 8), at(8), at(30)), at(9, 9)),  # a typo must not hold `latest` for weeks
        (Interval(at(7), at(7), at(7)), at(7)),  # of a DAG with no schedule
        (Interval.of_day(date(2026, 3, 20)), at(20)),
    ],
)
def test_runs_rank_by_the_data_that_they_read(interval, rank):
    assert interval.rank(started=at(9, 9)) == rank


@pytest.mark.parametrize(
    ("name", "content", "empty"),
    [
        (None, None, True),
        ("a.jsonl", b"", True),
        ("a.jsonl", b"\n \r\n", True),
        ("a.jsonl.gz", gzip.compress(b"", mtime=0), True),
        ("a.txt", b"\n\n", True),
        ("a.json", b"[]", True),
        ("a.csv", b"prompt,completion\n", True),
        ("_SUCCESS", b"", True),
        ("a.parquet", pa.table({"text": pa.array([], pa.string())}), True),
        ("a.parquet", pa.table({"text": ["One"]}), False),
        ("a.jsonl", b'\n{"text": "One"}', False),
        ("a.jsonl", b'{"text": \n', False),  # bad data is not no data
    ],
)
def test_an_interval_is_empty_if_its_dated_sources_have_no_record(tmp_path, name, content, empty):
    write_lines(tmp_path / "always.jsonl", [chat("Q", "A")])
    write_lines(tmp_path / "data" / "2026-03-03" / "a.jsonl", [chat("Q", "A")])
    if name:
        (path := tmp_path / "data" / "2026-03-04" / name).parent.mkdir()
        path.write_bytes(content) if type(content) is bytes else pq.write_table(content, path)
    recipe = Recipe.load(write_recipe(tmp_path, sources=[{"path": "always.jsonl"}, *DATED]))

    assert is_empty(recipe, DAY) == empty


def test_an_interval_is_empty_if_where_matches_no_record(tmp_path):
    write_lines(tmp_path / "data" / "2026-03-04" / "a.jsonl", [chat("Q", "A", stars=n) for n in (1, 2)])

    def is_empty_with(stars):
        sources = [DATED[0] | {"where": {"stars": stars}}]
        return is_empty(Recipe.load(write_recipe(tmp_path, sources=sources)), DAY)

    assert (is_empty_with(2), is_empty_with(5)) == (False, True)


def test_a_wildcard_may_stand_above_the_date(tmp_path):
    assert is_empty(Recipe.load(write_recipe(tmp_path, sources=[{"path": "[ab]/{{ ds }}.jsonl"}])), DAY)


def test_a_folder_that_is_not_there_is_a_mistake_and_not_an_empty_interval(tmp_path):
    with pytest.raises(RecipeError, match=r"sources\[0\].path"):
        is_empty(Recipe.load(write_recipe(tmp_path, sources=DATED)), DAY)


@pytest.mark.slow
def test_a_query_is_empty_if_it_gives_no_row(tmp_path, spark):
    source = {"sql": "SELECT 'One' AS text WHERE :day = '2026-03-04'", "args": {"day": "{{ ds }}"}}
    recipe = Recipe.load(write_recipe(tmp_path, sources=[source]))

    assert not is_empty(recipe, DAY)
    assert is_empty(recipe, Interval.of_day(date(2026, 3, 5)))


@pytest.mark.slow
def test_an_empty_interval_is_skipped_only_if_the_recipe_says_so(tmp_path):
    (tmp_path / "data").mkdir()

    with pytest.raises(AirflowFailException, match="2026-03-04"):
        run_task(write_recipe(tmp_path, sources=DATED), scheduled(4))
    with pytest.raises(AirflowSkipException, match=r"no record for 2026-03-04 in data/\{\{ ds"):
        run_task(write_recipe(tmp_path, sources=DATED, airflow={"skip_if_empty": True}), scheduled(4))

    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_edges_of_an_interval_are_given_in_utc(tmp_path):
    write_lines(tmp_path / f"2026-03-03 {at(4)} {at(5)}.jsonl", [chat("Q", "A")])
    path = "{{ ds_add(ds, -1) }} {{ data_interval_start }} {{ data_interval_end }}.jsonl"
    context = {key: each.astimezone(timezone(timedelta(hours=-8))) for key, each in scheduled(4).items()}

    assert run_task(write_recipe(tmp_path, sources=[{"path": path}]), context)["records"]["kept"] == 1
