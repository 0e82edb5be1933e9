import gzip
import io
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import packline
from packline import PacklineError
from packline.storage import place_of
from tests import support
from tests.s3_server import SECRET
from tests.support import messy_lines, random_chats, read_lines, run, version_bytes, write_recipe

pytestmark = pytest.mark.slow


def put(s3, uri, data):
    s3.put_object(Bucket="tests", Key=uri.removeprefix("s3://tests/"), Body=data)


def get(s3, uri):
    return s3.get_object(Bucket="tests", Key=uri.removeprefix("s3://tests/"))["Body"].read()


def objects(s3, uri):
    prefix = uri.removeprefix("s3://tests/") + "/"
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket="tests", Prefix=prefix).get("Contents", [])]
    return {key.removeprefix(prefix): get(s3, key) for key in keys}


def data_files():
    pq.write_table(pa.Table.from_pylist(random_chats(60, seed=1)), parquet := io.BytesIO(), row_group_size=20)
    return {
        "a b+é.jsonl": "\n".join(messy_lines(100)[0] + [""]).encode(),
        "more/b.parquet": parquet.getvalue(),
        "more/c.json.gz": gzip.compress(json.dumps(random_chats(30, seed=2)).encode()),
    }


@pytest.mark.parametrize(
    ("engine", "format"), [("local", "parquet"), ("spark", "mds"), ("local", "mindrecord")]
)
def test_a_run_in_s3_gives_the_same_bytes_as_on_disk(tmp_path, s3, bucket, request, engine, format):
    if engine == "spark":
        request.getfixturevalue("spark")
    for name, data in data_files().items():
        put(s3, f"{bucket}/data/{name}", data)
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_bytes(data)
    settings = {"max_rejected": 0.5, "shards": {"source_size": "8KB", "group_tokens": 5000}}
    on_disk = run(tmp_path, output={"format": format}, **settings)
    recipe = write_recipe(
        tmp_path / "remote",
        sources=[{"path": f"{bucket}/data"}],
        store=f"{bucket}/store",
        output={"path": f"{bucket}/out", "format": format},
        engine={"kind": engine, "workers": 2},
        **settings,
    )

    result = packline.run(recipe)

    assert (result.output, result.records) == (f"{bucket}/out/{on_disk.fingerprint}", on_disk.records)
    assert objects(s3, result.output) == version_bytes(on_disk)
    assert json.loads(get(s3, f"{bucket}/out/latest.json"))["fingerprint"] == result.fingerprint
    first = json.loads(get(s3, result.rejects).splitlines()[0])
    assert first == read_lines(on_disk.rejects)[0] | {"file": f"{bucket}/data/a b+é.jsonl"}
    assert not any(SECRET.encode() in data for data in objects(s3, bucket).values())
    assert list(recipe.parent.iterdir()) == [recipe]
    assert not any(stage["built"] for name, stage in packline.run(recipe).stages.items() if name != "verify")


def test_an_object_that_changes_under_its_name_is_read_again(tmp_path, s3, bucket):
    recipe = write_recipe(tmp_path, sources=[{"path": f"{bucket}/*.csv"}], output={"path": f"{bucket}/out"})
    results = []
    for text in (b"text\nOne\n", b"text\nTwo\n"):
        put(s3, f"{bucket}/a.csv", text)
        results.append(packline.run(recipe))

    assert results[0].fingerprint != results[1].fingerprint
    assert support.packline("path", f"{bucket}/out").stdout.strip() == results[1].output


def test_ranges_never_come_from_two_versions_of_an_object(s3, bucket):
    put(s3, f"{bucket}/a", b"old")

    with place_of(f"{bucket}/a").open() as file, pytest.raises(PacklineError, match="changed while"):
        put(s3, f"{bucket}/a", b"new")
        file.read()


def test_swaps_at_the_same_time_lose_no_update(s3, bucket):
    def add_one(_):
        place_of(f"{bucket}/count").swap(lambda old: b"%d" % (int(old or 0) + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_one, range(20)))

    assert get(s3, f"{bucket}/count") == b"20"


@pytest.mark.parametrize(
    ("path", "secret", "said"),
    [
        ("s3://tests/nothing", SECRET, "does not exist"),
        ("s3://no-bucket/a", SECRET, "the bucket does not exist"),
        ("s3://tests/ready", "wrong-secret", "access was refused"),
        (f"s3://key:{SECRET}@tests/ready", SECRET, "Credentials and endpoints go in"),
    ],
)
def test_a_fault_is_named_and_no_secret_is_shown(tmp_path, s3, monkeypatch, path, secret, said):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)

    with pytest.raises(PacklineError, match=said) as caught:
        run(tmp_path, sources=[{"path": path}])

    assert secret not in str(caught.value)


def test_a_dataframe_is_exported_to_s3(spark, s3, bucket):
    files = packline.export(spark.range(10, numPartitions=2), bucket, format="parquet")

    tables = [pq.read_table(io.BytesIO(get(s3, file.path))) for file in files]
    assert pa.concat_tables(tables)["id"].to_pylist() == list(range(10))
    assert set(objects(s3, bucket)) == {".packline-export.json", *(Path(file.path).name for file in files)}


def test_verify_and_inspect_read_an_output_in_s3(tmp_path, s3, bucket):
    output = {"path": f"{bucket}/out", "trainer": "megatron"}
    result = run(tmp_path, [{"text": "so"}, {"text": "why"}], output=output)
    index = result.splits["train"]["files"][0].replace(".bin", ".idx")

    assert support.packline("verify", f"{bucket}/out").returncode == 0
    assert "line 2" in support.packline("inspect", f"{bucket}/out", "--row", 1).stdout
    assert f"Path('{result.fingerprint}')" in support.printed_lines(result)
    put(s3, index, get(s3, index)[::-1])
    assert f"{index} does not have the checksum" in support.packline("verify", result.output).stderr
