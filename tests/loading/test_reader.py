"""The order of the batches, their shares, and going on from a saved state."""

import json
import pickle
import random
import shutil
import sys
import threading
import weakref
import zlib
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from packline import Layout, Mesh, PacklineError, Reader, RecipeError
from packline.loading import feed
from packline.storage.disk import DiskPlace
from tests.loading.batches import FILLER, all_rows, listed, side_by_side
from tests.support import TOKEN_FORMATS, chat, run
from tests.trainers.outputs import build, expected_rows

ROWS = Layout(Mesh({"data": 2}), ["data", None])


@pytest.fixture
def output(made, small_windows):
    return made().output


@pytest.fixture
def stored(made):
    return expected_rows(made(), "chats", "generic")


@pytest.fixture
def fetched(monkeypatch):
    """The blocks that are read, as they are."""
    blocks, fetch = [], feed.fetch
    monkeypatch.setattr(feed, "fetch", lambda *block: blocks.append(block[2]) or fetch(*block))
    return blocks


def numbers(batches, stored):
    return [stored.index(row) for row in all_rows(batches) if row != FILLER]


def test_every_row_comes_once_an_epoch_and_each_epoch_and_seed_has_its_own_order(output, stored):
    orders = set()
    for seed in (0, 1, -1):
        reader = Reader(output, batch_size=4, seed=seed, epochs=3)
        for _ in range(3):
            order = numbers(islice(reader, reader.batches_per_epoch), stored)

            assert sorted(order) == list(range(len(stored))) != order
            orders.add(tuple(order))
    assert len(orders) == 9


