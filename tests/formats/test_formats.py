import json
import shutil
import sqlite3
from contextlib import closing
from itertools import pairwise, product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from packline.formats import FORMATS, base, varints
from packline.formats.base import FileSpec, as_batch, in_blocks
from packline.formats.mindrecord import sizes
from packline.formats.mindrecord_arrays import narrow, widen
from packline.formats.tables import parquet_pages
from tests.support import COMPRESSED_FORMATS, TOKEN_FORMATS, judge, mind_dataset

EDGES = [0, 1, -1, -100, 127, 128, -128, -129, 32767, 32768, -32768, -32769, 70000, 2**31 - 1, -(2**31)]
COLUMN = pa.list_(pa.int32())
EVERY_FORMAT = TOKEN_FORMATS | {".".join(key): each for key, each in COMPRESSED_FORMATS.items()}


def random_batch(rows, length, values=EDGES):
    rng = np.random.default_rng(rows)
    columns = {name: rng.choice(values, (rows, length)).tolist() for name in ("labels", "input_ids")}
    return pa.record_batch(columns, pa.schema([(name, COLUMN) for name in columns]))


def write(name, path, batch, length, max_bytes):
    spec = FileSpec(dict.fromkeys(batch.schema.names, length), 1 << 24, max_bytes)
    EVERY_FORMAT[name].write(path, [batch.slice(start, 50) for start in range(0, len(batch), 50)], spec)
    return spec


def as_lists(column):
    return [column.values[start:stop].tolist() for start, stop in pairwise(column.offsets)]


