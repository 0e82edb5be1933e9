"""Sources that are tables in Python, and results in a notebook."""

import html
import json
import pickle
import re
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import packline
from packline import PacklineError, Recipe, RecipeError
from packline.sources.in_memory import TablePart
from tests.support import EXAMPLE_MODEL, chat, judge, parquet_rows, random_chats, read_lines, run

KINDS = {
    "pandas": pd.DataFrame,
    "pandas from Arrow": lambda records: pa.Table.from_pylist(records).to_pandas(),
    "pandas with Arrow's types": lambda records: pa.Table.from_pylist(records).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": pl.DataFrame,
    "polars objects": lambda records: pl.DataFrame(records, schema={"messages": pl.Object, "id": pl.Int64}),
    "arrow": pa.Table.from_pylist,
    "arrow batch": pa.RecordBatch.from_pylist,
}


def run_on(folder, data, **keys):
    usual = {"tokenizer": {"path": EXAMPLE_MODEL}, "chat": {"template": "chatml"}, "pack": {"length": 256}}
    places = {"store": folder / "store", "output": {"path": folder / "from data"} | keys.pop("output", {})}
    keys = usual | places | {"engine": {"workers": 1}} | keys
    return packline.run(Recipe(name="test", sources=[{"data": data}], **keys))


def messages_of(result):
    return [record for file in result.splits["train"]["files"] for record in read_lines(file)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_gives_the_rows_of_the_same_records_in_a_file(tmp_path, kind):
    records = random_chats(30)

    result = run_on(tmp_path, KINDS[kind](records), shards={"source_size": 3000})

    assert parquet_rows(result) == parquet_rows(run(tmp_path, records))
    assert result.stages["export"]["built"] > 1


def test_a_pandas_frame_keeps_what_one_arrow_type_would_change(tmp_path):
    def called(arguments, question):
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        return {
            "messages": [{"role": "user", "content": question}, {"role": "assistant", "tool_calls": [call]}]
        }

    records = [
        called({"a": 1, "b": None}, "One?"),
        called({"b": "x", "a": 1.5}, [{"type": "text", "text": "Two?"}]),
        called({"a": [2**70]}, "Three?"),
    ]
    untokenized = {
        "output": {"trainer": "messages", "format": "jsonl", "keep": ["id"]},
        "chat": None,
        "tokenizer": None,
        "pack": None,
    }
    frame = pd.DataFrame(records, index=pd.Index(["x", "y", "z"], name="id"))

    found = messages_of(run_on(tmp_path, frame, **untokenized))

    expected = messages_of(
        run(tmp_path, [each | {"id": key} for key, each in zip("xyz", records, strict=True)], **untokenized)
    )
    assert json.dumps(found) == json.dumps(expected) and len(found) == 3


AS_JSON = {
    "output": {"trainer": "messages", "format": "jsonl"},
    "chat": None,
    "tokenizer": None,
    "pack": None,
}


def test_pandas_habits_change_no_record(tmp_path):
    rows = [{"question": "2 + 3?", "answer": 5, "handle": object()}, {"question": "?"}]
    gaps = pd.DataFrame(rows).dropna(subset="answer")
    calls = [{"name": "f", "arguments": arguments} for arguments in ({"days": 3}, {"share": 0.5})]
    traces = [
        {"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "tool_calls": [each]}]}
        for each in calls
    ]
    frames = [
        gaps,
        pd.DataFrame({"question": ["When?"], "answer": [pd.Period("2024-01")]}),
        pa.Table.from_pylist(traces).to_pandas(),
    ]

    whole, period, called = (json.dumps(messages_of(run_on(tmp_path, each, **AS_JSON))) for each in frames)

    assert '"content": "5"' in whole and '"content": "2024-01"' in period
    assert re.search(r'days\\?": ?3}', called) and "0.5" in called


def test_a_float32_is_written_in_its_shortest_form(tmp_path):
    table = pa.table({"question": ["1/10?", "None?"], "answer": pa.array([0.1, float("nan")], pa.float32())})

    [record] = messages_of(run_on(tmp_path, table, max_rejected=0.5, **AS_JSON))

    assert record["messages"][1]["content"] == "0.1"


def test_a_split_that_is_an_index_or_a_class_label_is_held_out(tmp_path):
    features = {"info": {"features": {"split": {"_type": "ClassLabel", "names": ["test", "train"]}}}}
    coded = pa.table(
        {"text": ["a", "b", "c"], "split": [1, 1, 0]}, metadata={"huggingface": json.dumps(features)}
    )
    joined = pd.concat({"train": pd.DataFrame({"text": ["a", "b"]}), "test": pd.DataFrame({"text": ["c"]})})
    pq.write_table(coded, tmp_path / "a.parquet")

    results = [
        run_on(tmp_path, coded),
        run_on(tmp_path, joined),
        run(tmp_path, sources=[{"path": "a.parquet"}]),
    ]

    for result in results:
        assert {name: split["samples"] for name, split in result.splits.items()} == {"train": 2, "test": 1}


def test_a_reject_names_its_row_and_a_second_run_reuses_the_shards(tmp_path):
    frame = pd.DataFrame([chat("Q", "A"), {"messages": float("nan")}, chat("Q2", "A")], index=[7, 8, 9])

    result, again = (run_on(tmp_path, frame, max_rejected=0.5) for _ in range(2))

    assert [(each["file"], each["line"]) for each in read_lines(result.rejects)] == [("sources[0].data", 2)]
    assert (again.fingerprint, again.stages["export"]["built"]) == (result.fingerprint, 0)
    assert not any(b"Q2" in path.read_bytes() for path in tmp_path.rglob("*.json"))


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ([{"text": "a"}], r"found a list\. Give pandas\.DataFrame\(records\)"),
        (pl.LazyFrame({"text": ["a"]}), r"collect\(\)"),
        ("chats.jsonl", "For a file, use path"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "two columns are named 'text'"),
        (pd.DataFrame({"text": ["a", {(1, 2): 3}]}), "row 2 of the column 'text' is not like JSON"),
        (pd.DataFrame({"text": []}), "holds no record"),
        (pd.DataFrame(), "has no columns"),
    ],
)
def test_what_is_no_table_is_refused_with_a_remedy(tmp_path, data, said):
    with pytest.raises(PacklineError, match=said):
        run_on(tmp_path, data)