def test_any_stop_and_resume_on_any_world_size_gives_the_unbroken_sequence(output):
    for case in range(25):
        rng = random.Random(case)
        size = rng.choice([1, 4, 6, 12, 24])
        settings = {"batch_size": size, "seed": rng.choice([None, case]), "drop_last": rng.random() < 0.3}
        unbroken = listed(Reader(output, epochs=2, **settings))
        stops = [0, *sorted([*rng.choices(range(len(unbroken) + 1), k=3), len(unbroken) // 2]), None]
        state, seen = Reader(output, **settings).state_dict(), []

        for start, stop in pairwise(stops):
            world = rng.choice([n for n in (1, 2, 3, 4, 6) if size % n == 0])
            ranks = [Reader(output, epochs=2, rank=n, world_size=world, **settings) for n in range(world)]
            for reader in ranks:
                reader.load_state_dict(json.loads(json.dumps(state)))
            seen += side_by_side(listed(islice(each, stop and stop - start)) for each in ranks)
            state = ranks[0].state_dict()
            assert [each.state_dict() for each in ranks] == [state] * world

        assert seen == unbroken


def test_every_nth_step_is_the_same_batch_as_for_a_loader_worker(output):
    reader = Reader(output, batch_size=4, seed=3, epochs=3, rank=1, world_size=2)
    unbroken = listed(reader)

    for stride in (2, 3, 7, 50):
        for first in range(3):
            steps = range(first, len(reader), stride)
            assert listed(reader._batches.at(step, stride) for step in steps) == unbroken[first::stride]


def test_drop_last_drops_the_rows_that_would_not_fill_a_batch(output, stored):
    size = len(stored) // 2 + 1

    reader = Reader(output, batch_size=size, seed=0, epochs=2, drop_last=True)

    assert len(reader) == 2
    assert listed(reader) == listed(Reader(output, batch_size=size, seed=0, epochs=2))[::2]


def test_with_fewer_rows_than_ranks_the_others_get_filling_for_ever(tmp_path):
    result = run(tmp_path, [chat("Q", "A")])

    for rank in range(4):
        reader = Reader(result.output, batch_size=4, seed=0, rank=rank, world_size=4, epochs=None)

        assert [bool((batch["labels"] >= 0).any()) for batch in islice(reader, 30)] == [rank == 0] * 30


def test_a_shuffle_mixes_the_whole_output_evenly(output, stored):
    orders = np.array(numbers(Reader(output, batch_size=len(stored), seed=0, epochs=150), stored))

    places = orders.reshape(150, -1).argsort(axis=1) / (len(stored) - 1)
    assert np.abs(places.mean(axis=0) - 0.5).max() < 0.12


def test_a_small_output_has_one_order_in_every_format(made):
    orders = [
        listed(Reader(made(format=name).output, batch_size=4, seed=5)) for name in ("parquet", "tfrecord")
    ]

    assert orders[0] == orders[1]


def test_a_state_of_format_1_goes_on_with_the_same_rows(made):
    result = made("texts", {"length": 32, "strategy": "concat"}, max_shard_size="6KB")
    assert len(result.splits["train"]["files"]) > 64  # more than a group
    reader = Reader(result.output, batch_size=4, seed=7, epochs=2)
    settings = {"split": "train", "batch_size": 4, "seed": 7, "drop_last": False}

    reader.load_state_dict({"format_version": 1, "fingerprint": result.fingerprint, **settings, "step": 5})

    assert zlib.crc32(b"".join(batch["input_ids"].tobytes() for batch in reader)) == 1434047420


def test_a_loop_goes_on_where_the_last_stopped_and_starts_over_after_the_end(output, caplog):
    reader = Reader(output, batch_size=4, seed=0)
    first = listed(islice(reader, 2)) + listed(reader)
    end = reader.state_dict()

    assert (len(first), listed(reader)) == (len(reader), first)
    assert [listed(islice(reader, len(reader))) for _ in range(3)] == [first] * 3
    reader.load_state_dict(end)
    assert list(reader) == []
    assert "give the reader more epochs" in caplog.text


def test_a_state_saved_at_the_end_of_an_epoch_leads_to_all_of_the_next(output):
    reader, longer = (Reader(output, batch_size=4, seed=0, epochs=n) for n in (1, 2))
    unbroken = listed(longer)
    list(reader)

    longer.load_state_dict(reader.state_dict())

    assert listed(longer) == unbroken[len(reader) :]


def test_a_state_loaded_inside_a_loop_takes_effect_at_once(output):
    reader = Reader(output, batch_size=4, seed=0)
    start, batches = reader.state_dict(), iter(reader)
    first = listed(islice(batches, 3))

    reader.load_state_dict(start)

    assert listed(islice(batches, 3)) == first


def test_a_pickled_reader_goes_on_from_its_place(output):
    reader = Reader(output, batch_size=4, seed=0)
    next(iter(reader))

    assert listed(pickle.loads(pickle.dumps(reader))) == listed(reader)


def test_resuming_reads_nothing_that_came_before(output, stored, fetched):
    reader = Reader(output, batch_size=1, seed=0, epochs=10**9)
    reader.load_state_dict(reader.state_dict() | {"step": len(reader) - 2})

    assert sum(1 for _ in reader) == 2
    assert 1 <= len(fetched) <= 2


def test_a_rank_reads_only_the_blocks_that_hold_its_rows(output, stored, fetched):
    list(Reader(output, batch_size=len(stored), seed=0, rank=3, world_size=len(stored)))

    assert len(fetched) == 1


def test_short_rows_that_fill_many_stretches_are_still_fetched_once(
    made, small_windows, fetched, monkeypatch
):
    result = made(pack={"strategy": "none", "length": 1024}, trainer="trl")
    monkeypatch.setattr(DiskPlace, "readers", 1)  # two threads may start on one block at once

    assert len(list(Reader(result.output, batch_size=1, seed=0))) == 60

    assert len(fetched) == len({str(block) for block in fetched}) > 3


def test_the_memory_held_does_not_grow_with_the_rows_read(output):
    before = pa.total_allocated_bytes()

    held = [pa.total_allocated_bytes() - before for _ in Reader(output, batch_size=2, seed=0, epochs=30)]

    assert 0 < max(held) < 150_000 < 2 * 4096 * len(held) / 10


def test_a_reader_that_is_dropped_ends_its_threads(output):
    before, reader = set(threading.enumerate()), Reader(output, batch_size=2, epochs=None)
    next(iter(reader))
    threads, batches = set(threading.enumerate()) - before, weakref.ref(reader._batches)

    del reader

    for thread in threads:
        thread.join(10)
    assert threads and not batches() and not any(thread.is_alive() for thread in threads)


def test_it_keeps_to_the_version_that_it_opened(tmp_path):
    old = build(tmp_path, "chats", {})
    (tmp_path / "link").symlink_to(old.output)
    readers = [Reader(tmp_path / name, batch_size=1) for name in ("out", "link")]

    new = build(tmp_path, "chats", {}, pack={"seed": 1})
    (tmp_path / "link").unlink()
    (tmp_path / "link").symlink_to(new.output)

    for reader in readers:
        assert all_rows(reader) == expected_rows(old, "chats", "generic")
    with pytest.raises(RecipeError, match=f"state is of version {old.fingerprint}, .* opened {new.output}"):
        Reader(tmp_path / "out", batch_size=1).load_state_dict(readers[0].state_dict())


def test_a_state_holds_for_a_copy_of_the_version(tmp_path, output):
    reader, copy = (
        Reader(each, batch_size=4, seed=0) for each in (output, shutil.copytree(output, tmp_path / "c"))
    )
    next(iter(reader))

    copy.load_state_dict(reader.state_dict())

    assert listed(copy) == listed(reader)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"seed": None}, "saved with seed=None, but this reader has 0"),
        ({"batch_size": 8}, "batch_size=8"),
        ({"drop_last": True}, "drop_last=True"),
        ({"split": "validation"}, "split='validation'"),
        ({"step": 1000}, "at batch 1,000, .* Raise epochs"),
        ({"step": -1}, "step is -1"),
        ({"step": "3"}, "step is '3'"),
        ({"step": ...}, "has no step"),
        ({"format_version": 2}, "newer packline"),
        ({"format_version": ...}, "not a reader's state"),
    ],
)
def test_a_state_from_other_settings_is_refused(output, change, said):
    reader = Reader(output, batch_size=4, seed=0)
    start = reader.state_dict()

    with pytest.raises(RecipeError, match=said):
        reader.load_state_dict({key: value for key, value in (start | change).items() if value is not ...})

    assert reader.state_dict() == start


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"batch_size": 0}, "batch_size is 0"),
        ({"world_size": 3}, "does not divide among 3"),
        ({"rank": 2, "world_size": 2}, "rank is 2. .* from 0 to 1"),
        ({"seed": "1"}, "seed is '1'"),
        ({"epochs": 0}, "epochs is 0"),
        ({"split": "test"}, "no split 'test'. Give one of: train"),
        ({"batch_size": 1000, "drop_last": True}, "leaves no batch"),
        ({"layout": ROWS}, "either rank and world_size, or"),
        ({"device": 0}, "either rank and world_size, or"),
        ({"layout": ROWS, "device": 1, "rank": 1, "world_size": 2}, "either rank and world_size, or"),
        ({"layout": ROWS, "device": 2}, "device is 2"),
        ({"layout": Layout(Mesh({"x": 3}), [None, "x"]), "device": 0}, r"Axis 1 of the shape \(4, 256\)"),
    ],
)
def test_a_wrong_call_is_refused_at_once(output, options, said):
    with pytest.raises(RecipeError, match=said):
        Reader(output, **{"batch_size": 4} | options)