def plain_narrow(values):
    widths = [1 if -128 <= value < 128 else 2 if -32768 <= value < 32768 else 4 for value in values]
    bits = "".join(f"{width.bit_length() - 1:02b}" for width in widths) + "00" * (-len(values) % 4)
    data = b"".join(v.to_bytes(width, "little", signed=True) for v, width in zip(values, widths, strict=True))
    return len(values).to_bytes(4, "big") + int(bits, 2).to_bytes(len(bits) // 8, "big") + data


def test_an_array_is_narrowed_as_mindspore_does_it():
    assert narrow(pa.array([[1, 300, 70000, -100, 5]], COLUMN)) == [
        bytes.fromhex("00000005 1800 01 2c01 70110100 9c 05")
    ]


def test_an_array_is_narrowed_rightly_whatever_its_least_and_largest_values():
    for row in product(EDGES, repeat=2):
        assert narrow(pa.array([row], COLUMN)) == [plain_narrow(row)]


def test_narrowing_a_whole_column_equals_narrowing_value_by_value():
    rng = np.random.default_rng(0)
    for lengths, values in product([rng.integers(1, 12, 200), [8] * 20], [EDGES, EDGES[:5], EDGES[:9]]):
        rows = [rng.choice(values, length).tolist() for length in lengths]

        narrowed = narrow(pa.array(rows, COLUMN))

        assert narrowed == [plain_narrow(row) for row in rows]
        assert as_lists(widen([memoryview(row) for row in narrowed])) == rows


def plain_varint(value):
    value %= 1 << 64
    groups = [value >> shift & 0x7F for shift in range(0, max(1, value.bit_length()), 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


@pytest.mark.parametrize(
    "values",
    [EDGES, [0, 127], [0, 128], [-1, 0], [-129, 0], [-128, -100, 0, 127, 128, 16383, 16384, 2**19 - 1]],
)
def test_the_varints_of_a_whole_column_equal_those_made_value_by_value(values):
    rng = np.random.default_rng(0)
    rows = [rng.choice(values, length).tolist() for length in rng.integers(1, 12, 200)]

    encoded = varints.encode(pa.array(rows, COLUMN)[3:])

    assert list(map(bytes, encoded)) == [b"".join(map(plain_varint, row)) for row in rows[3:]]
    assert as_lists(varints.decode(encoded)) == rows[3:]


@pytest.mark.parametrize("value", [2**31, 2**32 + 5, 2**40, -(2**31) - 1, -(2**62), 2**63 - 1])
def test_a_varint_beyond_int32_is_refused_and_not_wrapped_around(value):
    with pytest.raises(ValueError, match="32 bits"):
        varints.decode([memoryview(plain_varint(7) + plain_varint(value))])


@pytest.mark.parametrize("name", EVERY_FORMAT)
@pytest.mark.parametrize(("length", "max_bytes"), [(1, 150_000), (100, 200_000), (5000, 1_000_000)])
def test_a_full_file_of_the_largest_values_stays_within_its_size(tmp_path, name, length, max_bytes):
    file_format, path = EVERY_FORMAT[name], tmp_path / "file.bin"
    names = ["input_ids"] if file_format.tokens_only else ["labels", "input_ids"]
    spec = FileSpec(dict.fromkeys(names, length), 1 << 24, max_bytes)
    values = np.random.default_rng(0).integers(100_000, 1 << 24, 100_000)
    batch = random_batch(file_format.room(spec).rows(spec), length, -values if "tf" in name else values)
    batch = batch.select(names)

    write(name, path, batch, length, max_bytes)

    assert max_bytes / 20 < max(each.stat().st_size for each in tmp_path.iterdir()) <= max_bytes
    assert [row for part in file_format.read(path, spec) for row in part.to_pylist()] == batch.to_pylist()


def uneven_batch(seed, names, rows):
    """With runs of one-value rows, which Parquet stores in another way than long ones."""
    rng = np.random.default_rng(seed)
    lengths = np.repeat(rng.choice([1, 1, 2, 7, 8, 9, 40, 600], rows), rng.choice([1, 1, 20], rows))[:rows]
    columns = [[rng.choice(EDGES, size).tolist() for size in np.roll(lengths, n)] for n in range(len(names))]
    return pa.record_batch([pa.array(each, COLUMN) for each in columns], names)


@pytest.mark.parametrize("name", EVERY_FORMAT)
def test_each_block_decodes_alone_to_its_rows(tmp_path, monkeypatch, name):
    monkeypatch.setattr(base, "BLOCK_BYTES", 20_000)
    file_format = EVERY_FORMAT[name]
    names = ["input_ids"] if file_format.tokens_only else ["labels", "input_ids"]
    for number, batch in enumerate([uneven_batch(0, names, 700), random_batch(20, 600).select(names)]):
        spec, path = FileSpec(dict.fromkeys(names, 600), 1 << 24, 4_000_000), tmp_path / f"{number}.bin"

        blocks = file_format.write(path, [batch[:3], batch[3:]], spec)

        files = [
            path.with_name(each).read_bytes() for each in (path.name, *file_format.companions(path.name))
        ]
        decoded = []
        for rows, ranges in blocks:
            parts = [memoryview(file[start:stop]) for file, (start, stop) in zip(files, ranges, strict=False)]
            decoded.append(as_batch(file_format.decode(parts, rows, spec)).select(names))
        assert len(blocks) > 2
        assert [len(each) for each in decoded] == [block.rows for block in blocks]
        assert pa.Table.from_batches(decoded) == pa.table(batch)


@pytest.mark.parametrize("page_bytes", [300, 1 << 20])
def test_our_decoding_of_parquet_equals_arrows_however_the_pages_are_cut(tmp_path, page_bytes):
    settings = {
        "compression": "zstd",
        "use_dictionary": False,
        "write_statistics": False,
        "write_batch_size": 50,
    }
    for seed in range(30):
        batch, path = uneven_batch(seed, ["a", "b", "c"], 1 + 5 * seed), tmp_path / "rows.parquet"
        pq.write_table(pa.table(batch), path, data_page_size=page_bytes, data_page_version="1.0", **settings)
        last = pq.read_metadata(path).row_group(0).column(2)
        pages = memoryview(path.read_bytes())[4 : last.data_page_offset + last.total_compressed_size]

        columns = parquet_pages.decode(pages, len(batch), FileSpec(dict.fromkeys("abc", 600), 0, 0), "zstd")

        assert {name: as_lists(each) for name, each in columns.items()} == pq.read_table(path).to_pydict()


@pytest.mark.parametrize("name", ["parquet", "parquet.zstd", "arrow"])
def test_columns_of_every_type_are_decoded_from_their_blocks(tmp_path, name):
    file_format, path, rows = EVERY_FORMAT[name], tmp_path / "rows", [[1, -2, 3], [2**24], [0, 7]] * 9
    spec = FileSpec(dict.fromkeys(base.DTYPES, 3), 0, 1 << 20, {each: each for each in base.DTYPES})

    [block] = file_format.write(path, [pa.record_batch([rows] * 4, schema=spec.schema)], spec)

    columns = file_format.decode([memoryview(path.read_bytes())[slice(*block.ranges[0])]], len(rows), spec)
    assert {key: (each.values.dtype.name, as_lists(each)) for key, each in columns.items()} == {
        key: (key, rows) for key in base.DTYPES
    }


def test_blocks_end_at_the_same_rows_however_the_batches_were_cut(monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 40)
    monkeypatch.setattr(base, "BLOCK_ROWS", 4)
    batch = pa.record_batch([pa.array([[7] * n for n in (5, 5, 9, 30, 1, 1, 1, 1, 1, 2)], COLUMN)], ["a"])

    for step in range(1, 11):
        blocks = in_blocks(batch.slice(start, step) for start in range(0, 10, step))

        assert list(blocks) == [batch[:2], batch[2:4], batch[4:8], batch[8:]]


@pytest.mark.parametrize(("vocab_size", "code", "width"), [(65_499, 8, 2), (65_500, 4, 4)])
def test_megatron_files_take_two_bytes_a_token_only_for_a_small_vocabulary(tmp_path, vocab_size, code, width):
    spec = FileSpec({"input_ids": 2}, vocab_size, 1000)

    FORMATS["megatron"].write(tmp_path / "a.bin", [pa.record_batch([[[1, 65_498]]], spec.schema)], spec)

    assert (tmp_path / "a.bin").read_bytes() == b"".join(n.to_bytes(width, "little") for n in (1, 65_498))
    assert (tmp_path / "a.idx").read_bytes()[17] == code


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