def test_a_task_carries_only_its_own_rows():
    table = pa.table({"text": [f"{n:100}" for n in range(10_000)]})

    parts = TablePart(table).cut(10_000)

    assert max(len(pickle.dumps(part)) for part in parts) < 12_000
    assert pa.concat_tables(pickle.loads(pickle.dumps(part)).rows for part in parts) == table


@pytest.mark.slow
def test_spark_and_two_workers_give_the_same_version(tmp_path, spark):
    frame, shards = pd.DataFrame(random_chats(60)), {"source_size": 3000}

    engines = {"local": {"workers": 2}, "spark": {"kind": "spark"}}
    results = [
        run_on(tmp_path / name, frame, engine=engine, shards=shards) for name, engine in engines.items()
    ]

    assert results[0].fingerprint == results[1].fingerprint and results[0].records["kept"] == 60
    with pytest.raises(RecipeError, match="createOrReplaceTempView"):
        run_on(tmp_path, spark.range(1))


@pytest.mark.slow
def test_a_dataset_is_read_as_it_was_selected(tmp_path):
    found = json.loads(judge("in_memory", tmp_path, environment="transformers"))

    assert found["filtered"] == ["text 0", "text 2", "text 4"] and found["pandas"] == ["a", "b"]
    assert (
        "map()" in found["transformed"]
        and "`split`" in found["splits"]
        and "Give a Dataset" in found["streamed"]
    )


def test_a_notebook_shows_a_result_as_its_report_and_the_records_as_text(tmp_path):
    result = run(tmp_path, [chat('"></iframe><script>alert(1)</script>', "A")])

    [page] = re.fullmatch(
        r'<iframe sandbox [^<>]* srcdoc="([^<>"]*)"></iframe>', result._repr_html_()
    ).groups()

    assert html.unescape(page).replace('<base href="about:srcdoc">', "") == Path(result.report).read_text()
    Path(result.report).unlink()
    assert result._repr_html_() is None
