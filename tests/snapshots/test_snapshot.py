import os
import random
import subprocess
import sys
from functools import partial
from itertools import chain, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from packline import PacklineError, RecipeError, snapshot
from packline.snapshots import writer
from packline.snapshots.code import code_of
from tests.support import age


def seeded_batches():
    rng = random.Random(0)
    rows = iter(range(10**6))
    for size in [3, 0, 500, 1, *(rng.randrange(200) for _ in range(12))]:
        numbers = [next(rows) for _ in range(size)]
        yield pa.record_batch(
            {
                "n": pa.array(numbers, pa.int64()),
                "text": pa.array([rng.choice([None, "茶" * 50, "\0"]) for _ in numbers], pa.string()),
                "nested": pa.array([[n] * (n % 3) for n in numbers], pa.list_(pa.int32())),
                "coded": pa.array([str(n // 7) for n in numbers], pa.string()).dictionary_encode(),
            },
            metadata={"from": "a test"},
        )


BATCHES = list(seeded_batches())
ROWS = sum(map(len, BATCHES))


@pytest.fixture
def source(monkeypatch):
    """It counts its calls. Parts are small, so that there are several."""
    monkeypatch.setattr(writer, "_PART_BYTES", 30_000)
    monkeypatch.setattr(writer, "_WAITING_BYTES", 50_000)
    calls = []

    def make():
        calls.append(1)
        yield from BATCHES

    make.calls = calls
    return make


def numbers(batches):
    return [n for batch in batches for n in batch["n"].to_pylist()]


def parts(folder):
    return sorted(folder.rglob("*.arrow"))


@pytest.mark.parametrize("compression", ["auto", "none", "gzip", "snappy", "lz4", "zstd"])
def test_batches_are_computed_once_and_read_as_they_were_written(tmp_path, source, compression):
    assert list(snapshot(source, tmp_path / "a", compression=compression)) == BATCHES
    size = sum(path.stat().st_size for path in parts(tmp_path))
    (tmp_path / "a").rename(tmp_path / "b")

    read = list(snapshot(source, tmp_path / "b"))

    assert len(source.calls) == 1
    assert all(one.equals(other, check_metadata=True) for one, other in zip(read, BATCHES, strict=True))
    assert (size < sum(batch.nbytes for batch in BATCHES)) == (compression not in ("auto", "none"))


@pytest.mark.slow
def test_a_snapshot_can_be_in_s3(source, bucket):
    assert [list(snapshot(source, bucket)) for _ in range(2)] == [BATCHES] * 2
    assert len(source.calls) == 1


def test_batches_pass_on_as_they_come_and_their_buffer_may_be_filled_again(tmp_path):
    buffer = np.zeros(2, np.int64)

    def make():
        for n in range(3):
            buffer[:] = n
            yield pa.record_batch({"n": buffer})

    assert [int(buffer[0]) for _ in snapshot(make, tmp_path)] == [0, 1, 2]
    assert numbers(snapshot(make, tmp_path)) == [0, 0, 1, 1, 2, 2]


def test_no_batches_are_a_snapshot_too(tmp_path):
    calls = []

    assert [list(snapshot(lambda: calls.append(1) or [], tmp_path)) for _ in range(2)] == [[], []]
    assert calls == [1]


def test_a_new_key_makes_a_new_snapshot(tmp_path, source):
    keys = [None, 1, "1", True, [1], {"a": 1, "b": 2}]
    for key in [*keys, *keys, {"b": 2, "a": 1}, (1,)]:
        list(snapshot(source, tmp_path, key=key))

    assert len(source.calls) == len(keys)


def read(code):
    module = {"__name__": "theirs", "partial": partial}
    exec(code, module)
    return code_of(module["make"])


@pytest.mark.parametrize(
    "code",
    [
        "def make(): return [1]",
        "def make(n=1): return [n]",
        "def make(*, n=1): return [n]",
        "def make(): return x.name1",
        "make = lambda: (n + 1 for n in x)",
        "def make(): return x in {'a', 'b', 1}",
        "def helper(): return make(1)\ndef make(): return helper()",
        "class Maker:\n def make(self): return self.more()\n def more(self): return 1\nmake = Maker().make",
        "class Maker:\n def __call__(self): return 1\nmake = Maker()",
        "make = partial(range, 1)",
        "import datetime\nmake = partial(print, day=datetime.date(2026, 2, 1))",
        "class C:\n def go(self): return 1\nc = C()\ndef make(): return c.go()",
        "STEPS = {'a': [lambda: 1]}\ndef make(): return STEPS",
        "import functools\nclass C:\n @functools.cached_property\n def n(self): return 1\ndef make(): C().n",
        "class Base:\n def n(self): return 1\nclass C(Base): pass\ndef make(): C().n()",
        "def wrap(f): return lambda: f()\nmake = wrap(lambda: 1)",
        "import functools\n@functools.cache\ndef helper(): return 1\ndef make(): return helper()",
    ],
)
def test_the_fingerprint_follows_the_code_but_not_its_place_or_comments(code):
    assert read(code) == read(f"# moved down\n\n{code}  # and explained")
    assert read(code).digest != read(code.replace("1", "2")).digest


@pytest.mark.parametrize(
    "code",
    [
        "N = 1\ndef make(): return N",
        "FILES = ['1.csv']\ndef make(): return FILES",
        "def make(files=['1.csv']): return files",
        "make = partial(print, {'file': '1.csv'})",
        "class C:\n N = 1\ndef make(): return C.N",
        "class C:\n def go(self): return self.name\nc = C()\nc.name = '1'\nmake = c.go",
    ],
)
def test_a_variable_is_noticed_but_is_no_part_of_the_fingerprint(code):
    one, other = read(code), read(code.replace("1", "2"))

    assert one.digest == other.digest and one.values != other.values


def test_another_value_of_a_variable_is_warned_of_if_the_key_leaves_it_out(tmp_path, caplog):
    def first(count, **options):
        return list(snapshot(lambda: BATCHES[:count], tmp_path, **options))

    assert [first(count, key=count) for count in (1, 2, 1)] == [BATCHES[:1], BATCHES[:2], BATCHES[:1]]
    assert not caplog.text
    assert first(1, key="same") == first(2, key="same")
    assert "another value of count" in caplog.text


def test_without_a_key_each_value_of_a_variable_has_its_snapshot_and_a_counter_makes_none(tmp_path):
    calls = []

    def read(count, settings):
        def make():
            calls.append(count)
            yield from BATCHES[settings["skip"] : count]

        return list(snapshot(make, tmp_path))

    for count, skip in [(2, 0), (3, 0), (3, 1)] * 2:
        assert read(count, {"skip": skip}) == BATCHES[skip:count]
    assert calls == [2, 3, 3]


SCRIPT = """
import os, sys, pyarrow as pa, packline
from packline.snapshots import writer
writer._PART_BYTES = 1
def make():
    print("made", "a" in {"a", "b", "c"}, flush=True)
    yield from [pa.record_batch({"n": [1]})] * 3
for batch in packline.snapshot(make, sys.argv[1]):
    if "DIE" in os.environ:
        os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_killed_write_is_never_read_and_is_cleared_once_expired(tmp_path, source):
    def script(**environment):
        command = [sys.executable, "-c", SCRIPT, tmp_path]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment).stdout

    assert script(DIE="1", PYTHONHASHSEED="1") == "made True\n"
    [abandoned] = parts(tmp_path)
    assert (script(PYTHONHASHSEED="2"), script(PYTHONHASHSEED="3")) == ("made True\n", "")
    whole = set(parts(tmp_path)) - {abandoned}
    assert abandoned.exists()

    age(tmp_path, hours=25)
    list(snapshot(source, tmp_path))

    assert not abandoned.exists()
    assert len(whole) == 3 and all(path.exists() for path in whole)


def test_a_write_that_fails_or_is_left_keeps_nothing(tmp_path, source):
    def failing():
        yield from source()
        raise FileNotFoundError("theirs")

    with pytest.raises(FileNotFoundError, match="theirs"):
        list(snapshot(failing, tmp_path))
    left = snapshot(source, tmp_path)
    assert [next(left) for _ in range(9)] == BATCHES[:9]
    assert parts(tmp_path)
    left.close()

    assert not parts(tmp_path)
    assert list(snapshot(source, tmp_path)) == BATCHES


def test_two_writers_at_once_both_succeed_and_one_snapshot_stays(tmp_path, source):
    pairs = list(zip_longest(snapshot(source, tmp_path), snapshot(source, tmp_path, compression="lz4")))

    assert pairs == [(batch, batch) for batch in BATCHES]
    assert list(snapshot(source, tmp_path)) == BATCHES
    assert (len(source.calls), len(list(tmp_path.glob("*/writer-*")))) == (2, 1)


def test_a_writer_whose_parts_were_cleared_commits_nothing(tmp_path, source, caplog):
    slow = snapshot(source, tmp_path)
    start = [next(slow) for _ in range(9)]
    parts(tmp_path)[0].unlink()

    assert [*start, *slow] == list(snapshot(source, tmp_path)) == BATCHES
    assert "No snapshot was kept" in caplog.text


def test_shard_func_deals_the_rows_and_reader_func_orders_the_shards(tmp_path, source):
    read = partial(snapshot, source, tmp_path, shard_func=lambda batch: batch["n"].to_numpy() % 3 * 5 - 1)
    shards = [list(range(start, ROWS, 3)) for start in range(3)]
    assert list(read()) == BATCHES

    assert numbers(read()) == list(chain(*shards))
    assert numbers(read(reader_func=lambda shards: shards[1])) == shards[1]
    in_turn = read(reader_func=lambda shards: filter(None, chain(*zip_longest(*shards))))
    assert numbers(in_turn)[:4] == [0, 1, 2, 3]
    assert len(source.calls) == 1
    assert [numbers(snapshot(source, tmp_path)) for _ in range(2)] == [list(range(ROWS))] * 2


@pytest.mark.parametrize(
    "shard_func",
    [lambda batch: pc.bit_wise_and(batch["n"], 1), lambda batch: [n % 2 for n in numbers([batch])]],
)
def test_shard_func_may_give_an_arrow_array_or_a_list(tmp_path, source, shard_func):
    list(snapshot(source, tmp_path, shard_func=shard_func))

    assert numbers(snapshot(source, tmp_path, shard_func=shard_func))[:3] == [0, 2, 4]


@pytest.mark.parametrize(
    "given",
    [0, None, [0], [0.0, 1.0, 2.0], ["a", "b", "c"], [True] * 3, pa.array([0, None, 1]), [[0], [1, 2], 3]],
)
def test_anything_but_an_integer_for_each_row_is_refused(tmp_path, source, given):
    with pytest.raises(RecipeError, match="one integer for each row"):
        list(snapshot(source, tmp_path, shard_func=lambda _: given))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"compression": "zip"}, "Give one of: auto, none"),
        ({"key": {1, 2}}, "not a JSON value"),
        ({"make_batches": iter(BATCHES)}, "without calling it"),
        ({"make_batches": lambda: [{"n": 1}]}, "gave a dict"),
        ({"make_batches": lambda: BATCHES[0]}, "returned a RecordBatch"),
        ({"shard_func": lambda batch: batch["n"]}, "over 100 shards"),
    ],
)
def test_a_wrong_call_is_explained(tmp_path, source, monkeypatch, options, said):
    monkeypatch.setattr(writer, "MAX_SHARDS", 100)

    with pytest.raises(RecipeError, match=said):
        list(snapshot(**{"make_batches": source, "path": tmp_path} | options))


@pytest.mark.parametrize("harm", ["flipped", "cut", "gone", "manifest"])
def test_a_damaged_shard_is_named(tmp_path, source, harm):
    list(snapshot(source, tmp_path))
    path = next(tmp_path.glob("*/snapshot.json")) if harm == "manifest" else parts(tmp_path)[1]
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink() if harm == "gone" else path.write_bytes(data[: -9 if harm == "cut" else None])

    with pytest.raises(PacklineError, match=f"{path} is (damaged|gone). .* delete {tmp_path}"):
        list(snapshot(source, tmp_path))