def test_a_folder_with_no_output_is_refused(tmp_path):
    with pytest.raises(PacklineError, match="holds no finished output"):
        Reader(tmp_path, batch_size=1)


def test_the_loader_says_that_it_needs_torch(output, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)

    with pytest.raises(RecipeError, match="pip install torch"):
        Reader(output, batch_size=1).data_loader()


@pytest.mark.parametrize("name", TOKEN_FORMATS)
def test_damage_is_an_error_that_names_the_file_and_after_a_repair_the_loop_goes_on(tmp_path, made, name):
    result = made("texts", trainer="megatron", format=name, max_shard_size="16KB")
    copy, whole = (
        shutil.copytree(result.output, tmp_path / "copy"),
        listed(Reader(result.output, batch_size=4)),
    )
    file = json.loads(Path(result.manifest).read_text())["splits"]["train"]["files"][-1]
    ranges = json.loads((copy / file["blocks"]["name"]).read_text())["blocks"][-1]["ranges"]
    places = [
        (each, start)
        for each, (start, _, _) in zip([file["file"], *file["companions"]], ranges, strict=False)
    ]

    for part, at in [*places, (file["blocks"], 50)]:
        path = copy / part["name"]
        good = path.read_bytes()
        for damaged in (good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :], good[:-1], None):
            path.write_bytes(damaged) if damaged else path.unlink()
            reader, seen = Reader(copy, batch_size=4), []

            with pytest.raises(PacklineError, match=f"{path.name} .* Copy the version again"):
                seen.extend(reader)

            path.write_bytes(good)
            assert listed(seen) + listed(reader) == whole
