import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from packline.records import FORMATS
from packline.records.formats.base import FileSpec
from packline.records.formats.mindrecord import sizes
from packline.records.formats.mindrecord_arrays import narrow, widen
from tests.support import judge, mind_dataset

EDGES = [0, 1, -1, -100, 127, 128, -128, -129, 32767, 32768, -32768, -32769, 70000, 2**31 - 1, -(2**31)]
COLUMN = pa.list_(pa.int32())


def random_batch(rows, length, values=EDGES):
    rng = np.random.default_rng(rows)
    columns = {name: rng.choice(values, (rows, length)).tolist() for name in ("labels", "input_ids")}
    return pa.record_batch(columns, pa.schema([(name, COLUMN) for name in columns]))


def write(name, path, batch, length, max_bytes):
    spec = FileSpec(tuple(batch.schema.names), length, max_bytes)
    FORMATS[name].write(path, [batch.slice(start, 50) for start in range(0, len(batch), 50)], spec)
    return spec


def plain_narrow(values):
    widths = [1 if -128 <= value < 128 else 2 if -32768 <= value < 32768 else 4 for value in values]
    bits = "".join(f"{width.bit_length() - 1:02b}" for width in widths) + "00" * (-len(values) % 4)
    data = b"".join(v.to_bytes(width, "little", signed=True) for v, width in zip(values, widths, strict=True))
    return len(values).to_bytes(4, "big") + int(bits, 2).to_bytes(len(bits) // 8, "big") + data


def test_an_array_is_narrowed_as_mindspore_does_it():
    assert narrow(pa.array([[1, 300, 70000, -100, 5]], COLUMN)) == [
        bytes.fromhex("00000005 1800 01 2c01 70110100 9c 05")
    ]


def test_narrowing_a_whole_column_equals_narrowing_value_by_value():
    rng = np.random.default_rng(0)
    for lengths in [rng.integers(1, 12, 200), [8] * 20]:
        rows = [rng.choice(EDGES, length).tolist() for length in lengths]

        narrowed = narrow(pa.array(rows, COLUMN))

        assert narrowed == [plain_narrow(row) for row in rows]
        assert widen([memoryview(row) for row in narrowed]).to_pylist() == rows


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("length", "max_bytes"), [(3, 200_000), (100, 150_000), (5000, 1_000_000)])
def test_a_full_file_of_the_largest_values_stays_within_its_size(tmp_path, name, length, max_bytes):
    rows = FORMATS[name].rows_per_file(FileSpec(("labels", "input_ids"), length, max_bytes))
    batch = random_batch(rows, length, values=np.arange(100_000, 300_000))

    write(name, tmp_path / "file", batch, length, max_bytes)

    assert max_bytes / 5 < (tmp_path / "file").stat().st_size <= max_bytes
    assert [
        row for part in FORMATS[name].read(tmp_path / "file") for row in part.to_pylist()
    ] == batch.to_pylist()


@pytest.mark.slow
def test_mindspore_reads_files_of_many_blob_and_raw_pages_after_a_move(tmp_path):
    batches = {"a.mindrecord": random_batch(6000, 7), "b 茶.mindrecord": random_batch(1, 7)}
    (tmp_path / "first").mkdir()
    for name, batch in batches.items():
        write("mindrecord", tmp_path / "first" / name, batch, 7, 1_000_000)
    assert (tmp_path / "first" / "a.mindrecord").read_bytes().count(b"RAW_DATA") > 2
    shutil.move(tmp_path / "first", tmp_path / "moved")

    rows = mind_dataset(tmp_path, *(tmp_path / "moved" / name for name in batches))

    assert rows == [row for batch in batches.values() for row in batch.to_pylist()]


@pytest.mark.slow
def test_a_mindrecord_file_has_the_bytes_that_mindspore_writes(tmp_path):
    ours, theirs = tmp_path / "x.mindrecord", tmp_path / "theirs" / "x.mindrecord"
    theirs.parent.mkdir()
    batch = random_batch(400, 101, values=EDGES[:10])
    spec = write("mindrecord", ours, batch, 101, 1_000_000)
    (tmp_path / "rows.json").write_text(json.dumps(batch.to_pylist()))

    judge("mindspore", "write", tmp_path / "rows.json", theirs, *sizes(spec))

    def index(path):
        with closing(sqlite3.connect(f"{path}.db")) as db:
            return [db.execute(f"SELECT * FROM {table}").fetchall() for table in ("SHARD_NAME", "INDEXES")]

    assert ours.read_bytes() == theirs.read_bytes()
    assert index(ours) == index(theirs)
